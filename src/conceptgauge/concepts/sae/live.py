"""The live objects of SAELens, sparsify and overcomplete, which are known by their classes' modules."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from conceptgauge.concepts.coders import Basis
from conceptgauge.concepts.sae.layouts import ARCHITECTURES, Settings, sae_lens_settings, sparsify_settings
from conceptgauge.core import InputError, Layer

_SAE_LENS_CLASSES = ("StandardSAE", "TopKSAE", "AbsTopKSAE", "JumpReLUSAE", "GatedSAE")


@dataclass(frozen=True, eq=False)
class OvercompleteCoder(Basis):
    """Its encoder may be any network, so that is run as it is. It gives the codes after their pre-activations."""

    is_sparse: ClassVar[bool] = True

    source: Any

    def encode(self, activations: Tensor) -> Tensor:
        rows = activations.flatten(0, -2).to(next(self.source.parameters()))
        codes: Tensor = self.source.encode(rows)[1].to(activations).unflatten(0, activations.shape[:-1])
        return codes


def settings_of(source: Any) -> Settings | None:
    """For an object that is evaluated as its files would be.

    Its own methods would not do: sparsify's give indices and not codes, and SAELens's keep a position's scale from one
    call to the next, and expect the activations of TransformerLens.
    """
    library = _library_of(type(source))
    if library == "sparsify":
        return sparsify_settings({**vars(source.cfg), "d_in": source.d_in}, None, {})
    if library != "sae_lens":
        return None
    if type(source).__name__ in _SAE_LENS_CLASSES or "Transcoder" in type(source).__name__:
        return sae_lens_settings(source.cfg.to_dict())
    if _is_in_training_form(source):
        config = source.cfg.get_inference_sae_cfg_dict()
        if config["architecture"] in ARCHITECTURES:
            return sae_lens_settings(config)
    return None


def tensors_of(source: Any) -> dict[str, Tensor]:
    """Those that it would save for inference: a BatchTopK in training gives the threshold that it has learnt."""
    tensors: dict[str, Tensor] = source.state_dict()
    if _is_in_training_form(source):
        tensors = {name: tensor.clone() for name, tensor in tensors.items()}
        source.process_state_dict_for_saving_inference(tensors)
    return tensors


def overcomplete_coder(source: Any, layer: Layer) -> OvercompleteCoder | None:
    """None for any other object."""
    if _library_of(type(source)) != "overcomplete" or not hasattr(source, "dictionary"):
        return None
    vectors = source.get_dictionary().detach()
    if vectors.shape[1] != layer.channels:
        raise InputError(f"its width is {vectors.shape[1]}, but {layer} has {layer.channels} channels.")
    return OvercompleteCoder(vectors, source)


def _is_in_training_form(source: Any) -> bool:
    return type(source).__name__.endswith("TrainingSAE")


def _library_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]
