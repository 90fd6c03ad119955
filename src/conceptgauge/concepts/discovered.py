"""Concepts found in a layer's activations."""

import warnings
from collections.abc import Sequence
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

import torch
from pydantic import Field, NonNegativeInt, field_validator
from torch import Tensor
from torch.nn.functional import normalize

from conceptgauge.concepts.coders import Gated, Nearest, NonNegative
from conceptgauge.concepts.fit_activations import MOST_POSITIONS, drawn_positions
from conceptgauge.concepts.nmf import nmf, semi_nmf
from conceptgauge.concepts.pca import principal_components
from conceptgauge.core import (
    Coder,
    Concepts,
    Context,
    Encoder,
    Features,
    InputError,
    Layer,
    LinearCoder,
    Outline,
    Steps,
)
from conceptgauge.protocol.training import DecoderTraining, gated_scores
from conceptgauge.utilities.arrays import Array, as_array
from conceptgauge.utilities.tensors import on_device

Method: TypeAlias = Literal["nmf", "pca", "kmeans", "completeness", "random"]
Count: TypeAlias = Annotated[int, Field(ge=1, le=65_536)]

_SWEPT = ("layer", "method", "count", "seed")
_DRAWS_OF_A_SEED = 2**20  # more than any metric's refits, so no two seeds share one
_CLOSENESS_WEIGHT = 0.1
_OVERLAP_WEIGHT = 0.1
_SEMI_NMF = "The layer has negative activations, so this is semi-NMF: the codes are at least 0, the vectors are not."


