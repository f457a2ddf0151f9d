"""`backspan run` of two variants: their pairs of processes, their run files and their comparison."""

import contextlib
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from backspan.capture.options import Target
from backspan.cli.capture_parameters import require_source
from backspan.cli.capture_status import say
from backspan.cli.run_output import check_replaceable, save_run_file
from backspan.comparison.gate import Gate
from backspan.comparison.schema import Comparison
from backspan.errors import CommandError, InputError
from backspan.gate.pairs import SIDES, Pairs, PairSettings, Stop, gate_is_decided
from backspan.launch.groups import RunGroup
from backspan.launch.repeats import target_of
from backspan.launch.variants import Variant, repository_of, variants_of_commands, variants_of_revisions

_INTERRUPTED = 130


@contextlib.contextmanager
def open_variants(target: Target, against: str | None, revision: str | None) -> Iterator[tuple[Variant, Variant]]:
    if against is not None:
        yield variants_of_commands(require_source(target_of(against)), target, Path.cwd())
        return
    repository = repository_of(target, Path.cwd())
    base = repository.resolve(revision or "")
    # SIGTERM must not leave a checkout behind, also while that is being made or removed.
    handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with variants_of_revisions(repository, base, None, target, Path.cwd()) as variants:
            try:
                yield variants
            finally:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
    finally:
        signal.signal(signal.SIGTERM, handler)


def compare_variants(
    variants: tuple[Variant, Variant], settings: PairSettings, gate: Gate, run_group: RunGroup, out: Path
) -> Comparison:
    """Measure until the gate is decided, write both run files, and return their comparison."""
    outs = [base_file_of(out), out]
    check_replaceable(outs)
    with tempfile.TemporaryDirectory(prefix="backspan-") as scratch:
        pairs = Pairs(variants, settings, run_group, Path(scratch), say)
        try:
            stop = pairs.run(gate_is_decided(gate))
        finally:
            saved = save_pairs(pairs, outs, keep_source=settings.keep_source)
    if stop:
        _leave(stop, pairs.count, saved)
    print(f"Run files: {saved[0]} and {saved[1]}", file=sys.stderr)
    return pairs.comparison(saved[0].name, saved[1].name)


def base_file_of(out: Path) -> Path:
    return out.with_name(f"{out.stem}-base{out.suffix}")


def save_pairs(pairs: Pairs, outs: list[Path], *, keep_source: bool) -> list[Path]:
    """Write BASE's and NEW's run files, or neither if no pair is whole."""
    if not pairs.count:
        return []
    with tempfile.TemporaryDirectory(dir=outs[0].parent.absolute(), prefix=".backspan-") as beside:
        return [
            save_run_file(side.join(Path(beside, "joined")), out, keep_source=keep_source)
            for side, out in zip(pairs.sides, outs, strict=True)
        ]


def _leave(stop: Stop, count: int, saved: list[Path]) -> None:
    kept = f"The {count} whole pair{'s are' if count > 1 else ' is'} in {' and '.join(map(str, saved))}." * bool(saved)
    if stop.is_interrupt:
        message = f"Interrupted, so nothing is decided. {kept or 'No pair was whole, and no run file is written.'}"
        raise CommandError("interrupted", message, _INTERRUPTED, runs=saved)
    message = f"{SIDES[stop.side]}: {stop.outcome.message}\n{kept}".strip()
    if stop.outcome.status != "failed":
        raise InputError(message)
    raise CommandError("script", message, traceback=stop.outcome.traceback, runs=saved)
