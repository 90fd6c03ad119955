"""The processor time of `leakage` on 5,000 samples with 112 concepts and 200 classes, against a ResNet-18's pass.

    python benchmarks/leakage.py [--images 5000]

The pass is over images that are in memory already, in channels-last, and its time is scaled from `--images` to 5,000.
"""

import argparse
import time

import numpy as np
import timm
import torch
from torch import nn

import conceptgauge as cg

SAMPLES, CONCEPTS, CLASSES = 5000, 112, 200
BATCH = 8


def resnet_seconds(images: int) -> float:
    model = timm.create_model("resnet18").eval().to(memory_format=torch.channels_last)
    batch = torch.rand(BATCH, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    batches = max(images // BATCH, 1)
    with torch.inference_mode():
        model(batch)
        start = time.process_time()
        for _ in range(batches):
            model(batch)
    return (time.process_time() - start) * SAMPLES / (batches * BATCH)


def leakage_seconds(missing: float) -> float:
    """The whole of `evaluate`, on scores that are the model's inputs."""
    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=SAMPLES)
    truth = (random.random((SAMPLES, CONCEPTS)) < random.beta(0.5, 1.5, (CLASSES, CONCEPTS))[labels]).astype(float)
    scores = torch.tensor(4 * truth - 2 + random.normal(size=truth.shape), dtype=torch.float32)
    truth[random.random(truth.shape) < missing] = np.nan
    model = nn.Sequential(nn.Identity(), nn.Linear(CONCEPTS, CLASSES))
    data = cg.Data(scores, labels=labels, concepts=truth)
    start = time.process_time()
    cg.evaluate(model, data, concepts=cg.Units("0"), metrics=[cg.Leakage()], device="cpu", progress=False)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=SAMPLES)
    resnet = resnet_seconds(parser.parse_args().images)
    print(f"ResNet-18: {resnet:.1f} s")
    for title, missing in (("all labels", 0.0), ("a tenth of the labels missing", 0.1)):
        seconds = leakage_seconds(missing)
        print(f"leakage, {title}: {seconds:.1f} s, {seconds / resnet:.3f} of the pass")


if __name__ == "__main__":
    main()
