"""Finding a model's state dict in a checkpoint, as training scripts and their wrappers write them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from conceptgauge.data.checkpoints import read_training_checkpoint
from conceptgauge.errors import InputError, listing

_USUAL_PLACES = ("", "state_dict", "state_dict.model", "model", "model_state_dict", "model_state", "net", "network")
_DEEPEST = 3
_UNTRAINED = "_conceptgauge_untrained"


def mark_untrained(module: nn.Module, missing: Iterable[str]) -> None:
    """Note which weights a checkpoint lacked, on a module that was built here. A layer's name stands for all of its."""
    prefixes = tuple(f"{name}." for name in missing)
    names = [name for name, _ in module.named_parameters(remove_duplicate=False)]
    vars(module)[_UNTRAINED] = [name for name in names if f"{name}.".startswith(prefixes)]


def untrained_weights(module: nn.Module) -> list[str]:
    """The names of the weights that were marked so."""
    return list(vars(module).get(_UNTRAINED, ()))


def load_weights(module: nn.Module, path: Path) -> list[str]:
    """Load all of the module's weights, or refuse. It returns a note if the file holds other weights that fit too."""
    own_names = {_bare(name): name for name in module.state_dict()}
    vars(module).pop(_UNTRAINED, None)
    content = read_training_checkpoint(path)
    state_dicts = dict(_state_dicts(content, "", _DEEPEST))
    fitting: dict[str, dict[str, Any]] = {}
    for place, state in state_dicts.items():
        fitting |= _parts_that_fit(state, place, own_names)
    if not fitting:  # torch then says which names are missing
        largest = max(state_dicts.values(), key=len, default=content)
        _load(module, _as_transformers_names_them(largest, module), path)
        return []

    place = next((place for place in _USUAL_PLACES if place in fitting), next(iter(fitting)))
    others = [other for other, state in fitting.items() if not _are_equal(state, fitting[place])]
    if others and place not in _USUAL_PLACES:
        raise InputError(
            f"{path} holds several sets of weights that fit the model: {listing(map(repr, fitting))}. "
            "Save the one that you mean in a file of its own."
        )
    _load(module, fitting[place], path)
    if others:
        return [f"Loaded the weights under {place!r} in {path.name}, not those under {listing(map(repr, others))}."]
    return []


def _load(module: nn.Module, state: Mapping[str, Any], path: Path) -> None:
    try:
        module.load_state_dict(_completed(state, module))
    except Exception as error:
        raise InputError(f"Could not load {path} as this model's state dict: {str(error)[:400]}") from error


def _as_transformers_names_them(state: Mapping[str, Any], module: Any) -> Mapping[str, Any]:
    """Hugging Face writes many models' weights under older names, which only its own loader knows."""
    if hasattr(module, "from_pretrained") and hasattr(module, "config"):
        with suppress(Exception):  # another library's code; loading the names as they are then says what is wrong
            renamed, found = module.from_pretrained(
                None, config=module.config, state_dict=dict(state), dtype=module.dtype, output_loading_info=True
            )
            if not any(found.values()):
                return dict(renamed.state_dict())
    return state


def _completed(state: Mapping[str, Any], module: nn.Module) -> dict[str, Any]:
    """With tied weights under each of their names, of which a safetensors file keeps only one.

    Buffers that the model makes for itself are left out, such as the `position_ids` of older Hugging Face files.
    """
    own = module.state_dict(keep_vars=True)
    self_made = {name for name, _ in module.named_buffers()} - own.keys()
    by_tensor = {id(own[name]): value for name, value in state.items() if name in own}
    tied = {name: by_tensor[id(tensor)] for name, tensor in own.items() if id(tensor) in by_tensor}
    return tied | {name: value for name, value in state.items() if name not in self_made}


def _bare(name: str) -> str:
    """A tensor's name without what `DataParallel` and `torch.compile` add, around the model or any part of it."""
    *owners, last = name.split(".")
    return ".".join([*(owner for owner in owners if owner not in ("module", "_orig_mod")), last])


def _state_dicts(content: Mapping[Any, Any], place: str, depth: int) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Every dict in the file that has tensors by name, with the keys that lead to it."""
    named = {key: value for key, value in content.items() if isinstance(key, str)}
    if any(isinstance(value, Tensor) for value in named.values()):
        yield place, named
    for key, value in named.items():
        if isinstance(value, Mapping) and depth:
            yield from _state_dicts(value, f"{place}.{key}".lstrip("."), depth - 1)


def _parts_that_fit(state: Mapping[str, Any], place: str, own_names: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """By place: the entries under each prefix, such as Lightning's `model.`, that has all of the model's names."""
    entries = {_bare(name): value for name, value in state.items()}
    if len(entries) < len(state) or not own_names:
        return {}
    first = next(iter(own_names))
    parts = {}
    for name in entries:
        if name != first and not name.endswith(f".{first}"):
            continue
        prefix = name.removesuffix(first)
        part = {key.removeprefix(prefix): value for key, value in entries.items() if key.startswith(prefix)}
        if own_names.keys() <= part.keys():
            # Tensors that the model lacks stay in, so that loading refuses a larger model's weights.
            kept = {key: value for key, value in part.items() if key in own_names or isinstance(value, Tensor)}
            parts[f"{place}.{prefix}".strip(".")] = {own_names.get(key, key): value for key, value in kept.items()}
    return parts


def _are_equal(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    tensors = [name for name, value in one.items() if isinstance(value, Tensor) and name in other]
    return all(torch.equal(one[name], other[name]) for name in tensors)
