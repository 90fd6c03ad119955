"""`Concepts`: a way to turn one layer's output into concept scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import Field, NonNegativeInt

from conceptgauge.engine.context import Context
from conceptgauge.engine.passes import Steps
from conceptgauge.errors import InputError
from conceptgauge.models.layout import Layer
from conceptgauge.models.sites import AxisOrder
from conceptgauge.models.tokens import TrainingTexts
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.utilities.options import Count, Options


@dataclass(frozen=True, kw_only=True)
class Outline:
    """What is known of concepts before they are fitted, so that metrics can refuse them early.

    Args:
        count: How many concepts there will be.
        names: Their names, if each stands for something that is known beforehand. Otherwise their order is taken
            to be arbitrary, and two fits are matched up before they are compared.
        has_decoder: Whether the coder will have its own way back to the layer.
        has_examples: Whether the encoder will have `Examples`.

    Examples:
        >>> outline = cg.core.Outline(count=2, names=["striped", "dotted"])
    """

    count: int
    names: Sequence[str] | None = None
    has_decoder: bool = False
    has_examples: bool = False


class Concepts(Options):
    """The base of all concept kinds. A kind declares its parameters as fields.

    In the short form, it defines `encode(self, activations)` from rows x channels to rows x concepts, and `decode`
    if it has a way back. In the full form it defines `prepare_concepts`, and `fit_concepts` if it learns from data.

    Examples:
        >>> class FirstChannels(cg.Concepts):
        ...     count: int = 2
        ...     def encode(self, activations):
        ...         return activations[:, : self.count]
        >>> with cg.testing.toy_case(concepts=FirstChannels("early")).opened() as (context, encoder):
        ...     encoder.names
        ['0', '1']
    """

    kind: ClassVar[str] = "custom"

    layer: str = Field(kw_only=False)
    """The layer's name, as `conceptgauge layers` lists it. An empty name is the model's own output."""
    call: NonNegativeInt | None = None
    """For a layer that is called several times in one pass: which call, from 0."""
    output: int | str | None = None
    """For a layer that returns a tuple or dict: which item. Default: the first. `input` is the layer's input."""
    layout: AxisOrder | None = None
    """Where the channels are. Default: found from a trial batch, and an error if that is ambiguous."""
    grid: tuple[Count, Count] | None = None
    """For tokens: the rows and columns of patches, which are the last tokens. Default: derived."""
    names: Sequence[str] | None = None
    """A name for each concept. Default: their own names, or numbers from 0."""
    predictor: Any = None
    """The explanation's own way from pooled scores to logits: a layer's name, a function, or classes x concepts."""

    @property
    def training_texts(self) -> TrainingTexts:
        """What is known of the texts that the concepts were made on. A run reads its own texts alike."""
        return TrainingTexts()

    def find_layer(self, context: Context) -> Layer:
        """The layer that the concepts are at."""
        return context.layer(self.layer, call=self.call, output=self.output, layout=self.layout, grid=self.grid)

    def prepare_concepts(self, context: Context, layer: Layer) -> Encoder | Outline:
        """Before any pass: refuse what cannot work, and give the `Encoder`, or an `Outline` if it must be fitted."""
        if not hasattr(self, "encode"):
            raise InputError(f"{type(self).__name__} needs an encode(self, activations) or prepare_concepts method.")
        return Encoder.wrapping(self, context, layer)

    def fit_concepts(self, context: Context, layer: Layer) -> Steps[Encoder] | Encoder:
        """Yield passes, and return the `Encoder`. Fit on `context.random.resampled` indices, so that refits differ."""
        raise InputError(f"{type(self).__name__} gives an Outline, so it needs a fit_concepts method.")
