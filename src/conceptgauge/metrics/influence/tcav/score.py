"""The TCAV score, and how each target's scores and tests become an outcome."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from conceptgauge.core import Chance, Context, Dots, Outcome, Score, Widening, as_floats, exact, ratio, table_of
from conceptgauge.errors import listing
from conceptgauge.models.tasks import Quantity
from conceptgauge.scores.verdicts import Verdicts, Veto
from conceptgauge.utilities.arrays import Array, defined_mean

_NO_SHARED_CLASS = "No class has two examples and two of the pool, so the concept cannot be told from the class."
_CAPTION = (
    "Verdicts are corrected by Holm's method. The test is of the mean derivative, "
    "which tells more than the score where chance alone often gives 0 or 1."
)


def positive_share(derivatives: Tensor, weights: Tensor) -> Tensor:
    """TCAV = |{x : S(x) > 0}| / |X|, where S(x) is the derivative along a concept's vector, as draws x concepts.

    `derivatives` is concepts x draws x inputs, and `weights` draws x inputs. Either may have one draw for all.
    A concept whose observed derivatives are all 0 is undefined.
    """
    rising = torch.einsum("cdi,di->dc", exact(derivatives > 0), weights)
    return ratio(rising, weights.sum(1, keepdim=True)).where(derivatives[:, 0].any(1), torch.nan)


@dataclass(frozen=True, eq=False)
class Influence:
    """Every concept's influence on one target.

    `draws` has the scores under each resample, and `rises` each input's part in them. `chance` holds the calibrated
    test, and `test` is the statistic and the p-value of the one that the user chose. `class_checks` has the table's
    columns on confounding, if the examples have classes.
    """

    draws: Tensor
    rises: Tensor
    chance: Chance
    test: tuple[Array, Array]
    effect_size: Any = torch.nan
    accuracy: Any = torch.nan
    class_checks: Mapping[str, Any] = field(default_factory=dict)

    @property
    def veto(self) -> Veto | None:
        """A confounded concept must also pass the test within classes."""
        checks = self.class_checks
        if not checks:
            return None
        applies = checks["confounded"].to_numpy(bool, na_value=False)
        return Veto(applies, checks["statistic_within_class"], checks["p_within_class"], _NO_SHARED_CLASS)


def tcav_outcome(
    context: Context,
    names: list[str],
    samples_of: Mapping[int, Array],
    influences: Iterable[Influence],
    output: Quantity,
    alpha: float,
) -> Outcome:
    """From the influence on each target in turn."""
    task = context.task
    scores = []
    tables = []
    rises = {}
    for (target, samples), influence in zip(samples_of.items(), influences, strict=True):
        target_name = task.names[target]
        followed = f"output {target_name}"
        if task.has_probabilities:
            followed = f"the {task.word_for(output)} of class {target_name}"
        statistic, p_value = influence.test
        chance = replace(influence.chance, alpha=alpha, draws=None)
        score = Score(
            "tcav",
            influence.draws,
            context.resamples.among(np.isin(np.arange(len(context.data)), samples)),
            for_each=names,
            suffix=f"/{target_name}" if len(samples_of) > 1 else "",
            rank=[as_floats(influence.draws[0]).copy(), np.nan_to_num(statistic)],
            chance=chance,
            family="calibrated",
            veto=influence.veto,
            bounds=(0, 1),
            widening=Widening(share=True, saturates=True),
            better="neither",
            meaning=partial(_meaning, names, followed),
            undefined="The derivative is zero for every input: the gradient or the concept's vector is zero.",
        ).thinned()
        chosen_test = chance.tested_by(statistic, p_value)
        scores += [score, replace(score, name="chosen", family="chosen", chance=chosen_test, listed=0)]
        columns = {"concept": names, "target": target_name, "score": score, "statistic": statistic, "p_value": p_value}
        columns |= {"effect_size": influence.effect_size, "accuracy": influence.accuracy, "n": len(samples)}
        tables.append(table_of({**columns, **influence.class_checks}))
        rises[target] = influence.rises.float().masked_fill(influence.draws[0].isnan(), torch.nan)
    table = pd.concat(tables, ignore_index=True)
    is_confounded = pd.Series(table.get("confounded", False), table.index).to_numpy(bool, na_value=False)

    def verdict_columns(verdicts: Mapping[str, Verdicts]) -> dict[str, Any]:
        calibrated, p_holm = verdicts["calibrated"], verdicts["chosen"].test_p
        is_significant = (p_holm < alpha) & (~is_confounded | (calibrated.veto_p < alpha))
        return {
            "p_holm": p_holm,
            "significant": pd.Series(is_significant, dtype="boolean").mask(np.isnan(p_holm)),
            "beyond_chance": pd.Series(calibrated.is_finding, dtype="boolean").mask(calibrated.findings == "untested"),
        }

    def importance_on(is_used: Array) -> dict[int | None, Array]:
        importance: dict[int | None, Array] = {}
        for target, samples in samples_of.items():
            if is_used[samples].any():
                importance[target] = as_floats(exact(rises[target][is_used[samples]]).mean(0))
        return importance | {None: defined_mean(np.reshape(list(importance.values()), (-1, len(names))), axis=0)}

    warnings = []
    if is_confounded.any():
        warnings.append(
            f"The examples of {listing(table['concept'][is_confounded].unique())} differ from the pool in class, so "
            "the vector also carries the class. The verdict needs the effect within classes too. "
            "To see what the concept alone does, use cace."
        )
    is_tested = any(np.isfinite(score.verdicts.test_p).any() for score in scores)
    chart = Dots(
        label="{concept}, class {target}" if len(samples_of) > 1 else "concept",
        value="score",
        axis="TCAV score",
        significant="beyond_chance" if is_tested else "",
        caption=_CAPTION if is_tested else "There is no test.",
    )
    return Outcome(
        title="TCAV",
        scores=scores,
        table=table,
        verdict_columns=verdict_columns,
        charts=[chart],
        warnings=warnings,
        importance=importance_on(np.ones(len(context.data), bool)),
        importance_on=importance_on,
    )


def _meaning(names: list[str], followed: str, row: int) -> str:
    return f"The share of inputs for which more of {names[row]!r} would raise {followed}."
