"""Building a model from its source, with its tokenizer and the names of its classes."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from conceptgauge.errors import InputError, import_extra
from conceptgauge.models.fast_paths import unwrapped
from conceptgauge.models.model import Model
from conceptgauge.models.weights import load_weights
from conceptgauge.utilities.options import existing_path, load_object, load_reference


def build_module(model: Model) -> tuple[nn.Module, list[str]]:
    """The module, and a note on each thing that was assumed in loading it."""
    if isinstance(model.source, nn.Module):
        if model.weights or model.arguments:
            raise InputError("weights and arguments apply to a model built from a source, not to a module.")
        return model.source, []
    scheme, _, name = model.source.partition(":")
    builders: dict[str, Callable[..., Any]] = {
        "timm": lambda **arguments: _timm_model(name, {"pretrained": model.weights is None, **arguments}),
        "hf": lambda **arguments: _hf_model(name, arguments),
    }
    if scheme not in builders and ".py:" not in model.source:
        raise InputError(f"A model's source is 'timm:NAME', 'hf:NAME' or 'file.py:function'; got {model.source!r}.")
    builder = builders.get(scheme) or load_object(model.source)
    try:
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


def _timm_model(name: str, arguments: Mapping[str, Any]) -> Any:
    return import_extra("timm", "timm", "A timm: model").create_model(name, **arguments)


def _hub_name_or_folder(name: str) -> str:
    try:
        return str(existing_path(name))
    except InputError:
        return name


def _transformers() -> Any:
    return import_extra("transformers", "hf", "A Hugging Face model")


def _hf_model(name: str, arguments: Mapping[str, Any]) -> Any:
    transformers, name = _transformers(), _hub_name_or_folder(name)
    # The checkpoint's own class: an Auto class would add an untrained classifier, or drop a trained one.
    config = transformers.AutoConfig.from_pretrained(name)
    architectures = config.architectures or ["AutoModel"]
    if config.model_type == "timm_wrapper" and not config.architectures and config.num_labels:
        architectures = ["AutoModelForImageClassification"]  # timm's own configs name no class
    if config.model_type == "timm_wrapper" and config.model_args:
        # timm stores the number of classes here too, and the wrapper would pass it twice.
        timm_arguments = {key: value for key, value in config.model_args.items() if key != "num_classes"}
        arguments = {"model_args": timm_arguments, **arguments}
    return getattr(transformers, architectures[0], transformers.AutoModel).from_pretrained(name, **arguments)


def load_tokenizer(model: Model, module: nn.Module) -> Any:
    """The tokenizer that the user gave, or else the one beside the model."""
    own = getattr(unwrapped(module), "name_or_path", None)
    source = model.tokenizer if model.tokenizer is not None else own and f"hf:{own}"
    if source is None or source == "":
        raise InputError("The inputs are texts, and the model has no tokenizer. Give one: Model(..., tokenizer=...).")
    if not (isinstance(source, str) and source.startswith("hf:")):
        return load_reference(source)
    try:
        return _transformers().AutoTokenizer.from_pretrained(_hub_name_or_folder(source[3:]))
    except (OSError, ValueError) as error:
        raise InputError(f"Could not load the tokenizer {source!r}: {error}") from error


def able_to_pad(tokenizer: Any, module: nn.Module) -> Any:
    """The tokenizer, or a copy with a pad token. A borrowed module learns that token, if it knows none."""
    config: Any = getattr(unwrapped(module), "config", None)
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
    labels = getattr(getattr(unwrapped(module), "config", None), "id2label", None)
    if not labels or labels.get(0) in (None, "LABEL_0"):
        return None
    return [str(labels[index]) for index in sorted(labels)]
