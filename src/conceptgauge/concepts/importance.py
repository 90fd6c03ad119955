"""How a class's logit depends on each concept of one input."""

from typing import Literal

import torch
from torch import Tensor

from conceptgauge.concepts.coders import Linear, LinearDecoder
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.errors import InputError
from conceptgauge.models.layout import Features
from conceptgauge.models.trace import Gradient, Needs, Trace


def importance_needs(encoder: Encoder, target: Literal["given", "predicted"] = "predicted") -> Needs:
    gradients = () if encoder.predictor else (Gradient(encoder.site, target),)
    return Needs((encoder.site,), outputs=True, gradients=gradients)


def require_importance(encoder: Encoder) -> None:
    if not (encoder.predictor or encoder.coder.decoder or isinstance(encoder.coder, Linear)):
        raise InputError(
            f"The concepts at {encoder.site} have no way back to the layer, so their importance needs a `predictor`: "
            "the layer, function or weights that turn their scores into logits."
        )


def importance(encoder: Encoder, trace: Trace, classes: Tensor | None = None) -> Tensor:
    """samples x concepts: each score times the derivative of a class's logit with respect to it.

    The class is each sample's predicted one, or `classes` if the trace was made with the target `given`.
    The derivative is the explanation's own predictor's if it has one, else the model's, summed over positions.
    """
    require_importance(encoder)
    if encoder.predictor:
        scores = encoder.scores(trace)
        chosen = trace.outputs.argmax(1) if classes is None else classes
        logits, pull_back = torch.func.vjp(encoder.predictor, scores)[:2]
        slopes: Tensor = pull_back(torch.nn.functional.one_hot(chosen, logits.shape[1]).to(logits))[0]
        return scores * slopes
    features = trace.features(encoder.site)
    gradient = trace.gradient(Gradient(encoder.site, "predicted" if classes is None else "given"))
    scores = encoder.coder.encode(features.values)
    decoder = encoder.coder.decoder
    if decoder is None:  # plain directions: the dual basis changes one score and no other
        assert encoder.coder.directions is not None
        decoder = LinearDecoder(torch.linalg.pinv(encoder.coder.directions).T)
    return features.with_values(scores * torch.func.vjp(decoder, scores)[1](gradient.values)[0]).total()


def directional_derivatives(encoder: Encoder, features: Features, gradient: Features) -> Tensor:
    """samples x concepts: the derivative when a concept grows at every position at once."""
    if encoder.coder.directions is not None:
        return gradient.total() @ encoder.coder.directions.T
    assert encoder.coder.decoder is not None
    with torch.enable_grad():
        scores = encoder.coder.encode(features.values).detach().requires_grad_()
        (slopes,) = torch.autograd.grad(encoder.coder.decoder(scores), scores, gradient.values)
    return features.with_values(slopes).total()
