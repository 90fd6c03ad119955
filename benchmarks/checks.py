"""How often subgroups and release checks find something on Derm7pt, where there is nothing and where there is.

    python benchmarks/checks.py DERM7PT_FOLDER [--trials 300] [--shuffles 1000]

Each concept is predicted from the table's other columns, by logistic regression. Subgroups are tried on all 1,011
cases with cross-validated predictions, and checks on the 395 test cases with models that are fitted on the others.
"""

import argparse
from collections.abc import Iterable, Iterator
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

import conceptgauge as cg
from conceptgauge.data.readers.derm7pt import read_cases

FEATURES = ["diagnosis", "elevation", "sex", "location", "level_of_diagnostic_difficulty", "management"]
SITE, CONCEPT = "lower limbs", "pigment_network"
RETRAINED = 16


class Derm7pt:
    def __init__(self, folder: Path) -> None:
        meta = next(folder.rglob("meta.csv"))
        cases, labels, _ = read_cases(meta, "all", grouped=True)
        self.cases = cases.reset_index(drop=True)
        self.truth = self.cases[labels.names]
        self.test = pd.read_csv(meta.with_name("test_indexes.csv"))["indexes"].to_numpy()
        self.training = np.setdiff1d(self.cases.index, self.test)

    def predicted(self, fitted_on: np.ndarray, rows: np.ndarray) -> pd.DataFrame:
        scores = {}
        for name, column in self.truth.items():
            inputs = pd.get_dummies(self.cases[[*FEATURES, *self.truth.columns.drop(name)]]).to_numpy(float)
            model = LogisticRegression(max_iter=500).fit(inputs[fitted_on], column[fitted_on])
            for value, own in zip(model.classes_, model.predict_proba(inputs[rows]).T, strict=True):
                scores[f"{name}::{value}"] = own
        return pd.DataFrame(scores, index=rows)


def spoilt(predicted: pd.DataFrame, chosen: np.ndarray, random: np.random.Generator, prefix: str = "") -> pd.DataFrame:
    """The chosen cases get another case's predictions, of all concepts or of one."""
    others = predicted.iloc[random.permutation(len(predicted))].set_axis(predicted.index)
    return predicted.mask(np.outer(chosen, predicted.columns.str.startswith(prefix)), others)


def print_rate(title: str, trials: Iterable[tuple[bool, float]]) -> None:
    hits, rises = np.array(list(trials)).T
    print(f"| {title} | {rises.mean():+.3f} | {hits.sum():.0f} of {len(hits)} ({hits.mean():.1%}) |", flush=True)


def meaningless_audits(data: Derm7pt, predicted: pd.DataFrame, shuffles: int) -> Iterator[tuple[bool, float]]:
    """Whether there is any finding. Each column of subgroups is tested on its own, so one run serves all shuffles."""
    sites = data.cases["location"].to_numpy()
    columns = {f"sites {trial}": np.random.default_rng([1, trial]).permutation(sites) for trial in range(shuffles)}
    report = cg.evaluate_tables(predicted, data.truth.join(pd.DataFrame(columns)), subgroups=list(columns))
    for _, rows in report.subgroups.groupby("by"):
        yield rows["verdict"].isin(["better", "worse"]).any(), rows["difference"][rows["subgroup"] == SITE].iloc[0]


def audits(data: Derm7pt, predicted: pd.DataFrame, share: float, trials: int) -> Iterator[tuple[bool, float]]:
    """Whether a site is found worse if this share of its cases is spoilt."""
    for trial in range(trials):
        random = np.random.default_rng([1, trial])
        sites = random.permutation(data.cases["location"].to_numpy())
        own = spoilt(predicted, (sites == SITE) & (random.random(len(sites)) < share), random)
        table = cg.evaluate_tables(own, data.truth.assign(site=sites), subgroups="site", seed=trial).subgroups
        rows = table[table["subgroup"] == SITE]
        yield (rows["verdict"] == "worse").any(), rows["difference"].iloc[0]


def checked(new: cg.Report, old: cg.Report, score: str = "error", tolerance: float = 0.01) -> tuple[bool, float]:
    """Whether the check fails, and how much the mean error rose, or one concept's."""
    errors = [report["concept_accuracy"].table.set_index("concept")["error"] for report in (new, old)]
    rises = errors[0] - errors[1]
    return not cg.check(new, against=old, tolerance=tolerance), rises.get(score, rises.mean())


def print_checks(data: Derm7pt, trials: int) -> None:
    random = np.random.default_rng(2)
    truth = data.truth.loc[data.test]
    fits = [data.predicted(random.choice(data.training, len(data.training)), data.test) for _ in range(RETRAINED)]
    runs = [cg.evaluate_tables(own, truth) for own in fits]

    def of_equal_quality() -> tuple[bool, float]:
        first, second = (fits[place] for place in random.choice(RETRAINED, 2, replace=False))
        swaps = np.broadcast_to(random.random((len(truth), 1)) < 0.5, first.shape)
        new, old = (cg.evaluate_tables(own, truth) for own in (first.mask(swaps, second), second.mask(swaps, first)))
        return checked(new, old, tolerance=0)

    def of_lower_quality(share: float, concept: str) -> tuple[bool, float]:
        new, old = random.choice(RETRAINED, 2, replace=False)
        own = spoilt(fits[new], random.random(len(truth)) < share, random, concept)
        return checked(cg.evaluate_tables(own, truth), runs[old], concept)

    print_rate("two models trade half their predictions, no tolerance", (of_equal_quality() for _ in range(trials)))
    print_rate("retrained on resampled cases", (checked(*pair) for pair in permutations(runs, 2)))
    for share, concept in ((0.1, ""), (0.2, ""), (0.5, CONCEPT)):
        title = f"retrained, and {share:.0%} of {concept or 'all concepts'} spoilt"
        print_rate(title, (of_lower_quality(share, concept) for _ in range(trials // 6)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--shuffles", type=int, default=1000)
    options = parser.parse_args()
    data = Derm7pt(options.folder)
    folds = KFold(5, shuffle=True, random_state=0).split(data.cases)
    predicted = pd.concat([data.predicted(*fold) for fold in folds]).sort_index()
    print("| world | rise in error | found |\n|---|---|---|")
    print_rate("shuffled sites", meaningless_audits(data, predicted, options.shuffles))
    for share in (0.25, 0.5):
        print_rate(f"{share:.0%} of one site spoilt", audits(data, predicted, share, options.trials // 6))
    print_checks(data, options.trials)


if __name__ == "__main__":
    main()
