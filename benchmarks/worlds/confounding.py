"""Synthetic data whose concepts go with the class."""

import torch

import conceptgauge as cg
from worlds.trials import Trial


def confounded(trial: Trial, count: int) -> tuple[cg.Data, torch.Tensor]:
    """Inputs of real evidence and of artefacts that each agree with the class eight times in ten, and weights."""
    labels = torch.tensor(trial.random.integers(2, size=count))
    agrees = torch.tensor(trial.random.random((count, trial.concepts)) < 0.8)
    artefacts = torch.where(agrees, labels[:, None], 1 - labels[:, None])
    inputs = torch.column_stack([2 * labels - 1 + trial.normal(count), 2 * artefacts - 1])
    weights = torch.zeros(2, 1 + trial.concepts)
    weights[1, :2] = torch.tensor([1, 1.5 * trial.planted])
    return cg.Data(inputs, labels=labels, concepts=artefacts, concept_types="binary"), weights
