"""Recognises the passes over a contrastive loss's matrix of similarities.

Every entry is needed, no built-in op does all of the work, and `torch.compile` gains little or nothing on it.
"""

from backspan.analysis.bounds.formulas.table import Family
from backspan.findings.general.step_work import Group, StepWork, split
from backspan.model.columns import NONE

_EXPONENTIALS = ("aten::exp", "aten::logsumexp")


def on_similarities(work: StepWork) -> set[Group]:
    """Return the ops on a product that its own function normalises, as InfoNCE does, and does not multiply again."""
    found: set[Group] = set()
    for groups in split((one for one in work.groups if one.site != NONE), work.function_of).values():
        forward = [one for one in groups if not one.is_backward]
        for elements in {one.output_elements for one in forward if one.family is Family.PRODUCT and not one.is_layer}:
            readers = [one for one in forward if one.input_elements == elements]
            is_normalised = any(one.family is Family.SOFTMAX or one.op in _EXPONENTIALS for one in readers)
            # Attention and a cross-entropy on one-hot labels do have a built-in op.
            is_attention = any(one.is_matrix_work and one.output_elements != elements for one in readers)
            if is_normalised and not is_attention and not any(one.op == "aten::one_hot" for one in forward):
                found.update(one for one in groups if elements in (one.input_elements, one.output_elements))
    return found
