"""Turns the tracer's labels into the run file's table, and warns of lines that the tracer could not see."""

from array import array
from dataclasses import replace
from itertools import pairwise

from backspan.capture.lines.labels import LOST_LABEL, NO_LABEL, CodeLine, LabelRegistry
from backspan.capture.lines.sources import NamedFile, marks_in_steps
from backspan.capture.lines.user_code import UserFiles, is_in_package
from backspan.capture.steps.profiler_window import ProfilerWindow
from backspan.runfile.contents import CensusNotes, LabelLine, LabelTable


def label_table(labels: LabelRegistry, window: ProfilerWindow | None, sources: dict[str, NamedFile]) -> LabelTable:
    """Return the labels that the window's marks use, renumbered from zero."""

    def named(site: CodeLine | None, caller: CodeLine | None = None) -> LabelLine | None:
        source = sources.get(site.filename) if site else None
        return LabelLine(source.name, site.line, site.function, named(caller)) if site and source else None

    if window is None:
        return LabelTable([], [], [])
    paths = labels.module_names()
    module_index = {path: index for index, path in enumerate(dict.fromkeys(paths.values()))}
    used = set(window.marks).union(*window.thread_marks)
    rows: list[tuple[LabelLine | None, int | None]] = []
    renumbered: dict[int, int] = {}
    for (site, module_id, caller), label in list(labels.ids.items()):
        if label in used:
            renumbered[label] = len(rows)
            rows.append((named(site, caller), module_index[paths[module_id]] if module_id in paths else None))
    marks, *thread_marks = (
        [renumbered.get(at, NO_LABEL) for at in one] for one in (window.marks, *window.thread_marks)
    )
    # A light recording's clock leaves the tracer's time out already.
    tracing_ns = [0] * len(marks) if window.light else _increases(window.tracing_ns)
    indexes = {key: module_index[path] for key, path in paths.items()}
    census = _with_module_indexes(window.census(), indexes) if window.census else None
    return LabelTable(rows, list(module_index), marks, tracing_ns, _increases(window.events), thread_marks, census)


def _with_module_indexes(notes: CensusNotes, indexes: dict[int, int]) -> CensusNotes:
    return replace(
        notes,
        storages=[one._replace(module=indexes.get(one.module, -1)) for one in notes.storages],
        calls=[one._replace(module=indexes.get(one.module, -1)) for one in notes.calls],
    )


def _increases(totals: "array[int]") -> list[int]:
    return [max(late - early, 0) for early, late in pairwise(totals + totals[-1:])]


def tracing_warnings(
    labels: LabelRegistry, window: ProfilerWindow, files: UserFiles, sources: dict[str, NamedFile]
) -> list[str]:
    installed = [source.file.installed_as for source in sources.values() if source.file.installed_as]
    warnings = [
        f"No line of the package {package} ran in the traced steps. It must be installed, and named as it is imported."
        for package in files.packages or ()
        if not any(is_in_package(name, package) for name in installed)
    ]
    if labels.had_other_tracer:
        warnings.append("A debugger or coverage was tracing the program, which slows Python in every step.")
    if LOST_LABEL in marks_in_steps(window):
        warnings.append(
            "Another trace function, such as that of breakpoint(), replaced Backspan's in a traced step. "
            "The ops from there to the end of that step have no line."
        )
    if labels.lacks_compiled_lines:
        warnings.append(
            "Graphs that torch.compile made are charged to the lines that call them. "
            "With --compiled-lines, kernels are charged to their source lines where Inductor knows them."
        )
    return warnings
