"""Turns the arguments of `backspan submit` into the fields of a job."""

import base64
from dataclasses import replace
from pathlib import Path

from backspan.bench.request import BenchOptions
from backspan.capture.options import Target
from backspan.capture.provenance import find_checkout
from backspan.cli.capture_parameters import existing_target
from backspan.comparison.gate import Gate
from backspan.errors import InputError
from backspan.launch.checkouts import Repository
from backspan.remote.base_code import pack_revision
from backspan.remote.packing import pack_file, pack_folder


def code_fields(
    script: str,
    args: list[str] | None,
    is_module: bool,
    folder: Path | None,
    include: list[Path],
    gate: dict[str, object] | None,
) -> dict[str, object]:
    """Pack the script or its folder, and return the fields that say what to run and at which commit.

    A gate against a revision sends a whole folder, by default the current one, and that folder at the revision too.
    """
    if folder is not None and not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    # The script's path may be relative to the working directory or to the folder.
    in_folder = folder is not None and (folder / Target.parse(script, []).source).exists()
    base = folder if folder is not None and in_folder else Path()
    target = existing_target(script, args, is_module, base)
    is_module = target.kind == "module"
    path = (base / target.source).absolute()
    if is_module:
        folder = folder or Path()
    elif path.is_dir():
        folder, path = folder or path, path / "__main__.py"
    gate_of_revision = gate if gate and gate["against_rev"] else None
    if gate_of_revision and folder is None:
        folder = Path() if path.parent.resolve().is_relative_to(Path.cwd()) else path.parent
    if include and folder is None:
        raise InputError("--include adds a file to the folder that is sent. Name that with --folder.")
    root = (folder or path.parent).resolve()
    if not is_module:
        path = path.parent.resolve() / path.name
        if not path.is_relative_to(root):
            raise InputError(f"{target.source} is not inside the folder {folder}.")
        target = replace(target, source=path.relative_to(root).as_posix())
    checkout = find_checkout(root)
    archive = pack_folder(root, include) if folder else pack_file(path)
    return {
        "archive": base64.b64encode(archive).decode(),
        **(_base_fields(gate_of_revision, root, archive, include) if gate_of_revision else {"gate": gate}),
        "target": target.text,
        "is_module": is_module,
        "args": target.args,
        "git_commit": checkout.commit if checkout else None,
        "git_branch": checkout.branch if checkout else None,
    }


def _base_fields(gate: dict[str, object], root: Path, archive: bytes, include: list[Path]) -> dict[str, object]:
    repository = Repository.around(root)
    revision = repository.resolve(str(gate["against_rev"]))
    base = pack_revision(repository, revision, root, archive, include)
    return {"base_archive": base64.b64encode(base).decode(), "gate": gate | {"against_rev": revision.commit}}


def gate_fields(revision: str | None, gate: Gate, budget_s: float | None, together: bool) -> dict[str, object] | None:
    """Return the job's `gate`, or None if none of its options is given."""
    if (revision, gate, budget_s, together) == (None, Gate(), None, True):
        return None
    return {"against_rev": revision, **vars(gate), "time_budget_s": budget_s, "together": together}


def parse_variables(assignments: list[str]) -> dict[str, str]:
    if bad := [text for text in assignments if "=" not in text]:
        raise InputError(f"--env takes NAME=VALUE, not {bad[0]!r}.")
    return {name: value for name, _, value in (text.partition("=") for text in assignments)}


def bench_fields(is_bench: bool, options: BenchOptions) -> dict[str, object]:
    """Return the fields that make the job a bench. Without `--bench` there are none, and its options are refused."""
    if not is_bench:
        if options != BenchOptions():
            raise InputError("--sweep, --skip, --budget and --memory need --bench.")
        return {}
    options.check_limits()
    return {"bench": vars(options)}
