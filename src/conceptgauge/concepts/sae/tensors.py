"""From a dictionary's settings and tensors to its coder."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from conceptgauge.concepts.sae.coder import SparseCoder, Transcoder
from conceptgauge.concepts.sae.layouts import UNKNOWN_CONSTANT, Settings
from conceptgauge.core import InputError, Layer
from conceptgauge.errors import listing

_OTHER_NAMES = {"encoder.weight": "W_enc", "encoder.bias": "b_enc", "w_enc": "W_enc", "w_dec": "W_dec"}
_LATENT_VECTORS = {"jumprelu": ("b_enc", "threshold"), "gated": ("b_gate", "r_mag", "b_mag")}
_OLD_SCALING_FACTORS = ("scaling_factor", "finetuning_scaling_factor")


def sparse_coder(
    settings: Settings, stored: Mapping[str, Any], layer: Layer, written: Layer, scale: float | str | None
) -> SparseCoder:
    """A coder from `layer` to `written`, which is another layer only for a transcoder.

    `scale` is the constant that the activations are multiplied by, or the name of a scaling for each position.
    """
    tensors = _named_tensors(stored, layer.dtype)
    _check_shapes(settings, tensors, layer, written)
    if settings.is_transcoder and (scale is not None or settings.normalization == UNKNOWN_CONSTANT):
        raise InputError(f"it is a transcoder, for which neither `scale` nor {UNKNOWN_CONSTANT!r} is supported.")
    if settings.has_skip and settings.center:
        tensors["W_skip"] = tensors["W_skip"] - tensors["W_skip"].mean(1, keepdim=True)
    tensors.setdefault("b_enc", tensors.pop("b_gate", tensors["b_dec"]))
    if settings.rescales_by_decoder_norm:
        norms = tensors["W_dec"].norm(dim=1)
        tensors["W_enc"] = tensors["W_enc"] * norms
        tensors["b_enc"] = tensors["b_enc"] * norms
        tensors["W_dec"] = torch.nn.functional.normalize(tensors["W_dec"], eps=1e-30)

    normalization: Any = settings.normalization
    if normalization == UNKNOWN_CONSTANT:
        if scale is None:
            raise InputError(
                f"its normalize_activations is {UNKNOWN_CONSTANT!r}, which multiplies by a constant that is not saved "
                "with it. Give that as `scale`: the root of the width over the mean norm of the training activations."
            )
        normalization = "none"
    if scale is not None and normalization not in ("none", scale):
        raise InputError(f"it normalises each position by {normalization!r}, so leave `scale` out.")
    if isinstance(scale, str):
        normalization = scale
    elif scale is not None:
        tensors["W_enc"] = tensors["W_enc"] * scale
        tensors["W_dec"] = tensors["W_dec"] / scale
        tensors["b_dec"] = tensors["b_dec"] / scale
    return (Transcoder if settings.is_transcoder else SparseCoder)(
        architecture=settings.architecture,
        subtracts_b_dec=settings.subtracts_b_dec,
        k=settings.k,
        center=bool(settings.center),
        normalization=normalization,
        **tensors,
    )


def _named_tensors(stored: Mapping[str, Any], dtype: torch.dtype) -> dict[str, Tensor]:
    """Under SAELens's names, and with its W_enc of channels x latents."""
    tensors = {}
    for name, values in stored.items():
        try:
            tensor = torch.as_tensor(values).detach().to(dtype)
        except TypeError as error:
            raise InputError(f"{name} is not an array of numbers.") from error
        if not tensor.sum().isfinite() and not tensor.isfinite().all():  # the sum needs no copy of a large tensor
            raise InputError(f"{name} holds NaN or infinity.")
        if name == "encoder.weight" and tensor.ndim == 2:
            tensor = tensor.T
        if name not in _OLD_SCALING_FACTORS or (tensor != 1).any():
            tensors[_OTHER_NAMES.get(name, name)] = tensor
    return tensors


def _check_shapes(settings: Settings, tensors: Mapping[str, Tensor], layer: Layer, written: Layer) -> None:
    latent_vectors = _LATENT_VECTORS.get(settings.architecture, ("b_enc",))
    wanted = {"W_enc", "W_dec", "b_dec", *latent_vectors} | ({"W_skip"} if settings.has_skip else set())
    if missing := sorted(wanted - set(tensors)):
        raise InputError(f"the architecture {settings.architecture!r} needs {listing(missing)}, which it lacks.")
    if unknown := sorted(set(tensors) - wanted):
        raise InputError(f"it has {listing(unknown)}, for which the architecture {settings.architecture!r} has no use.")
    if tensors["W_dec"].ndim != 2 or not tensors["W_dec"].numel():
        raise InputError(f"W_dec should be latents x channels; got shape {tuple(tensors['W_dec'].shape)}.")
    latents, channels_out = tensors["W_dec"].shape
    channels = (settings.channels or layer.channels) if settings.is_transcoder else channels_out
    shapes = {"W_enc": (channels, latents), "b_dec": (channels_out,), "W_skip": (channels_out, channels)}
    for name, shape in (shapes | dict.fromkeys(latent_vectors, (latents,))).items():
        if name in tensors and tensors[name].shape != shape:
            raise InputError(f"{name} has shape {tuple(tensors[name].shape)}, but W_dec calls for {shape}.")
    if settings.latents not in (None, latents) or settings.channels not in (None, channels):
        raise InputError(
            f"its config is for {settings.latents} latents of width {settings.channels}, "
            f"but W_dec has {latents} of width {channels}."
        )
    for width, place in ((channels, layer), (channels_out, written)):
        if width != place.channels:
            raise InputError(f"its width is {width}, but {place} has {place.channels} channels.")
    if settings.k > latents or (settings.architecture == "groupmax" and latents % settings.k):
        raise InputError(f"k = {settings.k} does not fit the {latents} latents of {settings.architecture!r}.")
