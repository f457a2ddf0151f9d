"""Recordings of real Zygote with marks of the clock, as profiles and as the recorder's run files."""

import gzip
import json
import re
import zipfile
from pathlib import Path

import msgspec
import numpy as np

from backspan.importers.julia.profile import Frame, Profile
from backspan.importers.julia.signatures import frame_of

FIXTURES = Path(__file__).parents[1] / "fixtures" / "zygote"
MARKED = sorted(path.name.removesuffix(".json.gz") for path in FIXTURES.glob("*_marked*.json.gz"))


def recording(name):
    found = json.loads(gzip.decompress((FIXTURES / f"{name}.json.gz").read_bytes()))
    found["samples"] = [one for one in found["samples"] if one["thread"] == 1]
    return found


def frames_of(found):
    def described(frame):
        file = re.sub("^base/", "@Base/", re.sub("^harness/.*", "@Backspan/recorder.jl", frame["file"]))
        # What a printed signature says of the function that is differentiated.
        types = (frame["specTypes"] or "").removeprefix("Tuple{")
        call = "_pullback(::Context, ::" + types.split(", ", 2)[-1] if frame["func"] == "_pullback" else f"(::{types}"
        owner = frame_of(call, "a.jl", 1).owner
        return {
            "name": frame["func"],
            "file": file,
            "line": frame["line"],
            "is_c": frame["from_c"],
            "owner": owner and {"name": owner.name, "file": found["program"], "line": 1},
        }

    return list(map(described, found["frames"]))


def profile_of(found):
    stacks = [one["stack"] for one in found["samples"]]
    frames = msgspec.convert(frames_of(found), list[Frame])
    return Profile(frames, stacks, np.arange(len(stacks)), np.ones(len(stacks), np.int64))


def run_file(folder, name, batch=1, **changes):
    """Cycles count as nanoseconds."""
    found = recording(name)
    marks = found["phase_marks"]
    samples = {
        "frames": frames_of(found),
        "stacks": [one["stack"] for one in found["samples"]],
        "stack": list(range(len(found["samples"]))),
        "time_ns": [one["clock"] for one in found["samples"]],
        "marks_ns": marks[: len(marks) // (3 * batch) * 3 * batch],
        "batch": batch,
        "function_us": [],
        "forward_us": [],
        "backward_us": [],
        **changes,
    }
    manifest = {
        "format": "backspan-run",
        "version": 2,
        "name": name,
        "command": [f"{found['program']}:workload"],
        "step_on": "gradient",
        "hardware": "a processor",
        "environment": {"julia": found["julia_version"]},
        "git": None,
        "sources": {found["program"]: "sources/1.txt"},
        "warnings": [],
        "samples": "samples.json",
    }
    path = folder / f"{name}.backspan"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        archive.writestr("samples.json", json.dumps(samples))
        archive.write(FIXTURES / found["program"], "sources/1.txt")
    return path


CAUSES = FIXTURES / "causes"
# For each program in CAUSES: the kind of its first finding, the line to change, and words that its title or advice has.
PLANTED = {
    "abstract_container": ("scalar_dispatch", 6, "`Dict{Symbol, Any}`"),
    "abstract_field": ("scalar_dispatch", 5, "Give `k::Real, rest::Real` a concrete type"),
    "boxed_capture": ("scalar_dispatch", 8, "Assign `scale` only once"),
    "branch": ("scalar_dispatch", 5, "Remove the branch"),
    "generator": ("scalar_dispatch", 6, "`sum` has no rule"),
    "global_beside_product": ("scalar_dispatch", 5, "Make `scale` `const`"),
    "growing_vcat": ("repeated_concatenation", 8, "grows by `vcat`"),
    "keywords": ("scalar_dispatch", 6, "Pass the arguments of `bump` by position"),
    "module_path": ("scalar_dispatch", 7, "Import `ignore_derivatives` from `ChainRulesCore`"),
    "outer_loop": ("scalar_dispatch", 8, "A loop of small steps"),
    "scalar_loop": ("scalar_dispatch", 8, "A loop in a scalar function"),
    "untaken_branch": ("scalar_dispatch", 11, "Remove the branch"),
}


def assert_names_its_cause(name, report):
    kind, line, words = PLANTED[name]
    (alarm,) = (one for one in report.findings if one.severity != "info")
    assert (alarm.kind, Path(alarm.file).stem, alarm.line) == (kind, name, line)
    assert words in f"{alarm.title} {alarm.advice}"
    assert alarm.source.endswith("# planted") or name == "global_beside_product"
