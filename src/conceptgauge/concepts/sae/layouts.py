"""What the settings of SAELens, sparsify and Gemma Scope mean. Anything that is not known here is refused by name."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, TypeVar, cast

from conceptgauge.concepts.sae.coder import Architecture
from conceptgauge.core import InputError
from conceptgauge.errors import listing
from conceptgauge.models.tokens import TrainingTexts

T = TypeVar("T")
UNKNOWN_CONSTANT = "expected_average_only_in"
PER_POSITION: Final = "constant_norm_rescale"
_NORMALIZATIONS = ("none", PER_POSITION, "layer_norm", UNKNOWN_CONSTANT)
ARCHITECTURES = ("standard", "topk", "abstopk", "jumprelu", "gated")
_UNCENTRED_HOOKS = ("hook_z", "hook_in", "hook_normalized")
_LAST_CENTRING_VERSION = [3, 19]
_GEMMA_CONTEXT = 1024
_GEMMA_HOOKS = {"res": "hook_resid_post", "mlp": "hook_mlp_out", "att": "attn.hook_z"}
_EXPECTED = {str: "a name", bool: "true or false"}
_TRANSCODER = re.compile(r"(?:(jumprelu|topk)_)?(skip_)?transcoder")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All that is known of a dictionary beside its tensors."""

    architecture: Architecture
    hook: str | None
    """A TransformerLens hook or a module's name."""
    is_transcoder: bool = False
    hook_out: str | None = None
    """What a transcoder predicts. Without it, that is the output of the module `hook`, whose input it reads."""
    has_skip: bool = False
    k: int = 0
    channels: int | None = None
    latents: int | None = None
    subtracts_b_dec: bool = True
    rescales_by_decoder_norm: bool = False
    normalization: str = "none"
    center: bool | None = None
    """None if the settings do not say."""
    model_name: str | None = None
    texts: TrainingTexts = field(default_factory=TrainingTexts)


def sae_lens_settings(config: Mapping[str, Any]) -> Settings:
    """From SAELens's cfg.json, as version 6 writes it or as earlier ones did."""
    config = {**config, **_table(config, "metadata")}
    architecture = config.get("architecture") or "standard"
    transcoder = _TRANSCODER.fullmatch(str(architecture))
    hook = _value(config, "hook_name", str) or _value(config, "hook_point", str)
    hook_out = _value(config, "hook_name_out", str)
    if transcoder:
        architecture = transcoder[1] or "standard"
        if not hook or not hook_out:
            raise InputError("it is a transcoder, so its config needs both `hook_name` and `hook_name_out`.")
    elif hook_out or config.get("is_transcoder"):
        raise InputError(f"it is a transcoder of the architecture {architecture!r}, which is not supported.")
    if hook == "hook_embed":
        raise InputError("it is for 'hook_embed', and dictionaries of the token embeddings are not supported.")
    if str(hook).endswith("hook_z") and _table(config, "model_from_pretrained_kwargs").get("fold_value_biases"):
        raise InputError("it is for 'hook_z' with `fold_value_biases`, whose values the model itself never has.")
    activation = config.get("activation_fn_str") or config.get("activation_fn") or "relu"
    _require_known("activation function", activation, ("relu", "topk"))
    if activation == "topk":
        config = {**config, **_table(config, "activation_fn_kwargs")}
        architecture = "abstopk" if _value(config, "signed", bool) else "topk"
    _require_known("architecture", architecture, ARCHITECTURES)
    if any(config.get(key) is not None for key in ("hook_head_index", "hook_point_head_index", "hook_head_index_out")):
        raise InputError("it has a hook_head_index, and dictionaries of one attention head are not supported.")
    _require_known("reshape_activations", config.get("reshape_activations") or "none", ("none", "hook_z"))
    normalization = config.get("normalize_activations") or "none"
    if normalization is True:
        normalization = UNKNOWN_CONSTANT
    _require_known("normalize_activations", normalization, _NORMALIZATIONS)
    keeps_largest = architecture in ("topk", "abstopk")
    return Settings(
        architecture=cast(Architecture, architecture),
        hook=hook,
        is_transcoder=bool(transcoder),
        hook_out=hook_out,
        has_skip=bool(transcoder and transcoder[2]),
        k=_count(config, "k") if keeps_largest else 0,
        channels=config.get("d_in"),
        latents=config.get("d_sae"),
        subtracts_b_dec=not transcoder and _value(config, "apply_b_dec_to_input", bool) is not False,
        rescales_by_decoder_norm=keeps_largest and _value(config, "rescale_acts_by_decoder_norm", bool) is True,
        normalization=normalization,
        center=_centring(config, hook or ""),
        model_name=_value(config, "model_name", str),
        texts=TrainingTexts(
            prepend_bos=_value(config, "prepend_bos", bool),
            context_size=_size(config, "context_size"),
            positions=_positions(config),
        ),
    )


