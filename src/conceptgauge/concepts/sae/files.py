"""Finding a dictionary's files, in a folder, in a hub repository or in SAELens's catalogue."""

import json
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from conceptgauge.concepts.sae.layouts import Settings, gemma_scope_settings, sae_lens_settings, sparsify_settings
from conceptgauge.core import InputError
from conceptgauge.data.checkpoints import read_checkpoint
from conceptgauge.errors import import_extra, listing

HUB, CATALOGUE = "hf:", "saelens:"
_UNSUPPORTED_RELEASES = {"-clt": "a cross-layer transcoder", "temporal": "temporal", "befond": "a BeFOND dictionary"}
_SAE_LENS = "sae_weights.safetensors"
_SPARSIFY = "sae.safetensors"
_GEMMA_SCOPE = "params.npz"
_WEIGHTS = (_SAE_LENS, _SPARSIFY, _GEMMA_SCOPE)
_CONFIG = "cfg.json"
_TRAINING_CONFIG = "config.json"


@dataclass(frozen=True)
class Stored:
    """A dictionary whose tensors are read when they are needed."""

    settings: Settings
    read: Callable[[], Mapping[str, Any]]


def find_dictionary(path: Path | str, revision: str | None) -> Stored:
    """From a folder, a file in it, `hf:OWNER/NAME/FOLDER` or `saelens:RELEASE/ID`."""
    if str(path).startswith(CATALOGUE):
        if revision is not None:
            raise InputError("SAELens chooses the revision of a release, so leave `revision` out.")
        return _from_catalogue(str(path).removeprefix(CATALOGUE))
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
        return Stored(sae_lens_settings(_config(folder / _CONFIG)), partial(read_checkpoint, folder / _SAE_LENS))
    if present == [_SPARSIFY]:
        depth = _sparsify_depth(names)
        training = folder.absolute().parents[depth - 1] / _TRAINING_CONFIG
        settings = sparsify_settings(_config(folder / _CONFIG), names[-depth], _training_config(training))
        return Stored(settings, partial(read_checkpoint, folder / _SPARSIFY))
    if present == [_GEMMA_SCOPE]:
        return Stored(gemma_scope_settings(names), partial(read_checkpoint, folder / _GEMMA_SCOPE))
    below = sorted(file.parent.relative_to(folder).as_posix() for name in _WEIGHTS for file in folder.glob(f"*/{name}"))
    remedy = f"Choose one of its folders: {listing(below)}." if below else "Name the folder of one dictionary."
    raise InputError(f"it holds none of {listing(_WEIGHTS)}. {remedy}")


def _from_catalogue(name: str) -> Stored:
    release, _, id = name.partition("/")
    if not release or not id:
        raise InputError(f"expected {CATALOGUE}RELEASE/ID, as in {CATALOGUE}gpt2-small-res-jb/blocks.8.hook_resid_pre.")
    for sign, kind in _UNSUPPORTED_RELEASES.items():  # before gigabytes are downloaded
        if sign in release:
            raise InputError(f"it is {kind}, which is not supported.")
    sae_lens = import_extra("sae_lens", "saelens", "A dictionary from SAELens's catalogue")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*model_from_pretrained_kwargs")  # advice for TransformerLens
            source = sae_lens.SAE.from_pretrained(release, id, dtype="float32")
    except Exception as error:
        raise InputError(f"SAELens could not load it: {type(error).__name__}: {error}") from error
    return Stored(sae_lens_settings(source.cfg.to_dict()), source.state_dict)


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
