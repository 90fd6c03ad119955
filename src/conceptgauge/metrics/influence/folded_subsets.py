"""ConceptSHAP's subsets under an affine head, where a subset's outputs are a small matrix product."""

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import Context, as_floats
from conceptgauge.metrics.influence.least_squares import LeastSquares
from conceptgauge.metrics.influence.shapley import Design
from conceptgauge.models.heads import Head
from conceptgauge.models.performance import Performance
from conceptgauge.utilities.arrays import Array, as_array

_OUTPUTS_AT_ONCE = 2**19


def folded_credit(
    context: Context, performance: Performance, mean_codes: Array, moments: LeastSquares, head: Head, design: Design
) -> tuple[Array, Array]:
    """Each sample's Shapley values for its credit, and each subset's total credit. The head itself never runs."""
    assert head.affine is not None
    weight = as_floats(head.affine.weight)
    bias = moments.mean_activation @ weight + as_array(head.affine.bias)
    # targets x (concepts + 1): from a subset's coefficients, followed by 1, to the outputs.
    to_outputs = torch.as_tensor(np.vstack([moments.cross @ weight, bias]).T)
    to_outputs = to_outputs.to(moments.layer.dtype).to(moments.layer.device).contiguous()
    standardised = (mean_codes - moments.mean_code) * moments.inverse_spread
    samples, concepts = mean_codes.shape

    budget = _OUTPUTS_AT_ONCE if moments.layer.device.type == "cpu" else 256 * _OUTPUTS_AT_ONCE
    width = concepts if context.task.has_one_class else max(concepts, context.task.count)
    step = max(budget // (8 * samples * width), 1)
    values = np.zeros(mean_codes.shape)
    worth = np.zeros(len(design.subsets))
    for start in context.work.split("Subsets", range(0, len(design.subsets), step), totals=[values, worth]):
        chosen = slice(start, start + step)
        subsets = design.subsets[chosen]
        coefficients = np.ones((len(subsets), samples, concepts + 1))
        np.matmul(standardised, moments.inverses(subsets), out=coefficients[:, :, :-1])
        rows = torch.as_tensor(coefficients).to(to_outputs.dtype).to(to_outputs.device)
        if context.task.has_one_class:
            labels = np.tile(context.labels, len(subsets))
            credit = _is_top_class(rows.flatten(0, 1), labels, to_outputs, budget).reshape(len(subsets), samples)
        else:
            credit = np.nan_to_num(performance.credit(context.task.predict(rows @ to_outputs.T)))
        values += credit.T @ design.coefficients[chosen]
        worth[chosen] = credit.sum(1)
    return values, worth


def _is_top_class(rows: Tensor, labels: Array, to_logits: Tensor, budget: int) -> Array:
    """Whether `to_logits @ row` has its first maximum at the label. A maximum is far cheaper than its index."""
    step = max(budget // len(to_logits), 1)
    pieces = []
    for piece, classes in zip(rows.split(step), torch.as_tensor(labels, device=rows.device).split(step), strict=True):
        logits = to_logits @ piece.T
        place = classes.clamp(min=0)[None]
        of_label = logits.gather(0, place)[0]
        of_rival = logits.scatter_(0, place, -torch.inf).amax(0)
        is_right = of_label > of_rival
        is_tied = of_label == of_rival
        if is_tied.any():
            is_right[is_tied] = place[0, is_tied] < logits[:, is_tied].argmax(0)
        pieces.append(is_right & (classes >= 0))
    return as_array(torch.cat(pieces))
