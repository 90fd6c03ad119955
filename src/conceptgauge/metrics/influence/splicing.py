"""The model's loss, and its divergence from its own predictions, when a layer's counted positions are replaced."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import Batch, Context, as_floats
from conceptgauge.models.tasks import Task
from conceptgauge.protocol.positions import Positions
from conceptgauge.utilities.arrays import Array, as_array

# How many logits are made, and how many are scored, at once: a whole batch's would take gigabytes. On a CPU, the first
# is what the allocator can reuse, and the second what stays in the processor's cache.
_CPU_LOGITS = (30 * 2**18, 2**18)
_ACCELERATOR_LOGITS = (2**26, 2**26)


def spliced_losses(
    context: Context, batch: Batch, positions: Positions, replacements: Sequence[Tensor]
) -> dict[str, Array]:
    """Each sample's number of `predictions`, and their summed `loss` and `kl` as samples x (1 + replacements).

    The first column is the model's own. A replacement is counted rows x channels, or one vector for all.
    """
    features = batch.features(positions.layer)
    mask = positions.mask(batch)
    versions = [features.values, *(features.values.index_put((mask,), rows) for rows in replacements)]
    if context.task.name == "next_token":
        owners, losses, divergences = _of_tokens(context, batch, positions, versions)
    else:
        rest = context.model.head(positions.layer).bind(features, batch.loaded_inputs)
        owners, losses, divergences = _of_labels(context.task, batch.labels, [rest(values) for values in versions])
    membership = np.arange(len(batch.samples))[:, None] == owners
    return {
        "predictions": membership.sum(1),
        "loss": membership @ as_floats(losses),
        "kl": membership @ as_floats(divergences),
    }


def _of_tokens(
    context: Context, batch: Batch, positions: Positions, versions: list[Tensor]
) -> tuple[Array, Tensor, Tensor]:
    head = context.model.token_head(positions.layer)
    tokens = context.model.tokens(batch.inputs)
    assert tokens is not None
    predicts = tokens.predicts
    next_tokens = tokens.ids.roll(-1, dims=1)[predicts]
    rest = head.bind(batch.inputs)
    states = torch.stack([rest(values)[predicts] for values in versions], dim=1)
    made_at_once, scored_at_once = _CPU_LOGITS if states.device.type == "cpu" else _ACCELERATOR_LOGITS
    logits_in_row = len(versions) * head.vocabulary
    scores = []
    for rows in torch.arange(len(states), device=states.device).split(max(made_at_once // logits_in_row, 1)):
        logits = head.logits(states[rows].flatten(0, 1)).unflatten(0, (len(rows), len(versions)))
        step = max(scored_at_once // logits_in_row, 1)
        for few_logits, truth in zip(logits.split(step), next_tokens[rows].split(step), strict=True):
            scores.append(_loss_and_divergence(few_logits.log_softmax(2), truth))
    losses, divergences = torch.cat(scores, dim=1)
    return as_array(predicts).nonzero()[0], losses, divergences


def _of_labels(task: Task, labels: Array, outputs: list[Tensor]) -> tuple[Array, Tensor, Tensor]:
    """Under `multilabel`, each known label is a prediction between no and yes."""
    is_known = labels >= 0
    known = torch.as_tensor(is_known, device=outputs[0].device)
    truth = torch.as_tensor(labels[is_known].astype(np.int64), device=known.device)
    versions = []
    for logits in outputs:
        if not task.has_one_class:
            logits = torch.stack([-logits, logits], dim=-1)
        versions.append(task.followed(logits, "log_probability")[known])
    losses, divergences = _loss_and_divergence(torch.stack(versions, dim=1), truth)
    return is_known.nonzero()[0], losses, divergences


def _loss_and_divergence(log_probabilities: Tensor, truth: Tensor) -> Tensor:
    """2 x predictions x versions, from predictions x versions x outcomes. The first version is the model's own."""
    losses = -log_probabilities[torch.arange(len(truth), device=truth.device), :, truth]
    log_probabilities.clamp_(min=-1e30)  # a model may rule a token out, and 0 times infinity is NaN
    clean = log_probabilities[:, :1].clone()
    divergences = -log_probabilities.sub_(clean).mul_(clean.exp()).sum(2)
    return torch.stack([losses, divergences])
