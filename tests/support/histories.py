"""Builds git repositories, and a script whose step is several times as slow in some of their commits."""

import subprocess

_TRAINING = """\
import sys, time
import torch

class Wait(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, seconds):
        ctx.seconds = seconds
        return x * 1

    @staticmethod
    def backward(ctx, grad):
        time.sleep(ctx.seconds)
        return grad, None

print(sys.argv[1:])
weights = torch.full([4], {start}, requires_grad=True)
for _ in range(1000):
    hidden = Wait.apply(weights, 0.02)
    {extra}
    (hidden**2).sum().backward()
"""
SLOW_LINE = 19


def training(*, is_slow=False, start=1.0):
    return _TRAINING.format(extra="hidden = Wait.apply(hidden, 0.08)" if is_slow else "pass", start=start)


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