class Discovered(Concepts):
    """Concepts fitted to the activations at the positions of fit_data.

    Lists for `layer`, `method`, `count` or `seed` make a sweep, with a set for each combination: `found/pca/10`.

    Examples:
        >>> concepts = cg.Discovered("layer4", method="nmf", count=8)
        >>> sweep = cg.Discovered("layer4", method=["nmf", "pca"], count=[5, 10, 20])
    """

    kind: ClassVar[str] = "discovered"

    layer: str | Sequence[str] = Field(kw_only=False)  # type: ignore[assignment]
    """The layer's name, or a list of them."""
    method: Method | Sequence[Method] = "nmf"
    """`nmf` is semi-NMF on a layer with negative activations, as a transformer's are. `completeness` trains concepts
    and a decoder for accuracy, as Yeh et al. do. `random` directions are a control."""
    count: Count | Sequence[Count] = 10
    """How many concepts."""
    seed: NonNegativeInt | Sequence[NonNegativeInt] = 0
    """0 fits on fit_data as it is. Any other starts elsewhere, on a resample of it, and shows how much a fit varies."""
    positions: Annotated[int, Field(ge=1, le=10_000_000)] = MOST_POSITIONS
    """At most this many positions, spread evenly over the samples, are drawn to fit on."""
    steps: Annotated[int, Field(ge=1, le=1_000_000)] = 500
    """For `completeness`: training steps."""
    threshold: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """For `completeness`: a concept counts at a position only if its cosine there is above this."""

    @field_validator(*_SWEPT)
    @classmethod
    def _distinct(cls, given: Any) -> Any:
        if not isinstance(given, str | int) and not 0 < len(set(given)) == len(given):
            raise ValueError(f"a list needs at least one value, and each only once; got {list(given)}.")
        return given

    def combinations(self, name: str) -> dict[str, Self]:
        """A set without lists for each combination of the listed values, which follow `name` in its own."""
        lists = {key: values for key in _SWEPT if not isinstance(values := getattr(self, key), str | int)}
        return {
            "/".join([name, *map(str, values)]): self.model_copy(update=dict(zip(lists, values, strict=True)))
            for values in product(*lists.values())
        }

    @property
    def _count(self) -> int:
        assert isinstance(self.count, int)
        return self.count

    def find_layer(self, context: Context) -> Layer:
        if "" not in self.combinations(""):
            raise InputError("lists make a sweep of several sets, and only one set can be used here.")
        return super().find_layer(context)

    def prepare_concepts(self, context: Context, layer: Layer) -> Outline:
        if self.method == "random":
            return Outline(count=self._count)
        user = f"method={self.method!r}"
        data = context.require.fit_data(user)
        if self.method in ("nmf", "pca") and self._count > layer.channels:
            raise InputError(
                f"{self.method} finds at most {layer.channels} concepts, the channels of {layer}; "
                f"count is {self._count}."
            )
        if self.method == "completeness":
            context.require.model(user)
            context.require.labels(user, data)
            context.model.head(layer)
        return Outline(count=self._count, has_decoder=True)

    def fit_concepts(self, context: Context, layer: Layer) -> Steps[Encoder]:
        assert isinstance(self.seed, int)
        context = context.redrawn(context.random.draw + self.seed * _DRAWS_OF_A_SEED)
        if self.method == "random":
            return Encoder(layer=layer, coder=self._random_directions(context, layer), count=self._count)
        fit = self._most_complete if self.method == "completeness" else self._decomposed
        coder, notes = yield from fit(context, layer)
        return Encoder(layer=layer, coder=coder, count=self._count, fitted_on_fit_data=True, warnings=notes)

    def _random_directions(self, context: Context, layer: Layer) -> LinearCoder:
        return LinearCoder.random(self._count, layer.channels, context.random("directions"))

    def _decomposed(self, context: Context, layer: Layer) -> Steps[tuple[Coder, list[str]]]:
        """By `pca`, `kmeans` or `nmf`, with any warnings."""
        activations, _ = yield from drawn_positions(context, layer, self.positions)
        if len(activations) < max(self._count, 2) or torch.equal(activations.amin(0), activations.amax(0)):
            raise InputError(
                f"Cannot find {self._count} concepts at {layer}: fit_data has too few different activations."
            )
        seed = int(context.random("start").integers(2**31))
        if self.method == "pca":
            return principal_components(activations, self._count, seed), []
        is_semi = self.method == "nmf" and bool(activations.min() < 0)
        notes = [_SEMI_NMF] if is_semi else []
        if self.method == "kmeans":
            coder, is_settled = _kmeans(as_array(activations), self._count, seed)
        else:
            vectors, is_settled = (semi_nmf if is_semi else nmf)(activations, self._count, seed)
            coder = NonNegative(normalize(vectors))
        if not is_settled:
            notes.append(f"{self.method} did not settle; the layer may hold fewer than {self._count} concepts.")
        return coder, notes

    def _most_complete(self, context: Context, layer: Layer) -> Steps[tuple[Coder, list[str]]]:
        training = yield from DecoderTraining.gather(context, layer)
        # Concepts start at activations of the data: a random direction's gate might never open.
        random = context.random("start")
        samples = random.choice(sorted(training.spool.keys()), self._count)
        starts = torch.stack([rows[random.choice(len(rows))] for rows in map(training.spool.get, samples.tolist())])
        nudges = on_device(self._random_directions(context, layer).vectors, layer.device)
        vectors = (normalize(starts) + 0.1 * nudges).to(layer.dtype).requires_grad_()

        def encode(features: Features) -> tuple[Tensor, Tensor]:
            units = normalize(vectors)
            cosines = normalize(features.valid()) @ units.T
            neighbours = min(max(len(features.values) // 4, 1), len(cosines))
            closeness = cosines.topk(neighbours, dim=0).values.mean()
            overlap = ((units @ units.T).sum() - self._count) / max(self._count * (self._count - 1), 1)
            penalty = _OVERLAP_WEIGHT * overlap - _CLOSENESS_WEIGHT * closeness
            return gated_scores(features.values, vectors, self.threshold), penalty

        decoder = training.train(encode, count=self._count, steps=self.steps, also=[vectors])
        return Gated(normalize(vectors.detach()), self.threshold, decoder.hidden, decoder.output), []


def _kmeans(activations: Array, count: int, seed: int) -> tuple[Coder, bool]:
    """The centres, and whether they settled."""
    from sklearn import cluster, exceptions  # slow to import

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", exceptions.ConvergenceWarning)
        model = cluster.KMeans(count, n_init=3, random_state=seed).fit(activations)
    is_settled = not any(warning.category is exceptions.ConvergenceWarning for warning in caught)
    spread = max(float(model.inertia_) / len(activations), 1e-12)
    return Nearest(torch.tensor(model.cluster_centers_), spread), is_settled
