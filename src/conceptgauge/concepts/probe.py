"""Linear probes for labelled concepts."""

from typing import ClassVar

import numpy as np
import torch
from pydantic import PositiveFloat
from scipy import optimize, special

from conceptgauge.core import (
    Batch,
    Concepts,
    Context,
    Encoder,
    InputError,
    Layer,
    LinearCoder,
    Needs,
    Outline,
    Pass,
    Rows,
    Steps,
)
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.errors import listing
from conceptgauge.utilities.arrays import Array, defined_mean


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
        is_unlabelled = np.isnan(labels.values).all(0)
        if is_unlabelled.any():
            raise InputError(f"fit_data has no label at all for {listing(np.array(labels.names)[is_unlabelled])}.")
        return Outline(count=len(labels.score_names), names=labels.score_names)

    def fit_concepts(self, context: Context, layer: Layer) -> Steps[Encoder]:
        data = context.require.fit_data("A probe")

        def update(batch: Batch) -> dict[str, Rows]:
            return {"means": Rows(batch.features(layer).pooled("mean"))}

        state = yield Pass(data, update, Needs([layer]), keep=True)
        rows = context.random.resampled(len(data))
        weights, bias = fit_probes(state["means"][rows], data.concepts.select(rows), self.regularization)
        coder = LinearCoder(torch.as_tensor(weights.T.copy()), torch.as_tensor(bias))
        return Encoder(layer=layer, coder=coder, count=len(bias), scale="logit", fitted_on_fit_data=True)


def fit_probes(activations: Array, labels: ConceptLabels, regularization: float) -> tuple[Array, Array]:
    """Weights (channels x scores) and bias. All probes are one convex problem, so they share each matrix product."""
    mean = activations.mean(0, dtype=np.float64)
    deviation = activations.std(0, dtype=np.float64)
    deviation = np.where(deviation > 1e-6 * np.abs(mean), deviation, np.inf)  # a constant channel gets no weight
    standardised = (activations - mean) / deviation
    # In the eigenbasis, scaled by a typical curvature, L-BFGS needs far fewer steps; the optimum is the same.
    left, singular, basis = np.linalg.svd(standardised, full_matrices=False)
    curvature = np.sqrt(np.append(singular**2, len(activations)) * 0.02 + regularization)[:, None]
    design = np.column_stack([left * singular, np.ones(len(activations))]) / curvature.T
    # The bias is all but free: a trace of penalty keeps it finite for a concept that never varies.
    penalty = np.append(np.full(len(singular), regularization), 1e-4)[:, None] / curvature**2

    targets = labels.targets()
    is_continuous = labels.score_types == "continuous"
    centre = np.where(is_continuous, np.nan_to_num(defined_mean(targets, axis=0)), 0)
    spread = np.where(is_continuous, np.nan_to_num(np.sqrt(defined_mean((targets - centre) ** 2, axis=0))), 0)
    spread = np.where(spread > 0, spread, 1)
    known = ~np.isnan(targets)
    targets = np.nan_to_num((targets - centre) / spread)
    categories = _columns_of_categories(labels)

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        weights = flat.reshape(design.shape[1], -1)
        scores = design @ weights
        # Each loss is partition(scores) - targets * scores, and the partition's slope is the prediction.
        partition = np.where(is_continuous, scores**2 / 2, np.logaddexp(0, scores))
        predicted = np.where(is_continuous, scores, special.expit(scores))
        for columns in categories:
            total = special.logsumexp(scores[:, columns], axis=1, keepdims=True)
            partition[:, columns] = total / (columns.stop - columns.start)
            predicted[:, columns] = np.exp(scores[:, columns] - total)
        loss = ((partition - targets * scores) * known).sum() + (penalty * weights**2).sum() / 2
        return loss, (design.T @ ((predicted - targets) * known) + penalty * weights).ravel()

    start = np.zeros(design.shape[1] * targets.shape[1])
    optimum = optimize.minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 500, "ftol": 1e-10}
    )
    solution = optimum.x.reshape(design.shape[1], -1) / curvature * spread
    weights = basis.T @ solution[:-1] / deviation[:, None]
    return weights, solution[-1] + centre - mean @ weights


def _columns_of_categories(labels: ConceptLabels) -> list[slice]:
    """Where each categorical concept's scores are."""
    columns = []
    start = 0
    for concept in labels.concepts:
        end = start + len(concept.score_names)
        if concept.type == "categorical":
            columns.append(slice(start, end))
        start = end
    return columns
