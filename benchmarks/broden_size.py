"""Peak memory of `unit_iou` at Broden's size, on generated activations and masks. Linux only.

    python benchmarks/broden_size.py [--images 63000]

The 2,048 x 7 x 7 activations take 0.4 MB for each image in the temporary folder: 25 GB at full size.
"""

import argparse
import resource
import time

import numpy as np
import torch

import conceptgauge as cg
from conceptgauge.data.framing import Frame
from conceptgauge.data.masks import MaskSource, SampleMasks

UNITS, CONCEPTS, CHANNELS = 2048, 1197, 16


class Boxes(MaskSource):
    """Ten boxes in each image, of random concepts in six categories."""

    names = tuple(f"concept {number}" for number in range(CONCEPTS))
    categories = tuple(f"category {number % 6}" for number in range(CONCEPTS))
    default_union = "netdissect"

    def read(self, index: int, frame: Frame, size: tuple[int, int]) -> SampleMasks:
        random, planes = np.random.default_rng(index), np.zeros((10, *size), bool)
        for plane, (top, left) in zip(planes, random.integers(0, size[0] // 2, (10, 2)), strict=True):
            plane[top : top + size[0] // 2, left : left + size[1] // 2] = True
        return SampleMasks(np.sort(random.choice(CONCEPTS, 10, replace=False)), planes)


class Smooth(torch.utils.data.Dataset[torch.Tensor]):
    """Inputs that vary more between images than within one, as a deep layer's do."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> torch.Tensor:
        random = np.random.default_rng(index)
        return torch.tensor(2 * random.normal(size=(CHANNELS, 1, 1)) + random.normal(size=(CHANNELS, 7, 7))).float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=63_000)
    count = parser.parse_args().images
    torch.manual_seed(0)
    model, start = torch.nn.Sequential(torch.nn.Conv2d(CHANNELS, UNITS, 1)), time.perf_counter()
    data = cg.Data(Smooth(count), masks=Boxes())
    report = cg.evaluate(model, data, concepts=cg.Units("0"), metrics=cg.UnitIoU(mask_size=112), device="cpu")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{report!r}\n{count:,} images, {CONCEPTS:,} concepts, {UNITS:,} units")
    print(f"{time.perf_counter() - start:.0f} s, peak memory {peak:.2f} GB")


if __name__ == "__main__":
    main()
