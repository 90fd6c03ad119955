"""Runs three pretrained models once on the data in ../shared/data, and keeps a few channels of a layer of each.

The recordings are in ~/.cache/conceptgauge-calibration, or in the folder that CALIBRATION_CACHE names.
"""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from filelock import FileLock
from PIL import Image
from torch import Tensor

import conceptgauge as cg

SHARED_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
CACHE = Path(os.environ.get("CALIBRATION_CACHE", Path.home() / ".cache" / "conceptgauge-calibration"))
VERSION = 1
"""Raise this when a recording changes."""

WIDTH = 64
PICTURE_SIDE = 32
SENTENCES = 1000
POSITIONS = 16

Recording: TypeAlias = dict[str, np.ndarray]
Network: TypeAlias = Callable[[Tensor], Tensor]
"""From normalised images to maps."""


@cache
def recording(name: str) -> Recording:
    """One of `RECORDERS`, which is made if the cache lacks it."""
    path = CACHE / f"{name}-{VERSION}.npz"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with torch.no_grad():
                arrays: dict[str, Any] = RECORDERS[name]()
            unfinished = path.with_suffix(".part.npz")
            np.savez(unfinished, **arrays)
            unfinished.rename(path)
    with np.load(path) as file:
        return dict(file)


def telling_channels(rows: Tensor) -> Tensor:
    """Eight channels each with the largest means, variances and outliers, and an even spread of the others."""
    kept: list[int] = []
    for size in (rows.mean(0).abs(), rows.var(0), rows.abs().amax(0)):
        largest = [channel for channel in size.argsort(descending=True).tolist() if channel not in kept]
        kept += largest[:8]
    others = [channel for channel in range(rows.shape[1]) if channel not in kept]
    spread = np.linspace(0, len(others) - 1, WIDTH - len(kept)).astype(int)
    return torch.tensor(sorted(kept + [others[place] for place in spread]))


def resnet() -> Network:
    """The last block of ResNet-18."""
    import timm

    model: Any = timm.create_model("resnet18.a1_in1k", pretrained=True)
    network: Network = model.eval().to(memory_format=torch.channels_last).forward_features
    return network


def dino() -> Network:
    """The patches of DINOv2's last block, before the final norm hides their outliers."""
    from transformers import AutoModel

    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    model.layernorm = torch.nn.Identity()

    def network(images: Tensor) -> Tensor:
        patches: Tensor = model(images).last_hidden_state[:, 1:]
        side = images.shape[-1] // model.config.patch_size
        return patches.transpose(1, 2).reshape(len(images), -1, side, side)

    return network


def photos(data: cg.Data, network: Network, size: int) -> Recording:
    """The maps of photos that are stretched to `size`, and small copies of the photos."""
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    batches = []
    pictures = []
    for samples in np.array_split(np.arange(len(data)), len(data) // 16):
        originals: list[Any] = [data.original(sample) for sample in samples]
        images = [image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR) for image in originals]
        pictures += [image.resize((PICTURE_SIDE, PICTURE_SIDE)) for image in images]
        pixels = (torch.tensor(np.stack(images)) / 255 - mean) / deviation
        batches.append(network(pixels.permute(0, 3, 1, 2)))
    maps = torch.cat(batches)
    channels = telling_channels(maps.movedim(1, -1).flatten(0, 2))
    return {"maps": maps[:, channels].contiguous().numpy(), "pictures": np.stack(pictures).transpose(0, 3, 1, 2)}


def birds(network: Network, size: int) -> Recording:
    """CUB's birds. Landmarks and boxes are shares of the photo's width and height."""
    data = cg.data.cub(SHARED_DATA / "cub", split="all")
    samples = range(len(data))
    sizes = np.array([data.frame(sample).original for sample in samples])
    return photos(data, network, size) | {
        "labels": np.unique(data.labels, return_inverse=True)[1],
        "attributes": data.concepts.values,
        "landmarks": np.stack([data.landmarks_at(sample) for sample in samples]) / sizes[:, None],
        "boxes": np.stack([data.box_at(sample) for sample in samples]) / np.tile(sizes, 2),
    }


def scenes(network: Network, size: int) -> Recording:
    """COCO's photos, with the category of each pixel of their small copies. 0 is unlabelled."""
    folder = SHARED_DATA / "coco_panoptic"
    files = sorted(folder.glob("*2017/*.jpg"))
    categories = []
    for file in files:
        with Image.open(folder / "semantic_masks" / file.parent.name / f"{file.stem}.png") as mask:
            categories.append(mask.resize((PICTURE_SIDE, PICTURE_SIDE), Image.Resampling.NEAREST))
    return photos(cg.Data(files), network, size) | {"categories": np.stack(categories)}


def sentences() -> Recording:
    """The last block of DistilGPT2 on the start of each sentence, after a BOS token. A tag is empty where none fits."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModel.from_pretrained("distilbert/distilgpt2").eval()
    model.ln_f = torch.nn.Identity()
    data = cg.data.conllu(SHARED_DATA / "ud_ewt" / "dev.conllu")
    long_enough = [sample for sample in range(len(data)) if len(data.words_at(sample)) >= 8]
    data = data.select(long_enough[:SENTENCES])
    texts = [f"{tokenizer.bos_token}{data.item(sample)}" for sample in range(len(data))]
    encoded = tokenizer(
        texts, max_length=POSITIONS, truncation=True, padding=True, return_offsets_mapping=True, return_tensors="pt"
    )
    is_real = encoded["attention_mask"].bool()
    # Padding comes last, so no token attends to it.
    rows = torch.cat([model(ids).last_hidden_state for ids in encoded["input_ids"].split(50)])
    ends = encoded["offset_mapping"][:, :, 1].numpy() - len(tokenizer.bos_token)
    tags = np.full(ends.shape, "", "U5")
    for sample in range(len(data)):
        for word in data.words_at(sample):
            tags[sample, (word.start < ends[sample]) & (ends[sample] <= word.end)] = word.label
    return {
        "rows": rows[:, :, telling_channels(rows[is_real])].contiguous().numpy(),
        "ids": encoded["input_ids"].numpy(),
        "is_real": is_real.numpy(),
        "tags": tags,
    }


RECORDERS: dict[str, Callable[[], Recording]] = {
    "cnn_birds": lambda: birds(resnet(), size=192),
    "vit_birds": lambda: birds(dino(), size=98),
    "lm_sentences": sentences,
    "cnn_scenes": lambda: scenes(resnet(), size=192),
}
