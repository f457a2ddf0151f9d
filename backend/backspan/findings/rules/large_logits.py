"""Finds a language model whose logits, a number for each position and each word, take much of the time or memory."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from backspan.findings import calls
from backspan.findings.candidate import NEVER, Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.installed_packages import package_of
from backspan.findings.registry import rule
from backspan.model.columns import NONE, Mask, distinct, pick, rows_of
from backspan.model.op_kinds import OpKind
from backspan.model.units import size

_IN_CHUNKS = Advice(
    "large_logits",
    "The logits are much of the step",
    "",
    'loss = F.cross_entropy(head(hidden).flatten(0, 1), labels.flatten(), reduction="sum")',
    "",
    ("Chunks save memory and no time: the backward pass computes each chunk's logits again.",),
)
_LABELLED_ONLY = replace(
    _IN_CHUNKS,
    title="Logits are computed for positions that have no label",
    before="loss = F.cross_entropy(head(hidden).flatten(0, 1), labels.flatten())",
    after="kept = labels != -100\nloss = F.cross_entropy(head(hidden[kept]), labels[kept])",
    caveats=("If each position predicts the next token, shift the labels first. On a GPU the mask synchronises.",),
)
# This rule is about torch's two ops that normalise logits, with the dimension of the classes in each.
_CLASS_DIM = {"aten::cross_entropy_loss": 1, "aten::log_softmax": -1}
_LEAST_VOCABULARY, _LEAST_POSITIONS, _CHUNKS = 4096, 32, 8
# The logits are listed from this share of the step, or of the bytes that are saved for the backward pass.
_LEAST_SHARE = 0.3
_LEAST_IGNORED, _ALARM_SHARE = 0.3, 0.15
_ITEM_BYTES = {"float": 4, "double": 8, "c10::BFloat16": 2, "c10::Half": 2}


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    if not evidence.recording.names_that(_CLASS_DIM.__contains__).any() or not evidence.detailed.recording.shapes:
        return
    detailed = evidence.detailed
    losses = rows_of(detailed.recording.named(_CLASS_DIM.__contains__) & calls.is_called(detailed))
    if not len(losses):
        return
    loss = int(losses[np.nan_to_num(detailed.shapes.first[detailed.labels.shape[losses]]).argmax()])
    dims = calls.first_input(detailed, loss) or ()
    words = dims[_CLASS_DIM[detailed.recording.names[detailed.events.name[loss]]]] if len(dims) > 1 else 0
    if words < _LEAST_VOCABULARY or (positions := prod(dims) // words) < _LEAST_POSITIONS:
        return
    is_lookup = detailed.recording.of_kind(OpKind.EMBEDDING)
    if not (is_lookup.any() and (traced := _on_logits(detailed, words)).any()):
        return
    # A vocabulary can be as large as a hidden layer, but then the model has many such products for each loss.
    products = traced & ~detailed.charges.is_backward & _is_product(detailed)
    if len(distinct(calls.called_op(detailed)[detailed.charges.op[products]])) > 2 * len(losses):
        return
    # Steps whose batches differ in length have no shapes outside the detail steps.
    pieces = _on_logits(evidence, words)
    if not pieces.any():
        pieces = np.isin(evidence.site_of, detailed.site_of[traced]) & (evidence.site_of != NONE)
    logit_bytes = _bytes_of(detailed, loss, prod(dims))
    saved_bytes = next((pool.saved_bytes for pool in evidence.report.memory), None)
    is_large = bool(logit_bytes and saved_bytes and logit_bytes >= _LEAST_SHARE * saved_bytes)
    us, ignored = evidence.true_us(pieces), _ignored_share(evidence, positions)
    if us < _LEAST_SHARE * evidence.step_us and not is_large:
        return
    facts = [
        f"The logits of {positions:,} positions over a vocabulary of {words:,} take "
        f"{evidence.part(evidence.mean_us(pieces))}, from the output layer to the loss and back."
    ]
    if logit_bytes and saved_bytes and is_large and logit_bytes <= saved_bytes:
        facts.append(f"One copy is {size(logit_bytes)}, of the {size(saved_bytes)} that are saved for backward.")
    site = evidence.costliest_site(pieces)
    name = detailed.recording.names[detailed.events.name[loss]] if site == NONE else None
    package = package_of(evidence.recording.origin, evidence.labels.sites[site].file) if site != NONE else None
    how = f" Take the hidden states from the body of the {package} model, and compute the loss yourself." * bool(
        package
    )
    if ignored >= _LEAST_IGNORED:
        cure = (
            f"{ignored:.0%} of the positions are padding or ignored. Pick the labelled ones from the hidden "
            f"states, and apply the output layer only to those.{how}"
        )
        yield Candidate(
            replace(_LABELLED_ONLY, cure=cure),
            us * ignored,
            facts,
            site,
            name,
            _ALARM_SHARE,
            fix=Fix(pieces, keeps_launches=True),
        )
    else:
        yield Candidate(_in_chunks(positions, how), None, facts, site, name, NEVER)


def _on_logits(evidence: Evidence, words: int) -> Mask:
    """Return the time of the calls that take a tensor with the vocabulary's dimension, but for lookups."""
    called = pick(calls.called_op(evidence), evidence.charges.op)
    has_words = np.array([any(words in dims for dims in tensors) for tensors in evidence.shapes.tensors])
    is_lookup = pick(evidence.recording.of_kind(OpKind.EMBEDDING), called, True)
    found: Mask = has_words[pick(evidence.labels.shape, called)] & ~is_lookup
    return found


def _is_product(evidence: Evidence) -> Mask:
    return pick(evidence.recording.of_kind(OpKind.PRODUCT), evidence.charges.op, False)


def _bytes_of(detailed: Evidence, loss: int, elements: int) -> int | None:
    """Return the size of the loss's input. Its type is recorded with the ops inside it that do the work."""
    args = detailed.events.args[calls.called_op(detailed) == loss]
    types = [detailed.recording.args[at].types[:1] for at in args[args != NONE][:8].tolist()]
    return next((elements * _ITEM_BYTES[str(one[0])] for one in types if one and str(one[0]) in _ITEM_BYTES), None)


def _ignored_share(evidence: Evidence, positions: int) -> float:
    """Return the share of the logits' positions that the loss ignores or that are padding. It is 0 if none was seen."""
    batches = evidence.recording.observed.batches
    losses = [one for one in batches.losses if one.labels >= positions / 2]
    ignored = sum(one.ignored for one in losses) / sum(one.labels for one in losses) if losses else 0
    whole = sum(one.rows * one.length for one in batches.sequences)
    # A script that already picks the labelled positions gives the loss fewer than its batch has.
    if whole > 0 and positions >= min(one.rows * (one.length - 1) for one in batches.sequences):
        ignored = max(ignored, 1 - sum(one.tokens for one in batches.sequences) / whole)
    return min(max(ignored, 0), 1)


def _in_chunks(positions: int, how: str) -> Advice:
    chunk = -(-positions // _CHUNKS)
    return replace(
        _IN_CHUNKS,
        cure="If the loss ignores many positions, as it does a prompt's, apply the output layer only to the others. To "
        f"save memory, compute the loss in checkpointed chunks of {chunk:,} positions.{how}",
        after='def loss_of(hidden, labels):\n    return F.cross_entropy(head(hidden), labels, reduction="sum")\n\n'
        f"chunks = zip(hidden.flatten(0, 1).split({chunk}), labels.flatten().split({chunk}))\n"
        "loss = sum(checkpoint(loss_of, *chunk, use_reentrant=False) for chunk in chunks)",
    )
