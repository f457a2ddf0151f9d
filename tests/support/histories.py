"""Builds git repositories."""

import subprocess


class History:
    def __init__(self, folder):
        self.folder, self.url = folder, f"file://{folder}"
        folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "--initial-branch=main")

    def git(self, *args):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *args]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=True).stdout.strip()

    def commit(self, files, subject="Change"):
        """Write the files, or delete those whose text is None, and return the commit."""
        for name, text in files.items():
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", f"--message={subject}")
        return self.git("rev-parse", "HEAD")
