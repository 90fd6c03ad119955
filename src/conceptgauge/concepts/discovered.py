"""Concepts found in a layer's activations."""

import warnings
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from conceptgauge.arrays import Array
from conceptgauge.concepts.base import Concepts, trial_features
from conceptgauge.concepts.coders import Coder, Gated, Linear, Nearest, NonNegative, Principal, gated_scores
from conceptgauge.concepts.encoder import Encoder, score_dtype
from conceptgauge.concepts.trained_decoder import TrainingSet
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Spooled
from conceptgauge.errors import InputError
from conceptgauge.models.layout import Features
from conceptgauge.models.trace import Needs

_CLOSENESS_WEIGHT = _OVERLAP_WEIGHT = 0.1


def random_directions(run: Run, count: int, channels: int, *labels: object) -> Linear:
    return Linear(normalize(torch.as_tensor(run.random("directions", *labels).normal(size=(count, channels)))))


class Discovered(Concepts):
    """Concepts fitted to the activations at the positions of fit_data."""

    kind: ClassVar[str] = "discovered"

    method: Literal["nmf", "pca", "kmeans", "completeness", "random"] = "nmf"
    """`completeness` trains concepts and a decoder for accuracy, as Yeh et al. do. `random` directions are a
    control."""
    count: PositiveInt = 10
    """How many concepts."""
    positions: PositiveInt = 20_000
    """At most this many positions, spread evenly over the samples, are drawn to fit on."""
    steps: PositiveInt = 500
    """For `completeness`: training steps."""
    threshold: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """For `completeness`: a concept counts at a position only if its cosine there is above this."""

    def _count(self, run: Run) -> int:
        channels = run.network.layout(self._site).channels
        if self.method != "random":
            data = run.require_fit_data(f"method={self.method!r}")
        if self.method in ("nmf", "pca") and self.count > channels:
            raise InputError(
                f"{self.method} finds at most {channels} concepts, the channels of {self._site}; count is {self.count}."
            )
        if self.method == "nmf":
            self._check_non_negative(trial_features(run, self._site))
        if self.method == "completeness":
            run.require_labels("method='completeness'", data)
            run.head(self._site)
        return self.count

    def _fit(self, run: Run) -> Steps[Encoder]:
        if self.method == "random":
            return self._encoder(
                random_directions(run, self.count, run.network.layout(self._site).channels), self.count
            )
        if self.method == "completeness":
            coder, notes = self._most_complete(run, (yield from TrainingSet.gather(run, self._site))), list[str]()
        else:
            rows = yield from self._draw_positions(run)
            coder, notes = self._factorise(rows, int(run.random("start").integers(2**31)))
        return self._encoder(coder, self.count, fitted_on_fit_data=True, warnings=tuple(notes))

    def _draw_positions(self, run: Run) -> Steps[Array]:
        data, site = run.require_fit_data("Discovery"), self._site
        chosen = run.resampled(len(data))
        chosen = chosen[np.sort(run.random("samples").permutation(len(data))[: self.positions])]
        each = self.positions // len(chosen)

        def update(batch: Batch) -> dict[str, Spooled]:
            features = batch.trace.features(site)
            if self.method == "nmf":
                self._check_non_negative(features)
            real = np.ones(features.values.shape[:2], bool) if features.mask is None else features.mask.cpu().numpy()
            drawn = np.zeros_like(real)
            for row, sample in enumerate(batch.samples.tolist()):
                drawn[row, run.random("positions", sample).permutation(np.flatnonzero(real[row]))[:each]] = True
            return {"rows": Spooled(Features(features.values, torch.as_tensor(drawn)), np.isin(batch.samples, chosen))}

        state = yield Pass(data, update, Needs((site,)), keep=True)
        rows = np.concatenate([state["rows"].get(sample) for sample in chosen.tolist()])
        if len(rows) < max(self.count, 2) or not np.ptp(rows, axis=0).any():
            raise InputError(
                f"Cannot find {self.count} concepts at {site}: fit_data has too few different activations."
            )
        return rows

    def _factorise(self, rows: Array, seed: int) -> tuple[Coder, list[str]]:
        from sklearn import cluster, decomposition, exceptions  # slow to import

        model: Any = {
            "nmf": decomposition.NMF(self.count, init="nndsvda", max_iter=400, tol=1e-3, random_state=seed),
            "pca": decomposition.PCA(self.count, random_state=seed),
            "kmeans": cluster.KMeans(self.count, n_init=3, random_state=seed),
        }[self.method]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", exceptions.ConvergenceWarning)
            model.fit(rows)
        unsettled = any(warning.category is exceptions.ConvergenceWarning for warning in caught)
        notes = [f"{self.method} did not settle; the layer may hold fewer than {self.count} concepts."] * unsettled
        if self.method == "kmeans":
            return Nearest(torch.tensor(model.cluster_centers_), max(float(model.inertia_) / len(rows), 1e-12)), notes
        vectors = normalize(torch.tensor(np.ascontiguousarray(model.components_)))
        return NonNegative(vectors) if self.method == "nmf" else Principal(vectors, torch.tensor(model.mean_)), notes

    def _most_complete(self, run: Run, training: TrainingSet) -> Coder:
        layout = run.network.layout(self._site)
        # Concepts start at activations of the data: a random direction's gate might never open.
        random = run.random("start")
        starts = [
            random.choice(training.spool.get(int(sample)))
            for sample in random.choice(sorted(training.spool.keys()), self.count)
        ]
        vectors = (
            normalize(torch.as_tensor(np.stack(starts)))
            + 0.1 * random_directions(run, self.count, layout.channels).vectors
        )
        vectors = vectors.to(run.network.device, score_dtype(layout.dtype)).requires_grad_()

        def score(features: Features) -> tuple[Tensor, Tensor]:
            units = normalize(vectors)
            cosines = normalize(features.valid()) @ units.T
            closeness = cosines.topk(min(max(len(features.values) // 4, 1), len(cosines)), dim=0).values.mean()
            overlap = ((units @ units.T).sum() - self.count) / max(self.count * (self.count - 1), 1)
            penalty = _OVERLAP_WEIGHT * overlap - _CLOSENESS_WEIGHT * closeness
            return gated_scores(features.values, vectors, self.threshold), penalty

        decoder = training.train(score, self.count, self.steps, also=[vectors])
        return Gated(normalize(vectors.detach()), self.threshold, decoder.hidden, decoder.output)

    def _check_non_negative(self, features: Features) -> None:
        if (lowest := float(features.valid().min())) < 0:
            raise InputError(
                f"NMF needs activations of at least 0, but {self._site} reaches {lowest:.3g}. "
                "Choose a layer after a ReLU, or method='pca' or 'kmeans'."
            )
