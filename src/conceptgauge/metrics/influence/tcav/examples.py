"""TCAV for concepts with examples.

A concept's vector is a weighted sum of the examples' activations. So its derivatives follow from the examples' dot
products with the gradients, and no vector is ever formed. The weights add up to 0, so the examples can be centred,
which keeps float32 products precise. Where the layer is narrow, the products are kept as their two factors, so that
time and memory grow only linearly with the examples and the inputs.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from conceptgauge.core import Bootstrap, Chance, Context, Resamples, as_floats, exact, shuffles
from conceptgauge.engine.spool import Spool
from conceptgauge.metrics.influence.tcav.classifiers import Loss, fit_dual
from conceptgauge.metrics.influence.tcav.products import Products
from conceptgauge.metrics.influence.tcav.score import Influence, positive_share
from conceptgauge.metrics.influence.tcav.significance import Comparison, runs_statistic, two_sided
from conceptgauge.protocol.encoder import Examples
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.seeds import generator
from conceptgauge.utilities.tensors import on_device

Test: TypeAlias = Literal["welch", "one_sample", "two_sample"]
_PERMUTATIONS = 300


@dataclass(frozen=True, eq=False)
class _Runs:
    """A vector for each run, as `coefficients` on the examples in `members`; and their held-out accuracy."""

    members: Tensor
    coefficients: Tensor
    accuracy: Tensor

    def derivatives(self, products: Products) -> Tensor:
        """runs x inputs."""
        return products.mixed_for_each(self.coefficients, self.members)


class ExampleVectors:
    """The concepts' vectors: the difference of means, or after `repeat` one for each of some random sets."""

    def __init__(self, context: Context, examples: Examples, test: Test) -> None:
        self._context, self._examples, self._test = context, examples, test
        concepts = [on_device(rows, context.device) for rows in examples.positives]
        pools = [on_device(rows, context.device) for rows in examples.negatives]
        self._sides = list(zip(concepts, pools, strict=True))
        self._centre = next(examples.spool.blocks(range(min(examples.count, 8))))[1].mean(0)
        self._runs: list[_Runs] = []
        self._random_runs: dict[int, _Runs] = {}
        one_class = concepts[0].new_zeros(examples.count)
        classes = one_class - 1 if examples.classes is None else on_device(examples.classes, context.device)
        self._groups = np.arange(examples.count) if examples.groups is None else examples.groups
        groups = on_device(self._groups, context.device)
        self._overall = Comparison(concepts + pools, one_class, groups)
        self._within = Comparison(concepts + pools, classes, groups)
        self.is_confounded = self._within.is_confounded()
        # These draws depend only on how the members are grouped, which concepts often share.
        self._resampled = lru_cache(4)(partial(_resampled_means, context))
        self._dealt = lru_cache(1)(partial(_dealt_anew, context))

    def repeat(self, runs: int, vector: Loss | Literal["mean"], regularization: float) -> None:
        """Fit each concept against `runs` random sets, and for the two-sample test also one such set against another.

        Both sets are cut to one size, and a third of each is held out, by whole groups as far as that allows.
        """
        gram = self._gram()

        def fit(first: Tensor, second: Tensor, size: int) -> _Runs:
            trained = size - size // 3
            members = torch.cat([first[:, :trained], second[:, :trained]], dim=1)
            signs = exact([1, -1], self._context.device).repeat_interleave(trained)
            if vector == "mean":
                coefficients = signs.expand_as(members) / trained
                scores = gram.mixed_for_each(coefficients, members)
                intercepts = -scores.gather(1, members).mean(1, keepdim=True)  # midway between the sets
            else:
                coefficients, intercepts = fit_dual(gram, members, signs, vector, regularization)
                scores = gram.mixed_for_each(coefficients, members)
            of_first, of_second = (scores.gather(1, side[:, trained:size]) + intercepts for side in (first, second))
            return _Runs(members, coefficients, exact(torch.cat([of_first > 0, of_second < 0])).mean())

        for place, (concept, pool) in enumerate(self._sides):
            concept_rows, pool_rows = self._examples.positives[place], self._examples.negatives[place]
            has_random_pairs = self._test == "two_sample" and len(pool) >= 2
            size = min(len(concept), len(pool) // 2 if has_random_pairs else len(pool))
            stream = [self._context.random("random sets")] * runs
            drawn = pool[self._orders(stream, pool_rows)]
            self._runs.append(fit(concept[self._orders(stream, concept_rows)], drawn, size))
            if has_random_pairs:
                drawn = pool[self._orders([self._context.random("random pairs")] * runs, pool_rows)]
                self._random_runs[place] = fit(drawn[:, size:], drawn, size)

    def influence(self, gradients: Spool, samples: list[int]) -> Influence:
        """On the target that these samples have their gradients for."""
        products = self._products(gradients, samples)
        weights = exact(self._context.resamples.counts[:, samples])
        # The calibrated test compares the two groups' projections on the inputs' mean gradient.
        projections = products.row_means()
        test = self._overall.welch(projections)
        places = range(len(self._sides))
        permuted = torch.stack([self._permuted_scores(products, place) for place in places], dim=1)
        chance = Chance.from_draws(permuted).tested_by(*test)
        if self._runs:
            influence = self._of_runs(products, weights, chance)
        else:
            draws, rises = zip(*(self._of_means(products, weights, place) for place in places), strict=True)
            influence = Influence(torch.cat(draws, dim=1), torch.stack(rises, dim=1), chance, test)
        checks = {}
        if self.is_confounded.notna().any():
            statistic, p_value = self._within.welch(projections)
            checks = {"confounded": self.is_confounded, "p_within_class": p_value, "statistic_within_class": statistic}
        return replace(influence, effect_size=self._overall.effect_size(projections), class_checks=checks)

    def _products(self, gradients: Spool, samples: list[int]) -> Products:
        """Of the examples with the inputs' gradients, in whichever form is smaller."""
        count = self._examples.count
        if len(self._centre) * (count + len(samples)) < count * len(samples):
            return Products(self._activations, torch.cat([block.clone() for _, block in gradients.blocks(samples)]))
        products = self._centre.new_empty(count, len(samples))
        for inputs, slopes in gradients.blocks(samples):
            for rows, activations in self._centred(count):
                products[rows, inputs] = activations @ slopes.T
        return Products(products)

    @cached_property
    def _activations(self) -> Tensor:
        """examples x width, centred, in exact floats."""
        return torch.cat(
            [exact(block) - self._centre for _, block in self._examples.spool.blocks(range(self._examples.count))]
        )

    def _of_means(self, products: Products, weights: Tensor, place: int) -> tuple[Tensor, Tensor]:
        """The draws, and which inputs rise. The interval resamples inputs, examples and pool together."""
        concept, pool = self._sides[place]
        of_concept = self._resampled(self._grouping(self._examples.positives[place]), "concept")
        of_pool = self._resampled(self._grouping(self._examples.negatives[place]), "pool")
        mixes = torch.cat([of_concept, -of_pool], dim=1)
        derivatives = products.mixed(mixes[: len(weights)].to(products.dtype), torch.cat([concept, pool]))
        # The observed row is summed exactly, so that equal groups give 0.
        sums = [products.mixed(exact(torch.ones_like(side))[None], side)[0] for side in (concept, pool)]
        derivatives[0] = sums[0] / len(concept) - sums[1] / len(pool)
        return positive_share(derivatives[None], weights), derivatives[0] > 0

    def _of_runs(self, products: Products, weights: Tensor, chance: Chance) -> Influence:
        """The score is the mean over runs. Each resample of the inputs takes one run."""
        draws, rises, levels, statistics, freedoms = [], [], [], [], []
        for place, runs in enumerate(self._runs):
            derivatives = runs.derivatives(products)
            is_rising = exact(derivatives > 0)
            run_of_draw = torch.arange(len(weights), device=weights.device) % len(derivatives)
            shares = positive_share(derivatives[None, run_of_draw], weights)
            shares[0] = is_rising.mean().where(derivatives.any(), torch.nan)
            draws.append(shares)
            rises.append(is_rising.mean(0))
            # The sets are equally large, so permuting membership makes a vector as likely as its opposite.
            levels.append(exact(derivatives != 0).mean() / 2)
            random_scores = None
            if place in self._random_runs:
                random_scores = exact(self._random_runs[place].derivatives(products) > 0).mean(1)
            statistic, freedom = runs_statistic(is_rising.mean(1), random_scores)
            statistics.append(statistic)
            freedoms.append(freedom)
        assert chance.test is not None
        return Influence(
            torch.cat(draws, dim=1),
            torch.stack(rises, dim=1),
            replace(chance, level=as_floats(torch.stack(levels))),
            chance.test if self._test == "welch" else two_sided(torch.stack(statistics), freedoms),
            accuracy=torch.stack([runs.accuracy for runs in self._runs]),
        )

    def _permuted_scores(self, products: Products, place: int) -> Tensor:
        """The scores of the difference of means, with the groups dealt anew between the concept and the pool."""
        concept, pool = self._sides[place]
        rows = np.concatenate([self._examples.positives[place], self._examples.negatives[place]])
        is_of_concept = self._dealt(self._grouping(rows)) < len(concept)
        sizes = is_of_concept.sum(1, keepdim=True).to(products.dtype)
        mixes = torch.where(is_of_concept, 1 / sizes, -1 / (len(rows) - sizes))
        scores = exact(products.mixed(mixes, torch.cat([concept, pool])) > 0).mean(1)
        return scores.where(is_of_concept.any(1) & ~is_of_concept.all(1), torch.nan)

    def _grouping(self, rows: Array) -> tuple[int, ...]:
        """The groups of some examples, numbered as they appear."""
        return tuple(pd.factorize(self._groups[rows])[0].tolist())

    def _orders(self, generators: list[np.random.Generator], rows: Array) -> Tensor:
        """draws x `rows`: random orders of some examples, in which each group stands together."""
        groups = on_device(self._grouping(rows), self._context.device)
        places = shuffles(generators, int(groups.max()) + 1, groups.device).argsort()
        return places[:, groups].argsort(stable=True)

    def _gram(self) -> Products:
        """examples x examples of dot products."""
        count = self._examples.count
        if len(self._centre) <= count:  # the matrix is singular, and float32 rounding would matter
            return Products(self._activations, self._activations)
        gram = self._centre.new_empty(count, count)
        for rows, activations in self._centred(count):
            gram[rows, rows] = activations @ activations.T
            for columns, earlier in self._centred(rows.start):
                gram[rows, columns] = activations @ earlier.T
                gram[columns, rows] = gram[rows, columns].T
        return Products(gram)

    def _centred(self, count: int) -> Iterator[tuple[slice, Tensor]]:
        """The first `count` examples' activations, a block at a time."""
        for rows, activations in self._examples.spool.blocks(range(count)):
            yield rows, activations.sub_(self._centre)


def _resampled_means(context: Context, groups: tuple[int, ...], label: str) -> Tensor:
    """draws x examples: the weights that give one side's mean in each resample of its `groups`."""
    bootstrap = Bootstrap(len(groups), context.random.seed_for("tcav"), groups=groups, label=label)
    weights = Resamples(bootstrap, context.device).weights
    return weights.div_(weights.sum(1, keepdim=True))


def _dealt_anew(context: Context, groups: tuple[int, ...]) -> Tensor:
    generators = [generator(context.random.seed, "tcav")] * _PERMUTATIONS
    return shuffles(generators, len(groups), context.device, groups=np.array(groups))
