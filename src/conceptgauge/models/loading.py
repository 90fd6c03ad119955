"""Building a model from its source, with its tokenizer and the names of its classes."""

import copy
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from conceptgauge.errors import InputError, import_extra
from conceptgauge.models.borrowed_state import HALVES
from conceptgauge.models.fast_paths import config_of, unwrapped
from conceptgauge.models.model import Model
from conceptgauge.models.weights import load_weights, mark_untrained
from conceptgauge.utilities.options import existing_path, load_object, load_reference

_HUB_ARGUMENTS = ("revision", "subfolder", "cache_dir", "token", "local_files_only", "force_download", "proxies")
_DTYPE_ARGUMENTS = ("dtype", "torch_dtype")
_HUB_PLACE = "_conceptgauge_hub_place"
_WRAPPERS = r"^(?:module\.|_orig_mod\.)+|_orig_mod\."  # what DataParallel and torch.compile add to a weight's name
_IMAGENET_CLASSES = 1000


def build_module(model: Model) -> tuple[nn.Module, list[str]]:
    """The module, and a note on each thing that was assumed in loading it."""
    if isinstance(model.source, nn.Module):
        if model.weights or model.arguments:
            raise InputError("weights and arguments apply to a model built from a source, not to a module.")
        return model.source, []
    scheme, _, name = model.source.partition(":")
    if scheme not in ("timm", "hf") and ".py:" not in model.source:
        raise InputError(f"A model's source is 'timm:NAME', 'hf:NAME' or 'file.py:function'; got {model.source!r}.")
    try:
        if scheme == "timm":
            module = _timm_model(name, model)
        elif scheme == "hf":
            module = _hf_model(name, model)
        else:
            builder = load_object(model.source)
            module = builder if isinstance(builder, nn.Module) else builder(**model.arguments)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Could not build the model {model.source!r}: {type(error).__name__}: {error}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{model.source} must return a torch.nn.Module; it returned {type(module).__name__}.")
    if model.weights:
        return module, load_weights(module, Path(model.weights))
    return module, []


def names_dtype(model: Model) -> bool:
    """Whether the user chose the type of the weights."""
    return any(name in model.arguments for name in _DTYPE_ARGUMENTS)


def hub_arguments(module: nn.Module, file: str) -> dict[str, Any]:
    """Where on the hub the module came from, for loading one of the files that go with it."""
    arguments = dict(vars(module).get(_HUB_PLACE, {}))
    if "subfolder" in arguments:
        try:
            import_transformers().utils.cached_file(module.name_or_path, file, **arguments)
        except OSError:  # checkpoints in subfolders often share the files at the top
            del arguments["subfolder"]
    return arguments


def _timm_model(name: str, model: Model) -> Any:
    has_own_weights = bool(model.weights or model.arguments.get("checkpoint_path"))
    arguments = {"pretrained": not has_own_weights, **model.arguments}
    module = import_extra("timm", "timm", "A timm: model").create_model(name, **arguments)
    published = module.pretrained_cfg
    classes = arguments.get("num_classes")
    if arguments["pretrained"] and not has_own_weights and classes not in (None, published.get("num_classes")):
        classifiers = published.get("classifier") or ()  # timm drops their weights without a word
        mark_untrained(module, [classifiers] if isinstance(classifiers, str) else classifiers)
    return module


def published_class_names(model: Model, names: Sequence[str]) -> tuple[str, ...]:
    """For a reader: ImageNet's, if the model has timm's published weights and its `names` are numbers."""
    kind, _, name = str(model.source).partition(":")
    if kind != "timm" or ":" in name or model.weights or model.arguments or not all(map(str.isdecimal, names)):
        return ()
    if len(names) != _IMAGENET_CLASSES:
        return ()
    descriptions = import_extra("timm.data", "timm", "A timm: model").ImageNetInfo().label_descriptions()
    return tuple(description.partition(",")[0] for description in descriptions)


def hub_name_or_folder(name: str) -> str:
    """It is a name on the hub, unless there is such a folder."""
    try:
        return str(existing_path(name))
    except InputError:
        return name


def import_transformers() -> Any:
    """The library, or a refusal that says how to install it."""
    return import_extra("transformers", "hf", "A Hugging Face model")


