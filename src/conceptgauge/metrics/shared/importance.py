"""How a target's output depends on each concept of one input."""

from typing import Literal

import torch
from torch import Tensor

from conceptgauge.core import Encoder, Gradient, InputError, LinearCoder, LinearDecoder, Needs
from conceptgauge.engine.codes import SparseCodes
from conceptgauge.models.tasks import Task
from conceptgauge.models.trace import Trace
from conceptgauge.utilities.tensors import blocks


def importance_needs(encoder: Encoder, target: Literal["given", "predicted"] = "predicted") -> Needs:
    """What a pass must ask for to use `importance`."""
    needs = encoder.needs | Needs(outputs=True)
    if encoder.predictor:
        return needs
    return needs | Needs(gradients=[Gradient(encoder.layer, target)])


def require_importance(encoder: Encoder) -> None:
    """Refuse concepts whose effect on the outputs is unknown."""
    if not (encoder.predictor or encoder.coder.decoder or isinstance(encoder.coder, LinearCoder)):
        raise InputError(
            f"The concepts at {encoder.layer} have no way back to the layer, so their importance needs a `predictor`: "
            "the layer, function or weights that turn their scores into logits."
        )


def importance(encoder: Encoder, trace: Trace, task: Task, targets: Tensor | None = None) -> Tensor:
    """samples x concepts: each score times the derivative of a target's logit with respect to it.

    The target is each sample's highest output, or `targets` if the trace was made with the target `given`.
    The derivative is the explanation's own predictor's if it has one, else the model's, summed over positions.
    """
    require_importance(encoder)
    if encoder.predictor:
        if targets is None:
            targets = task.explained(trace.outputs)
        scores = encoder.scores(trace)
        logits, pull_back = torch.func.vjp(encoder.predictor, scores)[:2]
        slopes: Tensor = pull_back(torch.nn.functional.one_hot(targets, logits.shape[1]).to(logits))[0]
        return scores * slopes
    gradient = trace.gradient(Gradient(encoder.layer, "predicted" if targets is None else "given"))
    decoder = encoder.coder.decoder
    if encoder.coder.is_sparse and isinstance(decoder, LinearDecoder) and not torch.is_grad_enabled():
        shares = times_slopes(encoder.sparse_codes(trace), gradient.valid(), decoder.basis)
        return shares.dense_sums_by(gradient.is_valid.nonzero()[:, 0], len(gradient.values))
    codes = encoder.codes(trace)
    if decoder is None:  # plain directions: the dual basis changes one score and no other
        assert encoder.coder.directions is not None
        decoder = LinearDecoder(torch.linalg.pinv(encoder.coder.directions).T)
    pull_back = torch.func.vjp(decoder, codes.values)[1]
    return codes.with_values(codes.values * pull_back(gradient.values)[0]).total()


def times_slopes(codes: SparseCodes, gradients: Tensor, vectors: Tensor) -> SparseCodes:
    """Each code times the slope along its concept's vector, from rows x channels of `gradients`."""
    slopes = torch.empty_like(codes.values)
    for block in blocks(len(slopes), gradients.shape[1], slopes.device):
        slopes[block] = (gradients[codes.rows[block]] * vectors[codes.concepts[block]]).sum(1)
    return codes.with_values(codes.values * slopes)


def directional_derivatives(encoder: Encoder, trace: Trace, gradient: Gradient) -> Tensor:
    """samples x concepts: the derivative when a concept grows at every position at once."""
    layer_gradient = trace.gradient(gradient)
    if encoder.coder.directions is not None:
        return layer_gradient.total() @ encoder.coder.directions.T
    assert encoder.coder.decoder is not None
    codes = encoder.codes(trace)
    with torch.enable_grad():
        tracked = codes.values.detach().requires_grad_()
        (slopes,) = torch.autograd.grad(encoder.coder.decoder(tracked), tracked, layer_gradient.values)
    return codes.with_values(slopes).total()
