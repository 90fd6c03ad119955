"""Concept accuracy and leakage of a small bottleneck, with and without intervals, as in a training loop.

python benchmarks/values_alone.py
"""

from functools import partial

import numpy as np
import torch
from timing import HEADING, print_ratios
from torch import nn

import conceptgauge as cg

SAMPLES, CONCEPTS, CLASSES = 254, 66, 10


def evaluation() -> partial[cg.Report]:
    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=SAMPLES)
    truth = random.random((SAMPLES, CONCEPTS)) < random.beta(0.5, 1.5, (CLASSES, CONCEPTS))[labels]
    logits = torch.tensor(4 * truth - 2 + random.normal(size=truth.shape), dtype=torch.float32)
    model = nn.Sequential(nn.Sigmoid(), nn.Linear(CONCEPTS, CLASSES))
    data = cg.Data(logits, labels=labels, concepts=truth)
    metrics = [cg.ConceptAccuracy(), cg.Leakage()]
    return partial(cg.evaluate, model, data, concepts=cg.Units("0"), metrics=metrics, device="cpu", progress=False)


if __name__ == "__main__":
    evaluate = evaluation()
    evaluate()  # loads the libraries
    print(HEADING)
    print_ratios("accuracy and leakage", {"full": evaluate, "values alone": partial(evaluate, intervals=False)}, 15)