def _centring(config: Mapping[str, Any], hook: str) -> bool | None:
    """Early versions of SAELens left TransformerLens to centre the activations, and wrote down only their number."""
    if hook.endswith(_UNCENTRED_HOOKS):
        return False
    stated = _value(_table(config, "model_from_pretrained_kwargs"), "center_writing_weights", bool)
    if stated is not None:
        return stated
    version = re.match(r"(\d+)\.(\d+)", str(config.get("sae_lens_training_version")))
    if version and list(map(int, version.groups())) <= _LAST_CENTRING_VERSION:
        return True
    return None


def _positions(config: Mapping[str, Any]) -> slice:
    """From `seqpos_slice`, whose negative ends count back from the end of the context."""
    given = config.get("seqpos_slice") or [None]
    try:
        positions = slice(*given)
        start, stop, step = positions.indices(_size(config, "context_size") or sys.maxsize)
    except (TypeError, ValueError) as error:
        raise InputError(f"`seqpos_slice` should be the start, stop and step of a slice, got {given!r}.") from error
    if step < 0 or start >= stop:
        raise InputError(f"`seqpos_slice` is {given!r}, which leaves no position of the context.")
    return slice(start, None if positions.stop is None else stop, step)


def sparsify_settings(config: Mapping[str, Any], module_name: str | None, training: Mapping[str, Any]) -> Settings:
    """From sparsify's cfg.json, in a folder that is named after the module, and from its `training` run's config."""
    is_transcoder, has_skip = bool(_value(config, "transcode", bool)), bool(_value(config, "skip_connection", bool))
    if has_skip and not is_transcoder:
        raise InputError("`skip_connection` is true, which is supported only with `transcode`.")
    if _value(config, "signed", bool):
        raise InputError("`signed` is true, which is not supported.")
    activation = config.get("activation", "topk")
    _require_known("activation", activation, ("topk", "groupmax"))
    channels = _count(config, "d_in")
    return Settings(
        architecture=activation,
        hook=module_name,
        is_transcoder=is_transcoder,
        has_skip=has_skip,
        subtracts_b_dec=not is_transcoder,
        k=_count(config, "k"),
        channels=channels,
        latents=config.get("num_latents") or channels * _count(config, "expansion_factor"),
        model_name=_value(training, "model", str),
        texts=TrainingTexts(context_size=_size(training, "ctx_len")),
    )


def gemma_scope_settings(folders: Sequence[str]) -> Settings:
    """From the names of the folders above params.npz, as in gemma-scope-2b-pt-res/layer_12/width_16k."""
    path = "/".join(folders)
    # The hub's cache has two more folders between the release and the layer.
    places = re.findall(r"([^/]+)/(?:snapshots/[^/]+/)?layer_(\d+)(?=/|$)", path)
    release, layer = places[-1] if places else ("", "")
    if "transcoder" in release:
        raise InputError("it is a transcoder's params.npz. Name it as saelens:RELEASE/ID, from SAELens's catalogue.")
    kind = re.search(r"(?:^|[-_])(res|mlp|att)(?:$|[-_])", release)
    model = re.search(r"gemma-scope-(\d+b(?:-it)?)-", release)
    return Settings(
        architecture="jumprelu",
        hook=f"blocks.{layer}.{_GEMMA_HOOKS[kind[1]]}" if kind else None,
        subtracts_b_dec=False,
        model_name=f"gemma-2-{model[1]}" if model else None,
        texts=TrainingTexts(context_size=_GEMMA_CONTEXT),
    )


def _require_known(what: str, value: Any, known: Sequence[str]) -> None:
    if value not in known:
        raise InputError(f"the {what} {value!r} is not supported, only {listing(known)}.")


def _table(config: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    table = config.get(key) or {}
    if not isinstance(table, Mapping):
        raise InputError(f"`{key}` should hold keys and values, got {table!r}.")
    return table


def _count(config: Mapping[str, Any], key: str) -> int:
    value = config.get(key)
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise InputError(f"`{key}` should be a whole number of at least 1, got {value!r}.")
    return value


def _size(config: Mapping[str, Any], key: str) -> int | None:
    return None if config.get(key) is None else _count(config, key)


def _value(config: Mapping[str, Any], key: str, kind: type[T]) -> T | None:
    value = config.get(key)
    if value is not None and not isinstance(value, kind):
        raise InputError(f"`{key}` should be {_EXPECTED[kind]}, got {value!r}.")
    return value
