"""Words the finding of a run whose memory ran out. It needs no trace, so it is no rule."""

from dataclasses import replace

from backspan.findings.candidate import Advice
from backspan.model.memory import HOST, KIND_TITLES, OUT_OF_MEMORY, Held, MemoryFailure, MemoryKind, MemoryPool
from backspan.model.report import Finding
from backspan.model.units import size

_PLAN = "Profile it with a batch that fits, and `backspan report --fit` plans the rest."
_ACTIVATIONS = Advice(
    OUT_OF_MEMORY,
    "Out of memory: the program needs more than there is",
    f"Save less for the backward pass: checkpoint the code that saves the most, or use a smaller batch. {_PLAN}",
    "h = block(h)",
    "h = checkpoint(block, h, use_reentrant=False)",
)
_REQUEST = replace(
    _ACTIVATIONS,
    cure="This one request is most of the need. Check its shape. If it is a result, compute it in chunks.",
    before="y = f(x)",
    after="y = torch.cat([f(part) for part in x.chunk(8)])",
    caveats=("Chunks that need gradients are all saved, unless each is checkpointed.",),
)
_STATE = replace(
    _ACTIVATIONS,
    cure="The model and its training state take most of it, so a smaller batch will not help much. Train fewer "
    "parameters, use an optimizer with less state, or shard the model over more devices.",
    before="optimizer = torch.optim.AdamW(model.parameters())",
    after="optimizer = torch.optim.Adafactor(model.parameters())",
    caveats=("The model then learns differently.",),
)
_UNKNOWN = replace(_ACTIVATIONS, cure=f"Start with what holds the most: drop it sooner, or make it smaller. {_PLAN}")
_LEAK = Advice(
    OUT_OF_MEMORY,
    "Out of memory: a leak filled it",
    "Keep numbers instead of tensors, or detach what you keep, move it off the device, and bound the collection. "
    "Run an evaluation under `torch.no_grad()`.",
    "history.append(output)\ntotal += loss",
    "history.append(output.mean().item())\ntotal += loss.detach()",
    ("A buffer that is meant to fill looks the same.",),
)
_FRAGMENTATION = Advice(
    OUT_OF_MEMORY,
    "Out of memory: the free memory is in pieces",
    "Let the allocator grow its segments in place, and pad batches to a few fixed shapes.",
    "python train.py",
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True python train.py",
)
_BY_KIND: dict[MemoryKind, Advice] = {
    "activations": _ACTIVATIONS,
    "parameters": _STATE,
    "gradients": _STATE,
    "optimizer": _STATE,
}
_MOST_ROWS = 3
# Memory that neither the allocator nor the free part explains is mentioned from this share of the limit.
_MUCH_ELSEWHERE = 0.25


def finding_of_failure(pool: MemoryPool, failure: MemoryFailure) -> Finding:
    advice = _advice(failure)
    keeper = next((leak for leak in failure.leaks if leak.line), None) if failure.cause == "leak" else None
    at = keeper or failure
    is_survived = failure.outcome == "survived"
    return Finding(
        kind=OUT_OF_MEMORY,
        severity="medium" if is_survived else "high",
        title="Out of memory" if failure.cause == "unknown" else advice.title,
        file=at.file,
        line=at.line,
        function=at.function,
        source=None,
        recoverable_us=None,
        share=None,
        evidence=list(
            filter(None, (_request(pool, failure), *_leaks(failure), _room(pool, failure), *_alive(failure)))
        ),
        advice=advice.cure,
        before=advice.before,
        after=advice.after,
        caveats=list(advice.caveats),
        find=f"line:{at.file}:{at.line}" if at.line else "",
    )


