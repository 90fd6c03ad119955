"""The floor of a job: decoding its images and running the model's necessary passes once, well tuned."""

import copy
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import Dataset

Photo = tuple[Path, tuple[int, int, int, int] | None]
_MEAN, _STD = torch.tensor([0.485, 0.456, 0.406])[:, None, None], torch.tensor([0.229, 0.224, 0.225])[:, None, None]


def decode(photo: Photo) -> np.ndarray:
    path, box = photo
    image = Image.open(path)
    image = image if image.mode == "RGB" else image.convert("RGB")
    return np.asarray((image.crop(box) if box else image).resize((224, 224), Image.Resampling.BILINEAR))


def normalized(pixels: Sequence[np.ndarray], device: str = "cpu") -> Tensor:
    batch = torch.from_numpy(np.stack(pixels)).to(device).permute(0, 3, 1, 2).float()
    return batch.div_(255).sub_(_MEAN.to(device)).div_(_STD.to(device))


class PhotoDataset(Dataset[Tensor]):
    """What a user's own Dataset does: decode, resize and normalise."""

    def __init__(self, photos: Sequence[Photo]) -> None:
        self._photos = photos

    def __len__(self) -> int:
        return len(self._photos)

    def __getitem__(self, index: int) -> Tensor:
        return normalized([decode(self._photos[index])])[0]


def forward_sorted(model: nn.Module, tokenizer: Any, texts: Sequence[str]) -> None:
    """A Hugging Face model's pass over texts, in batches of like length."""
    tokens = sorted(tokenizer(list(texts), truncation=True)["input_ids"], key=len)
    with torch.inference_mode():
        for start in range(0, len(tokens), 16):
            batch = tokenizer.pad({"input_ids": tokens[start : start + 16]}, return_tensors="pt")
            model(**batch.to(model.device)).logits.sum().item()


class Floor:
    """A timm ResNet in channels-last, at the fastest of several batch sizes, without hooks or bookkeeping."""

    def __init__(self, model: nn.Module, device: str) -> None:
        own = copy.deepcopy(model).eval().requires_grad_(False).to(device, memory_format=torch.channels_last)
        self._names = [name for name, _ in own.named_children()]
        self._stages, self._device = nn.Sequential(*own.children()), device
        torch.empty(31 * 2**20, dtype=torch.uint8)  # as conceptgauge does, so that glibc reuses large blocks
        self.batch_size = self._fastest((4, 8, 16) if device == "cpu" else (32, 64, 128))

    def forward(self, photos: Sequence[Photo], last: str = "fc", passes: int = 1) -> None:
        with torch.inference_mode():
            for batch in self._batches(photos):
                for _ in range(passes):
                    self._stages[: self._names.index(last) + 1](batch).sum().item()

    def gradients(self, photos: Sequence[Photo], layer: str, target: int) -> None:
        cut = self._names.index(layer) + 1
        for batch in self._batches(photos):
            activations = self._stages[:cut](batch).requires_grad_()
            torch.autograd.grad(self._stages[cut:](activations)[:, target].sum(), activations)[0].sum().item()

    def _batches(self, photos: Sequence[Photo]) -> Iterator[Tensor]:
        for start in range(0, len(photos), self.batch_size):
            yield normalized([decode(photo) for photo in photos[start : start + self.batch_size]], self._device)

    def _fastest(self, sizes: Sequence[int]) -> int:
        """The sizes take turns, so that a slow spell of the machine does not choose."""
        seconds: dict[int, list[float]] = {size: [] for size in sizes}
        images = torch.rand(max(sizes), 224, 224, 3, device=self._device).permute(0, 3, 1, 2)
        with torch.inference_mode():
            for size in list(sizes) * 3:
                start = time.perf_counter()
                for batch in images.split(size):
                    self._stages(batch).sum().item()
                seconds[size].append(time.perf_counter() - start)
        return min(sizes, key=lambda size: min(seconds[size]))
