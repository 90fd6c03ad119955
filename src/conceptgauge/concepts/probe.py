"""Linear probes for labelled concepts."""

from typing import ClassVar

import numpy as np
import torch
from pydantic import PositiveFloat
from scipy import optimize, special

from conceptgauge.arrays import Array, defined_mean
from conceptgauge.concepts.base import Concepts
from conceptgauge.concepts.coders import Linear
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Rows
from conceptgauge.errors import InputError, listing
from conceptgauge.labels import ConceptLabels
from conceptgauge.models.trace import Needs


class Probe(Concepts):
    """A linear probe for each labelled concept of fit_data, on the layer's standardised mean over positions.

    Binary concepts get logistic regression, categorical ones multinomial, and continuous ones ridge regression.
    """

    kind: ClassVar[str] = "probe"

    regularization: PositiveFloat = 1.0
    """The weight of half the squared norm against the summed loss: 1 / C in scikit-learn's terms."""

    def _count(self, run: Run) -> int:
        data = run.require_fit_data("A probe")
        if not data.has("concepts"):
            raise InputError("a probe needs concept labels in fit_data, which has none.")
        labels = data.concepts
        if empty := [
            name for name, column in zip(labels.names, labels.values.T, strict=True) if np.isnan(column).all()
        ]:
            raise InputError(f"fit_data has no label at all for {listing(empty)}.")
        return len(labels.score_names)

    def _fit(self, run: Run) -> Steps[Encoder]:
        data, site = run.require_fit_data("A probe"), self._site
        state = yield Pass(
            data, lambda batch: {"means": Rows(batch.trace.features(site).pooled("mean"))}, Needs((site,)), keep=True
        )
        rows = run.resampled(len(data))
        weights, bias = fit_probes(state["means"][rows], data.concepts.select(rows), self.regularization)
        names = tuple(data.concepts.score_names)
        coder = Linear(torch.as_tensor(weights.T.copy()), torch.as_tensor(bias))
        return self._encoder(coder, len(names), given_names=names, scale="logit", fitted_on_fit_data=True)


def fit_probes(activations: Array, labels: ConceptLabels, regularization: float) -> tuple[Array, Array]:
    """Weights (channels x scores) and bias. All probes are one convex problem, so they share each matrix product."""
    mean, deviation = activations.mean(0, dtype=np.float64), activations.std(0, dtype=np.float64)
    deviation = np.where(deviation > 1e-6 * np.abs(mean), deviation, np.inf)  # a constant channel gets no weight
    standardised = (activations - mean) / deviation
    # In the eigenbasis, scaled by a typical curvature, L-BFGS needs far fewer steps; the optimum is the same.
    left, singular, basis = np.linalg.svd(standardised, full_matrices=False)
    curvature = np.sqrt(np.append(singular**2, len(activations)) * 0.02 + regularization)[:, None]
    design = np.column_stack([left * singular, np.ones(len(activations))]) / curvature.T
    # The bias is all but free: a trace of penalty keeps it finite for a concept that never varies.
    penalty = np.append(np.full(len(singular), regularization), 1e-4)[:, None] / curvature**2

    targets = labels.targets()
    kinds = np.array([concept.type for concept in labels.concepts for _ in concept.score_names])
    centre = np.where(kinds == "continuous", np.nan_to_num(defined_mean(targets, axis=0)), 0)
    spread = np.where(kinds == "continuous", np.nan_to_num(np.sqrt(defined_mean((targets - centre) ** 2, axis=0))), 0)
    spread = np.where(spread > 0, spread, 1)
    known, targets = ~np.isnan(targets), np.nan_to_num((targets - centre) / spread)
    ends = np.cumsum([len(concept.score_names) for concept in labels.concepts])
    categories = [
        slice(end - len(c.values), end) for c, end in zip(labels.concepts, ends, strict=True) if c.type == "categorical"
    ]

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        weights = flat.reshape(design.shape[1], -1)
        scores = design @ weights
        # Each loss is partition(scores) - targets * scores, and the partition's slope is the prediction.
        partition = np.where(kinds == "continuous", scores**2 / 2, np.logaddexp(0, scores))
        predicted = np.where(kinds == "continuous", scores, special.expit(scores))
        for columns in categories:
            total = special.logsumexp(scores[:, columns], axis=1, keepdims=True)
            partition[:, columns] = total / (columns.stop - columns.start)
            predicted[:, columns] = np.exp(scores[:, columns] - total)
        loss = ((partition - targets * scores) * known).sum() + (penalty * weights**2).sum() / 2
        return loss, (design.T @ ((predicted - targets) * known) + penalty * weights).ravel()

    start = np.zeros(design.shape[1] * targets.shape[1])
    found = optimize.minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 500, "ftol": 1e-10}
    )
    solution = found.x.reshape(design.shape[1], -1) / curvature * spread
    weights = basis.T @ solution[:-1] / deviation[:, None]
    return weights, solution[-1] + centre - mean @ weights
