"""Linear probes for labelled concepts."""

from itertools import compress
from typing import ClassVar

import torch
from pydantic import PositiveFloat
from torch import Tensor

from conceptgauge.concepts.fit_activations import layer_means
from conceptgauge.core import Concepts, Context, Encoder, InputError, Layer, LinearCoder, Outline, Steps, exact
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.errors import listing
from conceptgauge.protocol.fitting import Loss, fit_logistic
from conceptgauge.utilities.tensors import on_device

_BIAS_PENALTY = 1e-4  # all but free, yet finite for a concept that never varies
_LOSSES: dict[str, Loss] = {"binary": "logistic", "categorical": "multinomial", "continuous": "squared"}


class Probe(Concepts):
    """A linear probe for each labelled concept of fit_data, on the layer's standardised mean over positions.

    Binary concepts get logistic regression, categorical ones multinomial, and continuous ones ridge regression.

    Examples:
        >>> concepts = cg.Probe("layer4", regularization=10)
    """

    kind: ClassVar[str] = "probe"

    regularization: PositiveFloat = 1.0
    """The weight of half the squared norm against the summed loss: 1 / C in scikit-learn's terms."""

    def prepare_concepts(self, context: Context, layer: Layer) -> Outline:
        data = context.require.fit_data("A probe")
        if not data.has("concepts"):
            raise InputError("a probe needs concept labels in fit_data, which has none.")
        labels = data.concepts
        is_unlabelled = exact(labels.values).isnan().all(0)
        if is_unlabelled.any():
            raise InputError(f"fit_data has no label at all for {listing(compress(labels.names, is_unlabelled))}.")
        return Outline(count=len(labels.score_names), names=labels.score_names)

    def fit_concepts(self, context: Context, layer: Layer) -> Steps[Encoder]:
        data = context.require.fit_data("A probe")
        means = yield from layer_means(data, layer)
        rows = context.random.resampled(len(data))
        weights, bias = fit_probes(means[rows], data.concepts.select(rows), self.regularization)
        coder = LinearCoder(weights.T.cpu().contiguous(), bias.cpu())
        probed = data.concepts.score_names
        return Encoder(layer=layer, coder=coder, count=len(bias), scale="logit", fitted_on_fit_data=True, probed=probed)


def fit_probes(activations: Tensor, labels: ConceptLabels, regularization: float) -> tuple[Tensor, Tensor]:
    """Weights (channels x scores) and bias, from exact `activations` of samples x channels."""
    deviation, mean = torch.std_mean(activations, dim=0, correction=0)
    deviation = deviation.where(deviation > 1e-6 * mean.abs(), torch.inf)  # a constant channel gets no weight
    # Along the principal axes the solver needs far fewer steps; the optimum is the same.
    standardised = (activations - mean) / deviation
    if len(standardised) < len(mean):
        axes = torch.linalg.svd(standardised, full_matrices=False).Vh
    else:  # far faster
        axes = torch.linalg.eigh(standardised.T @ standardised).eigenvectors.T
    inputs = standardised @ axes.T

    targets = exact(labels.targets(), activations.device)
    is_continuous = on_device(labels.score_types == "continuous", targets.device)
    centre = targets.nanmean(0).nan_to_num() * is_continuous
    spread = (targets - centre).square().nanmean(0).sqrt()
    spread = spread.where(is_continuous & (spread > 0), 1)
    targets = (targets - centre) / spread

    weights = inputs.new_zeros(len(axes), len(centre))
    bias = torch.zeros_like(centre)
    for (loss, _), columns in _fitted_together(labels).items():
        weights[:, columns], bias[columns] = fit_logistic(
            inputs, targets[:, columns], regularization=regularization, bias_penalty=_BIAS_PENALTY, loss=loss
        )
    weights = axes.T @ weights * spread / deviation[:, None]
    return weights, bias * spread + centre - mean @ weights


def _fitted_together(labels: ConceptLabels) -> dict[tuple[Loss, str], list[int]]:
    """The scores' columns by their loss, and apart for each categorical concept."""
    columns: dict[tuple[Loss, str], list[int]] = {}
    owners = [concept for concept in labels.concepts for _ in concept.score_names]
    for column, concept in enumerate(owners):
        softmax = concept.name if concept.type == "categorical" else ""
        columns.setdefault((_LOSSES[concept.type], softmax), []).append(column)
    return columns
