"""Says how far the ranks of a run could be compared, and why no further."""

from collections.abc import Sequence

from backspan.analysis.attribution.collectives import Collectives
from backspan.combine.matching import Matches
from backspan.combine.straggler import find_lateness
from backspan.model.units import duration

_MOST_LISTED = 8
_UNKNOWN = "Waits and the straggler are unknown"


def absent_ranks(ranks: dict[int, Collectives], matches: Matches, has_unread_files: bool) -> str | None:
    """Return a sentence if the job has, or may have, more ranks than these."""
    if matches.job_size > len(ranks):
        is_exact = any(found.world_size == matches.job_size for found in ranks.values())
        return f"Only {len(ranks)} of the job's {matches.job_size}{'' if is_exact else ' or more'} ranks are here."
    if has_unread_files and not any(found.world_size for found in ranks.values()):
        return "What could not be read may have held further ranks."
    return None


def matching_warnings(ranks: dict[int, Collectives], matches: Matches, absent: str | None) -> list[str]:
    """`absent` is the result of `absent_ranks`."""
    if not matches.rounds:
        is_shared = sum(bool(found.rows) for found in ranks.values()) > 1
        cause = "no two ranks ran the same ones together in a step" if is_shared else "fewer than two ranks have any"
        return [*filter(None, [absent]), f"The ranks' collectives could not be matched, since {cause}. {_UNKNOWN}."]
    warnings = []
    if groups := matches.inferred_groups:
        warnings.append(
            "The traces name no process groups, and their collectives show that the ranks are not one group. Ranks are "
            f"compared only within {_listed([f'({_listed(group)})' for group in groups])}."
        )
    lacking = sorted(set().union(*matches.unmatched.values()))
    unmatched = f"collectives of rank{'s' * (len(lacking) > 1)} {_listed(lacking)} are missing or could not be matched"
    steps = {*matches.steps, *matches.unmatched}
    if absent or len(matches.unmatched) == len(steps):
        cause = absent or f"The {unmatched}."
        warnings.append(f"{cause} {_UNKNOWN}, since the others may have waited for one that was not compared.")
        warnings[-1] += _latest(ranks, matches)
    elif matches.unmatched:
        warnings.append(
            f"In {len(matches.unmatched)} of {len(steps)} steps the {unmatched}. Waits and the straggler are those of "
            "the other steps."
        )
    return warnings


def _latest(ranks: dict[int, Collectives], matches: Matches) -> str:
    rank, late = max(find_lateness(ranks, matches, ()).items(), key=lambda item: item[1].late_ns)
    if late.late_ns <= 0:
        return ""
    return f" Of those that were, rank {rank} is the latest, by {duration(late.late_ns / 1e3)} a step."


def _listed(items: Sequence[object]) -> str:
    shown = map(str, items[:_MOST_LISTED])
    return ", ".join(shown) + (f" and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else "")
