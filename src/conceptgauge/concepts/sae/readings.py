"""The centring and scaling that a dictionary's files may omit, found by trying them on the trial batch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from conceptgauge.concepts.sae.coder import SparseCoder, Transcoder
from conceptgauge.concepts.sae.layouts import PER_POSITION, Settings
from conceptgauge.concepts.sae.tensors import sparse_coder
from conceptgauge.core import Context, Encoder, Layer
from conceptgauge.protocol.encoder import Target, trial_rows

_CLEARLY_LESS = 0.7
_FEWEST_ROWS = 8


def encoder_of(
    settings: Settings,
    tensors: Mapping[str, Any],
    context: Context,
    layer: Layer,
    written: Layer,
    warnings: list[str],
    center: bool | None = None,
    scale: float | str | None = None,
) -> Encoder:
    """The dictionary as the user's `center` and `scale` and its settings state it, unless it clearly omits either."""
    if center is None and _is_never_centred(context):
        center = False
    if center is not None:
        settings = replace(settings, center=center)
    coder = sparse_coder(settings, tensors, layer, written, scale).to(layer.device, layer.dtype)
    encoder = Encoder(layer=layer, coder=coder, count=len(coder.W_dec), warnings=warnings)
    if isinstance(coder, Transcoder):
        return replace(encoder, target=Target(written, coder.W_dec, coder.W_skip))
    readings = {}
    if settings.center is None:
        readings["center=True", "center=False"] = replace(coder, center=True)
    if scale is None and settings.normalization == "none":
        readings[f"scale={PER_POSITION!r}", "scale=1"] = replace(coder, normalization=PER_POSITION)
    if not readings or not layer.is_padded:  # both omissions are those of language models' releases
        return encoder
    rows = trial_rows(context, layer)
    if len(rows) < _FEWEST_ROWS:
        return encoder

    errors = {options: _squared_error(reading, rows) for options, reading in readings.items()}
    best = min(errors, key=errors.__getitem__)
    stated_error = _squared_error(coder, rows)
    variance = float((rows - rows.mean(0)).square().sum())
    is_only_rounding = stated_error < 1e-6 * variance
    if is_only_rounding or errors[best] >= min(_CLEARLY_LESS * stated_error, variance):
        return encoder
    option, undoing = best
    warning = (
        f"The dictionary is read with {option}, which its files do not state: on the trial batch it then explains "
        f"{1 - errors[best] / variance:.2f} of the variance, and otherwise {1 - stated_error / variance:.2f}. "
        f"Give `SAE` that option to confirm it, or {undoing} to read the files as they are."
    )
    return replace(encoder, coder=readings[best], warnings=[*warnings, warning])


def _is_never_centred(context: Context) -> bool:
    """TransformerLens centres only a model with LayerNorm, whatever it is asked: an RMS norm would show the change."""
    return context.has_model and any("RMSNorm" in type(part).__name__ for part in context.model.module.modules())


def _squared_error(coder: SparseCoder, rows: Tensor) -> float:
    codes = coder.encode_rows(rows, len(coder.W_dec))
    return float((coder.decode_rows(codes, rows) - rows).square().sum())
