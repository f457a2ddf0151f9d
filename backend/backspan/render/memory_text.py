"""Words a pool's peak."""

from backspan.model.memory import KIND_TITLES, MemoryKind, MemoryPool
from backspan.model.units import size

_LEAST_SHARE = 0.01


def peak_sentence(pool: MemoryPool) -> str:
    if pool.failure and pool.failure.allocated_bytes is None and not pool.time_us:
        return f"{pool.name} ran out, and its tensors could not be counted"
    text = f"{pool.name} peaks at {size(pool.peak_bytes)}"
    text += "" if pool.includes_earlier else " above what it held before the recording, which is unknown"
    text += f", in the {pool.peak_phase} phase" if pool.peak_phase != "other" else ""
    if pool.saved_bytes is not None:
        text += f"; {'at least ' * bool(pool.hiding_nodes)}{size(pool.saved_bytes)} saved for backward"
    text += "; the steps differ in size, and a larger one would peak higher" * pool.steps_vary
    beside = {
        "reserved": pool.reserved_bytes,
        "free at the dump in segments that are partly in use": pool.fragmented_bytes,
        "resident": pool.resident_bytes,
    }
    return "; ".join([text, *(f"{size(held)} {what}" for what, held in beside.items() if held)])


def kinds_text(kinds: dict[MemoryKind, int], most: int = 3) -> str:
    """List the largest kinds. One that is alone needs no size."""
    least_bytes = _LEAST_SHARE * sum(kinds.values())
    found = sorted(((held, KIND_TITLES[kind]) for kind, held in kinds.items() if held >= least_bytes), reverse=True)
    return found[0][1] if len(found) == 1 else ", ".join(f"{title} {size(held)}" for held, title in found[:most])
