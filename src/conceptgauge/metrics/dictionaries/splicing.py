"""The model's loss, and its divergence from its own predictions, when a layer's counted positions are replaced."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import Array, Batch, Context, Task, as_array, as_floats
from conceptgauge.metrics.dictionaries.positions import Positions

_LOGITS_AT_ONCE = 2**24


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
    states = [rest(values)[predicts] for values in versions]
    losses = []
    divergences = []
    # The logits of a whole batch would take gigabytes.
    for rows in torch.arange(len(next_tokens), device=predicts.device).split(
        max(_LOGITS_AT_ONCE // head.vocabulary, 1)
    ):
        scorer = _Scorer(next_tokens[rows])
        for of_version in states:
            scorer.add(head.logits(of_version[rows]).log_softmax(1))
        losses.append(torch.stack(scorer.losses, dim=1))
        divergences.append(torch.stack(scorer.divergences, dim=1))
    return as_array(predicts).nonzero()[0], torch.cat(losses), torch.cat(divergences)


def _of_labels(task: Task, labels: Array, outputs: list[Tensor]) -> tuple[Array, Tensor, Tensor]:
    """Under `multilabel`, each known label is a prediction between no and yes."""
    is_known = labels >= 0
    known = torch.as_tensor(is_known, device=outputs[0].device)
    scorer = _Scorer(torch.as_tensor(labels[is_known].astype(np.int64), device=known.device))
    for logits in outputs:
        if not task.has_one_class:
            logits = torch.stack([-logits, logits], dim=-1)
        scorer.add(task.followed(logits, "log_probability")[known])
    return is_known.nonzero()[0], torch.stack(scorer.losses, dim=1), torch.stack(scorer.divergences, dim=1)


class _Scorer:
    """Scores versions of some predictions one at a time. The first is the model's own."""

    def __init__(self, truth: Tensor) -> None:
        self._truth = truth
        self._clean: tuple[Tensor, Tensor] | None = None
        self.losses: list[Tensor] = []
        self.divergences: list[Tensor] = []

    def add(self, log_probabilities: Tensor) -> None:
        """Takes predictions x outcomes, and overwrites them."""
        self.losses.append(-log_probabilities.gather(1, self._truth[:, None])[:, 0])
        log_probabilities.clamp_(min=-1e30)  # a model may rule a token out, and 0 times infinity is NaN
        if self._clean is None:
            self._clean = log_probabilities, log_probabilities.exp()
            self.divergences.append(torch.zeros_like(self.losses[0]))
            return
        clean_logs, clean_probabilities = self._clean
        self.divergences.append(-log_probabilities.sub_(clean_logs).mul_(clean_probabilities).sum(1))
