"""`Concepts`: a named way to turn one layer's output into concept scores."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from conceptgauge.concepts.coders import Coder, External
from conceptgauge.concepts.encoder import Encoder, score_dtype
from conceptgauge.concepts.sources import model_attribute, to_tensor
from conceptgauge.engine.passes import Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.scheduler import at_once
from conceptgauge.errors import InputError, count_of
from conceptgauge.models.layout import Features
from conceptgauge.models.network import TRIAL_SAMPLES
from conceptgauge.models.sites import AxisOrder, Site
from conceptgauge.models.trace import Needs
from conceptgauge.options import Options, load_object


class Concepts(Options):
    """The base of all concept kinds.

    A kind of your own subclasses it, declares its parameters as fields, and defines
    `encode(self, activations)` from rows x channels to rows x concepts, and `decode` if it has a way back.
    """

    kind: ClassVar[str] = "custom"

    layer: str = Field(kw_only=False)
    """The layer's name, as `conceptgauge layers` lists it. An empty name is the model's own output."""
    call: NonNegativeInt | None = None
    """For a layer that is called several times in one pass: which call, from 0."""
    output: int | str | None = None
    """For a layer that returns a tuple or dict: which item. Default: the first."""
    layout: AxisOrder | None = None
    """Where the channels are. Default: found from a trial batch, and an error if that is ambiguous."""
    grid: tuple[PositiveInt, PositiveInt] | None = None
    """For tokens: the rows and columns of patches, which are the last tokens. Default: derived."""
    names: Sequence[str] | None = None
    """A name for each concept. Default: their own names, or numbers from 0."""
    predictor: Any = None
    """The explanation's own way from pooled scores to logits: a layer's name, a function, or classes x concepts."""

    @property
    def _site(self) -> Site:
        return Site(self.layer, self.call, self.output, self.layout, self.grid)

    def _fit(self, run: Run) -> Steps[Encoder]:
        """Kinds that learn from data override this, and `_count`."""
        return at_once(self._ready(run))

    def _build(self, run: Run) -> Encoder:
        """Kinds that are given in full override this."""
        if not hasattr(self, "encode"):
            raise InputError(f"{type(self).__name__} needs an encode(self, activations) method.")
        return self._wrap(run, self)

    def _count(self, run: Run) -> int:
        """How many concepts there will be. It also refuses, before any pass, what cannot be fitted."""
        return self._ready(run).count

    def _ready(self, run: Run) -> Encoder:
        return run.remembered(("built", id(self)), lambda: self._build(run))

    def _wrap(self, run: Run, source: Any) -> Encoder:
        coder, channels = External(source), run.network.layout(self._site).channels
        try:
            scores = coder.encode(trial_features(run, self._site).values)
            decoded = coder.decoder(scores).shape[-1] if coder.decoder else channels
        except (RuntimeError, ValueError, TypeError) as error:
            raise InputError(f"Coding the {channels} channels of {self._site} failed: {error}") from error
        if decoded != channels:
            raise InputError(f"decode gives {decoded} channels, but {self._site} has {channels}.")
        return self._encoder(coder, scores.shape[-1])

    def _encoder(self, coder: Coder, count: int, **details: Any) -> Encoder:
        return Encoder(site=self._site, coder=coder, count=count, **details)


class ConceptSet:
    """A concept kind under its name in one run."""

    def __init__(self, name: str, concepts: Concepts, run: Run) -> None:
        self.name, self.concepts, self.site = name, concepts, concepts._site
        try:
            self.layout = run.network.layout(self.site)
            self.count = concepts._count(run)
            self._check_names()
            self._predictor = _predictor(concepts.predictor, run, self.count, score_dtype(self.layout.dtype))
        except InputError as error:
            raise InputError(f"Concept set {name!r}: {error}") from error

    def __str__(self) -> str:
        return f"the concept set {self.name!r}"

    def known(self, run: Run) -> Encoder | None:
        """The encoder, if it needs no fitting."""
        return self._finished(self.concepts._ready(run), run) if type(self.concepts)._fit is Concepts._fit else None

    def outline(self, run: Run) -> Encoder | None:
        """An encoder with the right count and names, if those are known before fitting."""
        if self.concepts.kind != "discovered":
            return self.known(run)
        return self._finished(self.concepts._encoder(External(None), self.count), run)

    def has_decoder(self, run: Run) -> bool:
        """Whether the concepts have, or once fitted will have, their own way back to the layer."""
        if (encoder := self.known(run)) is not None:
            return encoder.coder.decoder is not None
        return getattr(self.concepts, "method", "random") != "random"

    def fitted(self, run: Run) -> Steps[Encoder]:
        """The encoder. It is fitted once, whoever asks."""

        def fit() -> Steps[Encoder]:
            return self._finished((yield from self.concepts._fit(run)), run)

        return run.once(("concepts", self.name), fit)

    def require_maps(self, user: str) -> tuple[int, int]:
        if self.layout.grid is None:
            raise InputError(
                f"{user} needs maps, but {self.site} of {self} has no grid of positions. Choose a layer that has, "
                "set `grid` for its tokens, or list the sets that this metric is for in its `concepts`."
            )
        return self.layout.grid

    def _finished(self, encoder: Encoder, run: Run) -> Encoder:
        return replace(
            encoder,
            coder=encoder.coder.to(run.network.device, score_dtype(self.layout.dtype)),
            given_names=tuple(self.concepts.names) if self.concepts.names else encoder.given_names,
            predictor=self._predictor,
        )

    def _check_names(self) -> None:
        names = self.concepts.names
        if names is not None and len(names) != self.count:
            raise InputError(f"there are {count_of(self.count, 'concept')} but {count_of(len(names), 'name')}.")
        if repeated := [name for name, times in Counter(names or ()).items() if times > 1]:
            raise InputError(f"the name {repeated[0]!r} is used twice.")


def trial_features(run: Run, site: Site) -> Features:
    network = run.network
    return network.trace(network.feeder.prepare(network.sample(TRIAL_SAMPLES)), Needs((site,))).features(site)


def _predictor(given: Any, run: Run, count: int, dtype: torch.dtype) -> Callable[[Tensor], Tensor] | None:
    if given is None:
        return None
    if isinstance(given, str):
        given = load_object(given) if ".py:" in given else model_attribute(run.network.module, given)
    weights = None if callable(given) else to_tensor(given, "predictor").to(run.network.device, dtype)

    def predict(scores: Tensor) -> Tensor:
        if weights is not None:
            return scores @ weights.T
        like = next(given.parameters(), scores) if isinstance(given, nn.Module) else scores
        return torch.as_tensor(given(scores.to(like))).to(scores)

    try:
        shape = tuple(predict(torch.ones(2, count, device=run.network.device, dtype=dtype)).shape)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"the predictor failed on the scores of {count_of(count, 'concept')}: {error}") from error
    if shape != (2, run.network.classes):
        raise InputError(
            f"the predictor gives shape {shape} for 2 samples, but the model has {run.network.classes} classes."
        )
    return predict
