"""The live objects of SAELens, sparsify and overcomplete, which are known by their classes' modules."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from conceptgauge.concepts.sae.layouts import Settings, sae_lens_settings, sparsify_settings
from conceptgauge.concepts.sae.tensors import sparse_coder
from conceptgauge.core import Coder, InputError, Layer, LinearDecoder

_SAE_LENS_CLASSES = ("StandardSAE", "TopKSAE", "JumpReLUSAE", "GatedSAE")


@dataclass(frozen=True, eq=False)
class OvercompleteCoder(Coder):
    """Its encoder may be any network, so that is run as it is. It gives the codes after their pre-activations."""

    source: Any
    vectors: Tensor

    @property
    def is_sparse(self) -> bool:
        return True

    def encode(self, activations: Tensor) -> Tensor:
        rows = activations.flatten(0, -2).to(next(self.source.parameters()))
        codes: Tensor = self.source.encode(rows)[1].to(activations).unflatten(0, activations.shape[:-1])
        return codes

    @property
    def decoder(self) -> LinearDecoder:
        return LinearDecoder(self.vectors)


def settings_of(source: Any) -> Settings | None:
    """For an object that is evaluated as its files would be.

    Its own methods would not do: sparsify's give indices and not codes, and SAELens's keep a position's scale from one
    call to the next, and expect the activations of TransformerLens.
    """
    library = _library_of(type(source))
    if library == "sparsify":
        return sparsify_settings({**vars(source.cfg), "d_in": source.d_in}, None)
    if library != "sae_lens":
        return None
    if type(source).__name__ in _SAE_LENS_CLASSES or "Transcoder" in type(source).__name__:
        return sae_lens_settings(source.cfg.to_dict())
    return None


def coder_of(source: Any, layer: Layer) -> Coder | None:
    """None for any other object."""
    if (settings := settings_of(source)) is not None:
        return sparse_coder(settings, source.state_dict(), layer, None)
    if _library_of(type(source)) != "overcomplete" or not hasattr(source, "dictionary"):
        return None
    vectors = source.get_dictionary().detach()
    if vectors.shape[1] != layer.channels:
        raise InputError(f"its width is {vectors.shape[1]}, but {layer} has {layer.channels} channels.")
    return OvercompleteCoder(source, vectors)


def _library_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]
