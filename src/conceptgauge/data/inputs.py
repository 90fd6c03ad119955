"""Single inputs and batches of them, before the model's own normalisation or tokenisation."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from conceptgauge.data.conversations import Conversation
from conceptgauge.data.windows import text_digest
from conceptgauge.errors import InputError


@dataclass(frozen=True, eq=False)
class Pixels:
    """A batch of images that are not normalised yet: `values` is N x channels x H x W, as uint8 or in [0, 1]."""

    values: Tensor

    def __len__(self) -> int:
        return len(self.values)

    def floats(self) -> Tensor:
        """The values from 0 to 1."""
        return self.values / 255 if self.values.dtype == torch.uint8 else self.values


Item: TypeAlias = Image.Image | Tensor | str | dict[str, Tensor]
Inputs: TypeAlias = Pixels | Tensor | list[str] | dict[str, Tensor]


def as_item(value: Any) -> Item:
    """A user's input as a text, a Pillow image, a tensor or a dict of tensors."""
    if isinstance(value, Image.Image | str):
        return value
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        return Conversation.of(value)
    try:
        if isinstance(value, Mapping):
            return {key: _as_tensor(part) for key, part in value.items()}
        return _as_tensor(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"expected an image, a text, a tensor or a dict of tensors, got {type(value).__name__} ({error})"
        ) from error


def _as_tensor(value: Any) -> Tensor:
    return value.detach().cpu() if isinstance(value, Tensor) else torch.tensor(np.ascontiguousarray(value))


def collate(items: Sequence[Any]) -> Inputs:
    """Stack items into a new batch, which the model may change in place."""
    first = items[0]
    if isinstance(first, str):
        return list(items)
    if isinstance(first, dict):
        return {key: _stack([item[key] for item in items], pad="attention_mask" in first) for key in first}
    if isinstance(first, Image.Image):
        _check_shapes([(image.height, image.width) for image in items])
        return Pixels(torch.from_numpy(np.stack([np.atleast_3d(image) for image in items])).permute(0, 3, 1, 2))
    stacked = _stack(items, pad=False)
    if stacked.dtype != torch.uint8 or stacked.ndim != 4:
        return stacked
    if stacked.shape[1] not in (1, 3):
        raise InputError(
            f"uint8 images must be channels x height x width with 1 or 3 channels; got {tuple(first.shape)}."
        )
    return Pixels(stacked)


def _stack(tensors: Sequence[Tensor], *, pad: bool) -> Tensor:
    if pad and tensors[0].ndim == 1:
        return torch.nn.utils.rnn.pad_sequence(list(tensors), batch_first=True)
    _check_shapes([tuple(tensor.shape) for tensor in tensors])
    return torch.stack(list(tensors))


def _check_shapes(shapes: Sequence[tuple[int, ...]]) -> None:
    if other := next((shape for shape in shapes if shape != shapes[0]), None):
        raise InputError(f"The inputs differ in shape: {shapes[0]} and {other}. For images, set `size`.")


def batch_size_of(inputs: Inputs) -> int:
    """How many samples a batch of inputs holds."""
    return len(next(iter(inputs.values()))) if isinstance(inputs, dict) else len(inputs)


def own_copy(item: Any) -> Any:
    """A copy of an item, which a user's function may change in place."""
    if isinstance(item, dict):
        return {key: value.clone() for key, value in item.items()}
    if isinstance(item, Tensor):
        return item.clone()
    return item if isinstance(item, str) else item.copy()


def take(inputs: Inputs, row: int) -> Inputs:
    """A batch of one of the inputs."""
    rows = slice(row, row + 1)
    if isinstance(inputs, Pixels):
        return Pixels(inputs.values[rows])
    if isinstance(inputs, dict):
        return {key: value[rows] for key, value in inputs.items()}
    return inputs[rows]


def tensor_bytes(tensor: Tensor) -> memoryview:
    """The raw content, for a digest."""
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data


def digests(inputs: Inputs) -> list[bytes]:
    """A SHA-256 of each input's content, whatever its name, batch or padding."""
    if isinstance(inputs, list):
        return [text_digest(text) for text in inputs]
    if isinstance(inputs, Pixels):
        return _row_digests("pixels", inputs.values.permute(0, 2, 3, 1))
    if isinstance(inputs, Tensor):
        return _row_digests("tensor", inputs)
    rows = [{key: value[row] for key, value in inputs.items()} for row in range(batch_size_of(inputs))]
    if "attention_mask" in inputs:
        rows = [_unpadded(row) for row in rows]
    return [_digest(row) for row in rows]


def _row_digests(name: str, rows: Tensor) -> list[bytes]:
    """As `_digest` of each row alone, but with the batch converted once."""
    form = f"{name}{rows.dtype}{tuple(rows.shape[1:])}".encode()
    digests = [hashlib.sha256(form) for _ in range(len(rows))]
    for digest, content in zip(digests, np.asarray(tensor_bytes(rows)).reshape(len(rows), -1), strict=True):
        digest.update(content.data)
    return [digest.digest() for digest in digests]


def _unpadded(row: dict[str, Tensor]) -> dict[str, Tensor]:
    mask = row["attention_mask"].bool()
    return {key: value[mask] if value.shape == mask.shape else value for key, value in row.items()}


def _digest(parts: Mapping[str, Tensor]) -> bytes:
    digest = hashlib.sha256()
    for name, tensor in sorted(parts.items()):
        digest.update(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor_bytes(tensor))
    return digest.digest()
