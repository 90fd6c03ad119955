"""What can be asked of one forward pass, and what comes back."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from torch import Tensor

from conceptgauge.errors import InputError
from conceptgauge.models.layout import Features, Layer
from conceptgauge.models.tasks import Quantity

T = TypeVar("T")
OUTPUTS, MASK = "outputs", "mask"


@dataclass(frozen=True)
class Gradient:
    """A request for the gradient of one target's output with respect to a layer.

    Args:
        layer: Where it is taken.
        target: A target's index; `predicted` for each sample's highest output; or `given` for each sample's own class.
        of: What is differentiated: the `logit`, `probability` or `log_probability`.

    Examples:
        >>> with cg.testing.toy_case().opened() as (context, encoder):
        ...     gradient = cg.core.Gradient(encoder.layer, "predicted")
        ...     trace = context.trial(cg.core.Needs(gradients=[gradient]))
        >>> trace.gradient(gradient).values.shape
        torch.Size([2, 64, 5])
    """

    layer: Layer
    target: int | Literal["given", "predicted"] = "predicted"
    of: Quantity = "logit"

    @property
    def key(self) -> str:
        """Names its tensor in a trace and in the cache."""
        return f"gradient|{self.target}|{self.of}|{self.layer.site.key}"


@dataclass(frozen=True)
class Needs:
    """What a pass takes from the model. `a | b` asks for both.

    Args:
        layers: The layers whose activations it reads. Without outputs or gradients, the model stops after the last.
        outputs: Whether it reads the model's outputs.
        gradients: The gradients that it reads. Each different target costs a backward pass.

    Examples:
        >>> with cg.testing.toy_case().opened() as (context, encoder):
        ...     needs = encoder.needs | cg.core.Needs(outputs=True)
    """

    layers: Sequence[Layer] = ()
    outputs: bool = False
    gradients: Sequence[Gradient] = ()

    def __or__(self, other: "Needs") -> "Needs":
        return Needs.union([self, other])

    @classmethod
    def union(cls, needs: Iterable["Needs"]) -> "Needs":
        """What any of them asks for."""
        layers: list[Layer] = []
        gradients: list[Gradient] = []
        outputs = False
        for part in needs:
            layers += part.layers
            gradients += part.gradients
            outputs |= part.outputs
        return cls(tuple(dict.fromkeys(layers)), outputs, tuple(dict.fromkeys(gradients)))

    @property
    def keys(self) -> set[str]:
        """The names of all the tensors that are needed."""
        keys = {layer.site.key for layer in self.layers} | {gradient.key for gradient in self.gradients}
        if self.outputs:
            keys.add(OUTPUTS)
        return keys

    def without(self, keys: Iterable[str]) -> "Needs":
        """What is still needed where the tensors of these keys are at hand."""
        known = set(keys)
        return Needs(
            [layer for layer in self.layers if layer.site.key not in known],
            self.outputs and OUTPUTS not in known,
            [gradient for gradient in self.gradients if gradient.key not in known],
        )


class Trace:
    """What one pass gave for one batch. Its tensors are shared between metrics: do not change them."""

    def __init__(self, tensors: dict[str, Tensor], derived: dict[Hashable, Any] | None = None) -> None:
        self.tensors = tensors
        self.derived = {} if derived is None else derived

    @property
    def outputs(self) -> Tensor:
        """samples x targets: logits, or for regression the outputs as they are."""
        return self._tensor(OUTPUTS, "the outputs")

    @property
    def mask(self) -> Tensor | None:
        """For texts: samples x tokens, False at padding."""
        return self.tensors.get(MASK)

    def features(self, layer: Layer) -> Features:
        """A layer's activations."""
        raw = self._tensor(layer.site.key, str(layer))
        return self.remembered(layer, lambda: layer.layout.features(raw, self.mask))

    def gradient(self, gradient: Gradient) -> Features:
        """A gradient, in the form of its layer's activations."""
        return gradient.layer.layout.features(self._tensor(gradient.key, "that gradient"), self.mask)

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """Something that follows from this batch, made once for all the metrics that ask under this key."""
        if key not in self.derived:
            self.derived[key] = make()
        value: T = self.derived[key]
        return value

    def _tensor(self, key: str, name: str) -> Tensor:
        if key not in self.tensors:
            raise InputError(f"A metric read {name} without listing it in its needs.")
        return self.tensors[key]
