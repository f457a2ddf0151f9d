"""`python -m backspan_worker.checkout REVISION [OTHER [history]]` checks a job's code out into the current folder.

It also fetches the revision OTHER, and with `history` the commits between the two.
"""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

# The URL comes in a variable because it may hold a token, and every account can read a command line.
URL_VARIABLE = "BACKSPAN_GIT_URL"
# The reference that names OTHER's commit afterwards.
OTHER = "refs/backspan/other"
# These forbid prompts, and transports that run a command.
_SETTINGS = {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}


def _git(*args: str) -> str:
    done = subprocess.run(
        ["git", *args], env=os.environ | _SETTINGS, check=True, capture_output=True, text=True, errors="replace"
    )
    return done.stdout.strip()


def _fetch(revision: str, *, with_history: bool) -> tuple[str, bool]:
    """Return the revision's commit, and whether the revision is a branch."""
    with contextlib.suppress(subprocess.CalledProcessError):
        _git("fetch", *([] if with_history else ["--depth=1"]), "--", "origin", revision)
        is_branch = f"\tbranch '{revision}' of" in Path(".git/FETCH_HEAD").read_text(errors="replace")
        return _git("rev-parse", "--verify", "FETCH_HEAD^{commit}"), is_branch
    # A short hash, or a name like main~2, cannot be fetched by itself.
    _git("fetch", "--tags", *(["--unshallow"] if Path(".git/shallow").exists() else []), "origin")
    for name in (revision, f"origin/{revision}"):
        with contextlib.suppress(subprocess.CalledProcessError):
            return _git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"), False
    sys.exit(f"The repository has no branch, tag or commit {revision!r}.")


def check_out(url: str, revision: str, other: str | None, *, with_history: bool) -> None:
    _git("init", "--quiet")
    _git("remote", "add", "--", "origin", url)
    commit, is_branch = _fetch(revision, with_history=with_history)
    _git("checkout", *(["-B", revision] if is_branch else ["--detach"]), commit)
    _git("submodule", "update", "--init", "--recursive")
    print(f"[Checked out {commit}]")
    if other is not None:
        _git("update-ref", OTHER, commit := _fetch(other, with_history=with_history)[0])
        print(f"[Fetched {commit}]")


if __name__ == "__main__":
    try:
        other = sys.argv[2] if sys.argv[2:] else None
        check_out(os.environ.pop(URL_VARIABLE), sys.argv[1], other, with_history=sys.argv[3:] == ["history"])
    except subprocess.CalledProcessError as error:
        sys.exit(error.stderr.strip())
    except FileNotFoundError:
        sys.exit("git is not installed on the worker.")
