"""Scores that are tested together: their correction, and which of their rows become results."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from conceptgauge.scores.result import Result
from conceptgauge.scores.score import Score
from conceptgauge.scores.verdicts import Verdicts, holm
from conceptgauge.utilities.arrays import Array


def corrected_verdicts(scores_by_set: Sequence[Sequence[Score]]) -> dict[Score, Verdicts]:
    """Holm's correction within each family. Without a named one, that is a concept set's scores of one name."""
    families: dict[Hashable, list[Score]] = {}
    for place, scores in enumerate(scores_by_set):
        for score in scores:
            families.setdefault(score.family or (place, score.name), []).append(score)
    verdicts = {}
    for family in families.values():
        test_p = _holm_together([score.verdicts.test_p for score in family])
        veto_p = _holm_together([score.veto.p_value if score.veto else score.verdicts.veto_p for score in family])
        for score, of_test, of_veto in zip(family, test_p, veto_p, strict=True):
            verdicts[score] = score.verdicts.corrected(of_test, of_veto, score.veto, score.baseline.alpha)
    return verdicts


def listed_results(scores: Sequence[Score], verdicts: Mapping[Score, Verdicts]) -> list[Result]:
    """A result for each score without rows, and for the highest rows of the scores of each name."""
    by_name: dict[str, list[Score]] = {}
    for score in scores:
        by_name.setdefault(score.name, []).append(score)
    results = []
    for blocks in by_name.values():
        if blocks[0].for_each is None:
            results += [score.result_at(0, verdicts[score]) for score in blocks]
            continue
        starts = np.cumsum([0, *(len(score.value) for score in blocks)])
        for place in np.lexsort(np.hstack([score.rank_keys for score in blocks]))[: blocks[0].listed]:
            block = np.searchsorted(starts, place, "right") - 1
            results.append(blocks[block].result_at(int(place - starts[block]), verdicts[blocks[block]]))
    return results


def _holm_together(parts: Sequence[Array]) -> list[Array]:
    return np.split(holm(np.concatenate(parts)), np.cumsum([len(part) for part in parts])[:-1])
