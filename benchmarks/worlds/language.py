"""Whole sentences of the layer "lm", for the task `next_token`.

data, fit_data = draw_sentences(trial)
trial.evaluate(language_model(), data, [cg.LossRecovered()], concepts=concepts, fit_data=fit_data)
"""

from functools import cache

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

import conceptgauge as cg
from worlds.networks import fitted_head
from worlds.recordings import recording
from worlds.trials import Trial

VOCABULARY = 50


class RecordedLanguageModel(nn.Sequential):
    """Takes the recorded rows beside the tokens. They are its layer "0"."""

    def forward(self, input_ids: Tensor, attention_mask: Tensor, rows: Tensor) -> Tensor:
        return super().forward(rows)


@cache
def _inputs() -> dict[str, Tensor]:
    """The commonest tokens keep an id of their own, and all others share 0."""
    sentences = recording("lm_sentences")
    ids, is_real = sentences["ids"], sentences["is_real"]
    commonest = pd.Series(ids[:, 1:][is_real[:, 1:]]).value_counts().index[: VOCABULARY - 1]
    small_ids = commonest.get_indexer(ids.ravel()).reshape(ids.shape) + 1
    columns = {"input_ids": small_ids, "attention_mask": is_real.astype(np.int64), "rows": sentences["rows"]}
    return {name: torch.tensor(column) for name, column in columns.items()}


@cache
def language_model() -> cg.Model:
    """A norm and a linear layer, fitted to the next token. The first position has the real model's huge outliers."""
    inputs = _inputs()
    norm = nn.LayerNorm(inputs["rows"].shape[2], elementwise_affine=False)
    has_next = inputs["attention_mask"][:, 1:].bool()
    head = fitted_head(norm(inputs["rows"][:, :-1][has_next]), inputs["input_ids"][:, 1:][has_next])
    return cg.Model(RecordedLanguageModel(nn.Identity(), norm, *head), task="next_token")


def draw_sentences(trial: Trial, count: int = 40) -> tuple[cg.Data, cg.Data]:
    """Data and fit data of `count` different sentences each, padded to 16 tokens."""
    inputs = _inputs()
    draws = []
    for chosen in trial.random.choice(len(inputs["rows"]), (2, count), replace=False):
        draws.append(cg.Data({name: column[chosen] for name, column in inputs.items()}))
    return draws[0], draws[1]