def _hf_model(name: str, model: Model) -> Any:
    name, arguments = hub_name_or_folder(name), dict(model.arguments)
    config: Any = arguments.get("config")
    if not hasattr(config, "architectures"):
        for_config = _picked(arguments, (*_HUB_ARGUMENTS, "trust_remote_code", "code_revision", "gguf_file"))
        config = import_transformers().AutoConfig.from_pretrained(config or name, **for_config)
    if config.model_type == "timm_wrapper" and config.model_args:
        # timm stores the number of classes here too, and the wrapper would pass it twice.
        timm_arguments = {key: value for key, value in config.model_args.items() if key != "num_classes"}
        arguments.setdefault("model_args", timm_arguments)
    is_quantized = hasattr(config, "quantization_config") or "quantization_config" in arguments
    if getattr(config, "dtype", None) in HALVES and not is_quantized and not names_dtype(model):
        arguments["dtype"] = torch.float32  # widening it later would leave the buffers that it computes rounded

    load = partial(_hf_class(config, arguments).from_pretrained, name, **arguments, output_loading_info=True)
    module, found = load()
    if found["missing_keys"] and any(re.search(_WRAPPERS, key) for key in found["unexpected_keys"]):
        module, found = load(key_mapping={_WRAPPERS: "", **arguments.get("key_mapping", {})})
    resized = [key if isinstance(key, str) else key[0] for key in found["mismatched_keys"]]  # 4.57 gives no shapes
    mark_untrained(module, [*found["missing_keys"], *resized])
    vars(module)[_HUB_PLACE] = _picked(arguments, _HUB_ARGUMENTS)
    return module


def _hf_class(config: Any, arguments: Mapping[str, Any]) -> Any:
    """The checkpoint's own class: another would add an untrained classifier, or drop a trained one."""
    transformers = import_transformers()
    if config.model_type == "timm_wrapper" and not config.architectures and config.num_labels:
        return transformers.AutoModelForImageClassification  # timm's own configs name no class
    own = (config.architectures or ["AutoModel"])[0]
    if arguments.get("trust_remote_code"):
        for auto_class, reference in getattr(config, "auto_map", {}).items():
            if str(reference).endswith(f".{own}"):
                return getattr(transformers, auto_class)
    return getattr(transformers, own, transformers.AutoModel)


def _picked(arguments: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: arguments[name] for name in names if name in arguments}


def load_tokenizer(model: Model, module: nn.Module) -> Any:
    """The tokenizer that the user gave, or else the one beside the model."""
    own = getattr(unwrapped(module), "name_or_path", None)
    source = model.tokenizer if model.tokenizer is not None else own and f"hf:{own}"
    if source is None or source == "":
        raise InputError("The inputs are texts, and the model has no tokenizer. Give one: Model(..., tokenizer=...).")
    if not (isinstance(source, str) and source.startswith("hf:")):
        return load_reference(source)
    arguments = {}
    if model.tokenizer is None:
        arguments = hub_arguments(module, "tokenizer_config.json")
        arguments |= _picked(model.arguments, ["trust_remote_code", "gguf_file"])
    try:
        return import_transformers().AutoTokenizer.from_pretrained(hub_name_or_folder(source[3:]), **arguments)
    except (OSError, ValueError) as error:
        raise InputError(f"Could not load the tokenizer {source!r}: {error}") from error


def able_to_pad(tokenizer: Any, module: nn.Module) -> Any:
    """The tokenizer, or a copy with a pad token. A borrowed module learns that token, if it knows none."""
    config = config_of(module)
    known = getattr(config, "pad_token_id", None)
    if tokenizer.pad_token is None:
        # A classifier on a language model reads the last token that is not padding, so none that ends a text will do.
        added = tokenizer("a")["input_ids"][-1:]
        choices = [known, *(token for token in tokenizer.all_special_ids if token not in added), len(tokenizer) - 1, 0]
        tokenizer = copy.deepcopy(tokenizer)
        tokenizer.pad_token_id = next(token for token in choices if token is not None and 0 <= token < len(tokenizer))
    if known is None and hasattr(config, "to_dict"):
        own_config = copy.copy(config)
        own_config.pad_token_id = tokenizer.pad_token_id
        vars(unwrapped(module))["config"] = own_config
    return tokenizer


def own_class_names(module: nn.Module) -> list[str] | None:
    """Those in a Hugging Face config, unless they are placeholders."""
    labels = getattr(config_of(module), "id2label", None)
    if not labels or labels.get(0) in (None, "LABEL_0"):
        return None
    return [str(labels[index]) for index in sorted(labels)]
