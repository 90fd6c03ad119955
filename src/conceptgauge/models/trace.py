"""What can be asked of one forward pass, and what comes back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from conceptgauge.errors import InputError
from conceptgauge.models.layout import Features, Layout
from conceptgauge.models.sites import Site

OUTPUTS, MASK = "outputs", "mask"


@dataclass(frozen=True)
class Gradient:
    """The gradient at a site of one class's output: a fixed class, each sample's given class, or its predicted one."""

    site: Site
    target: int | Literal["given", "predicted"]
    of: Literal["logit", "log_probability"] = "logit"

    @property
    def key(self) -> str:
        return f"gradient|{self.target}|{self.of}|{self.site.key}"


@dataclass(frozen=True)
class Needs:
    """Layer outputs, class outputs and gradients to take from a pass."""

    sites: tuple[Site, ...] = ()
    outputs: bool = False
    gradients: tuple[Gradient, ...] = ()

    @classmethod
    def union(cls, needs: Iterable["Needs"]) -> "Needs":
        parts = list(needs)
        gradients = tuple(dict.fromkeys(gradient for part in parts for gradient in part.gradients))
        sites = tuple(dict.fromkeys(site for part in parts for site in part.sites))
        return cls(sites, any(part.outputs for part in parts), gradients)

    @property
    def keys(self) -> set[str]:
        parts: tuple[Site | Gradient, ...] = (*self.sites, *self.gradients)
        return {part.key for part in parts} | ({OUTPUTS} if self.outputs else set())

    def without(self, keys: Iterable[str]) -> "Needs":
        known = set(keys)
        return Needs(
            tuple(site for site in self.sites if site.key not in known),
            self.outputs and OUTPUTS not in known,
            tuple(gradient for gradient in self.gradients if gradient.key not in known),
        )


@dataclass(frozen=True, eq=False)
class Trace:
    """The tensors of one pass over one batch, by key."""

    tensors: dict[str, Tensor]
    layout: Callable[[Site], Layout]

    @property
    def outputs(self) -> Tensor:
        """samples x classes, as logits."""
        return self._get(OUTPUTS, "the outputs")

    def features(self, site: Site) -> Features:
        return self.layout(site).features(self._get(site.key, str(site)), self.tensors.get(MASK))

    def gradient(self, gradient: Gradient) -> Features:
        return self.layout(gradient.site).features(self._get(gradient.key, "that gradient"), self.tensors.get(MASK))

    def _get(self, key: str, name: str) -> Tensor:
        if key not in self.tensors:
            raise InputError(f"A metric read {name} without listing it in its needs.")
        return self.tensors[key]
