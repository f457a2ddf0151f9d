"""The GitHub Action's logic: finds and fetches the base, runs the gate, and writes the job's summary and outputs.

Its inputs come in the variables that action.yml sets.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from backspan.capture.options import Target
from backspan.errors import InputError

RESULTS = {0: "passed", 1: "failed", 3: "undecided"}
# GitHub refuses a summary of over 1 MiB.
LONGEST_SUMMARY = 200_000


class NoBase(Exception):
    """There is no earlier version of the script to compare with."""


class Renamed(Exception):
    """The base has the script under another name."""


def given(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()


def words(name: str) -> list[str]:
    try:
        return shlex.split(given(name))
    except ValueError as error:
        raise InputError(f"The input `{name}` cannot be split into words: {error}.") from error


def flag(name: str) -> list[str]:
    if given(name).lower() not in ("true", "false", ""):
        raise InputError(f"The input `{name}` must be true or false, not {given(name)!r}.")
    return [f"--{name}"] * (given(name).lower() == "true")


def git(*args: str) -> str | None:
    """Return the command's output, or None if it fails."""
    done = subprocess.run(["git", *args], stdout=subprocess.PIPE, text=True, errors="replace")
    return None if done.returncode else done.stdout.strip()


def commit_of(revision: str) -> str | None:
    return git("rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")


def default_base() -> str:
    event = json.loads(Path(path).read_bytes()) if (path := os.environ.get("GITHUB_EVENT_PATH")) else {}
    if pull := event.get("pull_request"):
        # A shallow clone hides the parents of a commit from all but its raw text.
        header = (git("cat-file", "commit", "HEAD") or "").partition("\n\n")[0].splitlines()
        parents = [line.removeprefix("parent ") for line in header if line.startswith("parent ")]
        # GitHub's merge may be with a later commit of the base branch than the event names.
        if parents[1:] == [pull["head"]["sha"]]:
            return parents[0]
        if commit_of("HEAD") == pull["head"]["sha"]:
            return branching_point(pull["base"]["sha"])
        raise InputError("The checkout is neither the pull request's head nor its merge. Set the input `against`.")
    if group := event.get("merge_group"):
        return str(group["base_sha"])
    if "before" not in event:
        raise InputError("This event names no earlier commit to compare with. Set the input `against`.")
    if not event["before"].strip("0"):
        raise NoBase("This push created its branch.")
    return str(event["before"])


def branching_point(base: str) -> str:
    """Return where HEAD left the base branch. What the base has gained since is not the pull request's doing."""
    commit = fetched(base)
    deepen()
    return git("merge-base", commit, "HEAD") or commit


def deepen() -> None:
    if git("rev-parse", "--is-shallow-repository") == "true":
        git("fetch", "--quiet", "--no-tags", "--unshallow", "origin")


def fetched(revision: str) -> str:
    """Return the revision's commit, and fetch it first if the clone lacks it."""
    if commit := commit_of(revision):
        return commit
    # A refspec could write to the clone's branches.
    if not set(revision) & set(":*+^~"):
        depth = ["--depth=1"] * (git("rev-parse", "--is-shallow-repository") == "true")
        name = revision.removeprefix("origin/")
        if git("fetch", "--quiet", "--no-tags", *depth, "--", "origin", name) is not None:
            return str(commit_of("FETCH_HEAD"))
    # A short hash, or a name like main~2, can only be looked up in the history.
    git("fetch", "--quiet", "--tags", "origin", "+refs/heads/*:refs/remotes/origin/*")
    deepen()
    if commit := commit_of(revision) or commit_of(f"origin/{revision}"):
        return commit
    raise InputError(
        f"The revision {revision!r} is not in the clone and could not be fetched from origin. "
        "If the checkout keeps no credentials, give it `fetch-depth: 0`."
    )


