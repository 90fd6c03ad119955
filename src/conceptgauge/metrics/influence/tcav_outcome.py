"""TCAV's findings as scores and a table."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from conceptgauge.core import Chance, Context, Dots, Encoder, Outcome, Score, Widening, table_of
from conceptgauge.errors import listing
from conceptgauge.metrics.influence.tcav_scores import Finding
from conceptgauge.scores.verdicts import Verdicts, Veto
from conceptgauge.utilities.arrays import Array, defined_mean

_NO_SHARED_CLASS = "No class has two examples and two of the pool, so the concept cannot be told from the class."
_CAPTION = (
    "Verdicts are corrected by Holm's method. The test is of the mean derivative, "
    "which tells more than the score where chance alone often gives 0 or 1."
)


def _meaning(names: list[str], followed: str, row: int) -> str:
    return f"The share of inputs for which more of {names[row]!r} would raise {followed}."


def tcav_outcome(
    context: Context,
    encoder: Encoder,
    samples_of: Mapping[int, Array],
    findings: Iterable[tuple[int, int, Finding]],
    quantity: str,
    alpha: float,
) -> Outcome:
    """`findings` has each concept in turn, for each target in turn."""
    scores = []
    tables = []
    rises = {}
    for target, group in groupby(findings, key=itemgetter(0)):
        rows = [finding for *_, finding in group]
        target_name = context.task.names[target]
        followed = (
            f"the {quantity} of class {target_name}" if context.task.has_probabilities else f"output {target_name}"
        )
        own = {
            name: np.array([getattr(row, name) for row in rows])
            for name in ("statistic", "p_value", "effect_size", "accuracy")
        }
        confounded = pd.array([row.within_class.is_confounded for row in rows], dtype="boolean")
        within_class = np.array([(row.within_class.statistic, row.within_class.p_value) for row in rows]).T
        level, low, high, *test = np.array(
            [(row.chance.level, row.chance.low, row.chance.high, *(row.chance.test or (np.nan,) * 2)) for row in rows]
        ).T
        chance = Chance(
            level=level, low=low, high=high, test=tuple(test), is_tested=rows[0].chance.is_tested, alpha=alpha
        )
        score = Score(
            "tcav",
            np.stack([row.draws for row in rows], axis=1),
            context.resamples.among(np.isin(np.arange(len(context.data)), samples_of[target])),
            for_each=encoder.names,
            suffix=f"/{target_name}" if len(samples_of) > 1 else "",
            rank=[[row.draws[0] for row in rows], np.nan_to_num(own["statistic"])],
            chance=chance,
            family="calibrated",
            veto=Veto(confounded.fillna(False).to_numpy(bool), within_class[0], within_class[1], _NO_SHARED_CLASS),
            bounds=(0, 1),
            widening=Widening(share=True, saturates=True),
            better="neither",
            meaning=partial(_meaning, encoder.names, followed),
            undefined="The derivative is zero for every input: the gradient or the concept's vector is zero.",
        ).thinned()
        chosen_test = chance.tested_by(own["statistic"], own["p_value"])
        scores += [score, replace(score, name="chosen", family="chosen", chance=chosen_test, listed=0)]
        columns = {"concept": encoder.names, "target": target_name, "score": score, **own, "n": len(samples_of[target])}
        checks = {
            "confounded": confounded,
            "p_within_class": within_class[1],
            "statistic_within_class": within_class[0],
        }
        tables.append(table_of(columns | checks))
        rises[target] = np.stack([row.rises for row in rows], axis=1).astype(np.float32)
        rises[target][:, np.isnan(score.value)] = np.nan
    table = pd.concat(tables, ignore_index=True)
    is_confounded = table["confounded"].fillna(False).to_numpy(bool)
    if table["confounded"].isna().all():
        table = table.drop(columns=list(checks))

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
                importance[target] = defined_mean(rises[target][is_used[samples]], axis=0)
        return importance | {None: defined_mean(np.reshape(list(importance.values()), (-1, encoder.count)), axis=0)}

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
