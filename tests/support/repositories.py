"""A git repository that a test fills."""

import subprocess


class Repo:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True)
        self.git("init", "-qb", "main")

    def git(self, *args):
        settings = ("-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "protocol.file.allow=always")
        done = subprocess.run(["git", *settings, *map(str, args)], cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        """A text of None deletes the file."""
        for name, text in files.items():
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text)

    def commit(self, files, subject="Change"):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def snapshot(self):
        """The contents of every file, with those of .git, and the names beside the working tree."""
        files = {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}
        return files, sorted(self.root.parent.iterdir())