def check_base_has(target: Target, base: str) -> None:
    """Raise NoBase if the file that runs is tracked now, and the base lacks it or its function."""
    stem = target.source.replace(".", "/")
    modules = [f"{folder}{stem}{end}" for folder in ("", "src/") for end in (".py", "/__main__.py")]
    paths = modules if target.kind == "module" else [target.source]
    # A launcher's script is among its arguments.
    paths += [word for word in target.args if word.endswith(".py")][: target.kind == "module"]

    def has(commit: str, path: str) -> bool:
        return bool(git("--literal-pathspecs", "ls-tree", commit, "--", path))

    path = next((path for path in paths if has("HEAD", path)), None)
    if path is None:
        return
    if has(base, path):
        if (
            target.function
            and git("--literal-pathspecs", "grep", "-qwF", "-e", target.function, base, "--", path) is None
        ):
            raise NoBase(f"The base, {base[:12]}, has no {target.function} in {path}.")
        return
    # Renaming the script must not get a change past the gate.
    renamed = git("diff", "--name-only", "--no-relative", "--find-renames", "--diff-filter=R", "-z", base, "HEAD") or ""
    from_root = os.path.normpath((git("rev-parse", "--show-prefix") or "") + path)
    if from_root in renamed.split("\0") and not flag("allow-undecided"):
        raise Renamed(f"{path} has another name in the base, {base[:12]}, so the two cannot be compared.")
    raise NoBase(f"The base, {base[:12]}, has no {path}.")


def run(options: list[str]) -> tuple[int, str]:
    """Run Backspan, and return its exit status and its standard output."""
    folder = Path(tempfile.mkdtemp(prefix="backspan-runs-", dir=os.environ.get("RUNNER_TEMP")))
    append("GITHUB_OUTPUT", f"run-files={folder}")
    python = shutil.which(given("python") or "python")
    if python is None:
        raise InputError(f"The interpreter {given('python')!r} does not exist.")
    command = [str(Path(sys.executable).with_name("backspan")), "run", f"--python={python}", *options]
    command += [f"--out={folder / 'new.backspan'}", *words("options"), "--", given("script"), *words("args")]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, errors="replace")
    return done.returncode, done.stdout


def gate() -> tuple[str, int, str]:
    """Return the result's name, the exit status and the summary."""
    if not given("script"):
        raise InputError("The input `script` is required.")
    if commit_of("HEAD") is None:
        raise InputError("There is no git checkout here. Run actions/checkout first, on a runner that has git.")
    options = [f"--fail-slower={given('fail-slower') or 5}", *flag("fail-gradients"), *flag("allow-undecided")]
    options += [f"--time-budget={given('time-budget')}"] if given("time-budget") else []
    options += [f"--fail-memory={given('fail-memory')}"] if given("fail-memory") else []
    try:
        base = fetched(given("against") or default_base())
        check_base_has(Target.parse(given("script"), words("args"), is_module="-m" in words("options")), base)
    except Renamed as reason:
        return "undecided", 3, f"Nothing was measured.\n\n{verbatim(str(reason))}"
    except NoBase as reason:
        # The script still runs, so that one which cannot be measured does not become the next change's base.
        status, report = run([])
        summary = "There is nothing to compare with yet.\n\n" + verbatim(f"{reason}\n\n{report}")
        return ("no-base" if status == 0 else RESULTS.get(status, "error")), status, summary
    status, summary = run([f"--against-rev={base}", *options, "--markdown"])
    return RESULTS.get(status, "error"), status, summary or "No comparison was made. The step's log says why."


def verbatim(text: str) -> str:
    """Indent the text as a block of code, in which Markdown interprets nothing."""
    return "\n".join(f"    {line}" for line in text.splitlines())


def append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8", errors="replace") as file:
            print(text, file=file)


def main() -> int:
    try:
        result, status, summary = gate()
    except InputError as error:
        result, status, summary = "error", 2, verbatim(str(error))
    print(summary)
    append("GITHUB_STEP_SUMMARY", f"## Backspan: {result.replace('-', ' ')}\n\n{summary[:LONGEST_SUMMARY]}")
    append("GITHUB_OUTPUT", f"result={result}")
    return status


if __name__ == "__main__":
    sys.exit(main())