def _advice(failure: MemoryFailure) -> Advice:
    if failure.cause in ("leak", "fragmentation"):
        return _LEAK if failure.cause == "leak" else _FRAGMENTATION
    kinds = failure.alive.kinds if failure.alive else {}
    if (failure.requested_bytes or 0) > sum(kinds.values()) > 0:
        return _REQUEST
    shares = {id(advice): 0 for advice in (_UNKNOWN, _ACTIVATIONS, _STATE)}
    for kind, held_bytes in kinds.items():
        shares[id(_BY_KIND.get(kind, _UNKNOWN))] += held_bytes
    return max((_UNKNOWN, _ACTIVATIONS, _STATE), key=lambda advice: shares[id(advice)])


def _request(pool: MemoryPool, failure: MemoryFailure) -> str:
    where = f" at {failure.file}:{failure.line}" if failure.line else ""
    when = f" in step {failure.step:,}" if failure.step else ""
    if failure.outcome == "killed":
        resident = f", with {size(pool.resident_bytes)} resident" if pool.resident_bytes else ""
        return f"The system killed the process. Shortly before, it was{where or ' running'}{when}{resident}."
    amount = f" for {size(failure.requested_bytes)}" if failure.requested_bytes else ""
    memory = "host memory" if pool.name == HOST else f"memory on {pool.name}"
    went_on = " The program went on afterwards." * (failure.outcome == "survived")
    return f"A request{amount}{' of' if amount else ' for'} {memory} failed{where}{when}.{went_on}"


def _leaks(failure: MemoryFailure) -> list[str]:
    texts = []
    for leak in failure.leaks[:_MOST_ROWS]:
        place = f"{leak.file}:{leak.line}"
        if leak.variable is None:
            texts.append(f"{size(leak.bytes)} that {place} allocated in several earlier steps was still alive.")
        else:
            adds = f", and {place} adds to it" if leak.line else ". The line that adds to it was not found"
            texts.append(f"`{leak.variable}` has grown by {size(leak.bytes)}{adds}.")
    return texts


def _room(pool: MemoryPool, failure: MemoryFailure) -> str | None:
    reserved, allocated, limit = failure.reserved_bytes, failure.allocated_bytes, failure.limit_bytes
    if pool.name == HOST or reserved is None or allocated is None:
        what = "of address space, of which Python and torch take a part" * (failure.outcome != "killed")
        return f"The limit was {size(limit)} {what}".strip() + "." if limit and pool.name == HOST else None
    text = f"The allocator had {size(max(reserved - allocated, 0))} free of the {size(reserved)} that it had reserved"
    if failure.largest_free_bytes is not None:
        text += f", in pieces of at most {size(failure.largest_free_bytes)}"
    if failure.free_bytes is not None:
        text += f", and the device had {size(failure.free_bytes)} more"
        if limit and (elsewhere := limit - reserved - failure.free_bytes) >= _MUCH_ELSEWHERE * limit:
            text += f". Other processes, the context or libraries held {size(elsewhere)} of its {size(limit)}"
    return f"{text}."


def _alive(failure: MemoryFailure) -> list[str]:
    if failure.alive is None:
        return ["What was alive is unknown."]
    total_bytes = sum(failure.alive.kinds.values())
    kinds = sorted(
        ((held, kind) for kind, held in failure.alive.kinds.items() if held >= total_bytes / 100), reverse=True
    )
    listed = ", ".join(f"{size(held)} of {KIND_TITLES[kind]}" for held, kind in kinds)
    listed = KIND_TITLES[kinds[0][1]] if len(kinds) == 1 else listed
    subject = "At the last count, tensors held" if failure.outcome == "killed" else "Tensors held"
    since = " that the recording saw allocated" * (failure.allocated_bytes is None)
    rows = [row for row in (failure.alive.lines or [])[:_MOST_ROWS] if row.bytes >= total_bytes / 100]
    most = [f"The most: {'; '.join(map(_row, rows))}."] * bool(rows)
    return [f"{subject} {size(total_bytes)}{since}{': ' if listed else ''}{listed}.", *most]


def _row(row: Held) -> str:
    place = f"at {row.file}:{row.line}" if row.file else f"in {row.name[0].lower()}{row.name[1:]}"
    return f"{size(row.bytes)} {place}"
