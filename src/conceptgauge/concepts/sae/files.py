"""Finding a dictionary's files, in a folder or in a hub repository."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conceptgauge.concepts.sae.layouts import Settings, gemma_scope_settings, sae_lens_settings, sparsify_settings
from conceptgauge.core import InputError
from conceptgauge.errors import import_extra, listing

HUB = "hf:"
_SAE_LENS = "sae_weights.safetensors"
_SPARSIFY = "sae.safetensors"
_GEMMA_SCOPE = "params.npz"
_WEIGHTS = (_SAE_LENS, _SPARSIFY, _GEMMA_SCOPE)
_CONFIG = "cfg.json"
_TRAINING_CONFIG = "config.json"


@dataclass(frozen=True)
class Stored:
    """A dictionary whose tensors are still on disk."""

    settings: Settings
    weights: Path


def find_dictionary(path: Path | str, revision: str | None) -> Stored:
    """From a folder, a file in it, or `hf:OWNER/NAME/FOLDER`."""
    if str(path).startswith(HUB):
        names = str(path).removeprefix(HUB).strip("/").split("/")
        if names[-1] in (*_WEIGHTS, _CONFIG):
            names.pop()
        folder = _downloaded(names, revision)
    else:
        folder = Path(path) if Path(path).is_dir() else Path(path).parent
        names = list(folder.absolute().parts)
        if Path(path).is_file() and Path(path).name not in (*_WEIGHTS, _CONFIG):
            raise InputError(f"expected a folder with one of {listing(_WEIGHTS)}.")
    present = [name for name in _WEIGHTS if (folder / name).is_file()]
    if Path(path).name in present:
        present = [Path(path).name]
    if len(present) > 1:
        raise InputError(f"it holds {' and '.join(present)}. Add the name of one to the path.")
    if present == [_SAE_LENS]:
        return Stored(sae_lens_settings(_config(folder / _CONFIG)), folder / _SAE_LENS)
    if present == [_SPARSIFY]:
        depth = _sparsify_depth(names)
        training = folder.absolute().parents[depth - 1] / _TRAINING_CONFIG
        settings = sparsify_settings(_config(folder / _CONFIG), names[-depth], _training_config(training))
        return Stored(settings, folder / _SPARSIFY)
    if present == [_GEMMA_SCOPE]:
        return Stored(gemma_scope_settings(names), folder / _GEMMA_SCOPE)
    below = sorted(file.parent.relative_to(folder).as_posix() for name in _WEIGHTS for file in folder.glob(f"*/{name}"))
    remedy = f"Choose one of its folders: {listing(below)}." if below else "Name the folder of one dictionary."
    raise InputError(f"it holds none of {listing(_WEIGHTS)}. {remedy}")


def _downloaded(names: list[str], revision: str | None) -> Path:
    """Only the files of the one dictionary: a repository may hold hundreds."""
    hub = import_extra("huggingface_hub", "hf", "A dictionary on the hub")
    if len(names) < 2:
        raise InputError(f"expected {HUB}OWNER/NAME, and then the dictionary's folder.")
    wanted = ["/".join([*names[2:], file]) for file in (_CONFIG, *_WEIGHTS)]
    wanted.append("/".join([*names[2 : -_sparsify_depth(names)], _TRAINING_CONFIG]))
    try:
        snapshot = hub.snapshot_download("/".join(names[:2]), revision=revision, allow_patterns=wanted)
    except Exception as error:
        raise InputError(f"it could not be downloaded: {type(error).__name__}: {error}") from error
    return Path(snapshot, *names[2:])


def _sparsify_depth(names: list[str]) -> int:
    """How far a dictionary lies below its training run's folder. With several seeds it is in `MODULE/seedN`."""
    return 2 if re.fullmatch(r"seed\d+", names[-1]) else 1


def _training_config(file: Path) -> dict[str, Any]:
    """Empty unless the file is there and is sparsify's."""
    with suppress(InputError):
        config = _config(file)
        if "sae" in config:
            return config
    return {}


def _config(file: Path) -> dict[str, Any]:
    try:
        config = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read its {file.name}: {error}") from error
    if not isinstance(config, dict):
        raise InputError(f"its {file.name} should hold keys and values.")
    return config
