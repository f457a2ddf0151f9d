"""From each strategy's turns to its interval, and from all of them to the best."""

import math
import statistics

from backspan.bench.entries import Entry
from backspan.bench.schema import Measured

_CONFIDENCE = 0.95


def median_interval(values: list[float]) -> tuple[list[float] | None, float | None]:
    """The sign test's interval, which assumes no distribution, and its confidence. Under six values it is the range."""
    ordered, count = sorted(values), len(values)
    if count < 2:
        return None, None

    def confidence(dropped: int) -> float:
        return 1 - math.ldexp(sum(math.comb(count, below) for below in range(dropped + 1)), 1 - count)

    dropped = max((each for each in range(count // 2) if confidence(each) >= _CONFIDENCE), default=0)
    return [ordered[dropped], ordered[-1 - dropped]], confidence(dropped)


def measured(entry: Entry) -> Measured:
    interval_us, confidence = median_interval(entry.turns_us)
    return Measured(
        name=entry.name,
        method=entry.method,
        median_us=statistics.median(entry.turns_us),
        interval_us=interval_us,
        confidence=confidence,
        turns_us=entry.turns_us,
        peak_bytes=entry.peak_bytes,
        compile_us=None if entry.compile_s is None else entry.compile_s * 1e6,
        max_error=entry.max_error,
        agrees=entry.agrees,
        notes=entry.notes,
    )


def choose(strategies: list[Measured]) -> tuple[str | None, str]:
    """The best strategy's name, and the verdict in words."""
    ranked = sorted((one for one in strategies if one.name != "primal"), key=lambda one: one.median_us)
    agreeing = [one for one in ranked if one.agrees]
    if not agreeing:
        return None, "No strategy is known to agree with reverse mode." if ranked else "No derivative could be timed."
    best, *others = agreeing
    reverse = next((one for one in others if one.name == "reverse"), None)
    sentences = [f"`{best.name}` is the {'fastest' if others else 'only'} strategy that agrees with reverse mode."]
    if best.name == "reverse":
        sentences = [f"`reverse` is the {'fastest' if others else 'only'} strategy with the right result."]
    if reverse and _is_clearly_faster(best, reverse):
        sentences.append(f"It is {reverse.median_us / best.median_us:,.1f} times as fast as `reverse`.")
    if close := [f"`{one.name}`" for one in others if not _is_clearly_faster(best, one)]:
        sentences.append(f"Its lead over {' and '.join(close)} is within the noise.")
    plain = next((one for one in others if not one.compile_us), None)
    if best.compile_us and plain and _is_clearly_faster(best, plain):
        calls = math.ceil(float(f"{best.compile_us / (plain.median_us - best.median_us):.2g}"))
        sentences.append(f"Against `{plain.name}`, compiling pays off after about {calls:,} calls.")
    for one in ranked[: ranked.index(best)]:
        if _is_clearly_faster(one, best):
            doubt = "could not be checked" if one.agrees is None else "differs by more than the tolerance"
            sentences.append(f"`{one.name}` is faster, but its result {doubt}.")
    return best.name, " ".join(sentences)


def _is_clearly_faster(one: Measured, other: Measured) -> bool:
    return bool(one.interval_us and other.interval_us and one.interval_us[1] < other.interval_us[0])
