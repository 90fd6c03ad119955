"""Concept activation vectors from examples."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import AfterValidator
from torch.nn.functional import normalize

from conceptgauge.arrays import Array
from conceptgauge.concepts.base import Concepts
from conceptgauge.concepts.coders import Linear
from conceptgauge.concepts.encoder import Encoder, Examples
from conceptgauge.concepts.example_data import Joined, example_groups, read_examples
from conceptgauge.data.dataset import Data
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Contribution, Rows, Spooled
from conceptgauge.errors import InputError, count_of
from conceptgauge.models.layout import Features
from conceptgauge.models.trace import Needs
from conceptgauge.options import existing_path

_FEW_EXAMPLES = 10


def _resolved(source: Any) -> Any:
    if isinstance(source, Mapping):
        return {name: _resolved(part) for name, part in source.items()}
    return existing_path(source) if isinstance(source, str | Path) else source


@dataclass(frozen=True, eq=False)
class _Plan:
    data: Data
    names: list[str]
    positives: list[Array]
    negatives: list[Array]


class CAVs(Concepts):
    """Each concept's vector is the mean activation of its examples minus that of a pool of random ones.

    TCAV uses the vector of the flattened layer; for texts, that of the mean token. Other metrics use its mean over
    positions as a unit direction, with a score of 0 midway between the two groups.
    """

    kind: ClassVar[str] = "cavs"

    examples: Annotated[Any, AfterValidator(_resolved)] = None
    """A folder with a subfolder of images, or a text file of lines, for each concept; or a dict from name to a folder
    or to samples. Default: the concept labels of fit_data, each concept's positives against its negatives."""
    random: Annotated[Any, AfterValidator(_resolved)] = None
    """The pool: everything under a folder, a text file, or samples."""
    relative: bool = False
    """Instead of a pool: compare each concept with the other concepts' examples."""

    def _count(self, run: Run) -> int:
        return len(self._plan(run).names)

    def _fit(self, run: Run) -> Steps[Encoder]:
        plan, site = self._plan(run), self._site
        layout = run.network.layout(site)
        flattened = not layout.padded and not isinstance(run.network.sample(1), list)

        def update(batch: Batch) -> dict[str, Contribution]:
            features = batch.trace.features(site)
            means = features.mean()
            return {"means": Rows(means), "activations": Spooled(features if flattened else Features(means[:, None]))}

        def read() -> Steps[Any]:
            return (yield Pass(plan.data, update, Needs((site,)), keep=plan.data is run.fit_data))

        state = yield from run.refit(0).once(("examples", id(plan.data), site), read)
        positives, negatives, warnings = _without_copies(plan, run.contents(plan.data))
        groups = [
            [
                torch.as_tensor(state["means"][rows[run.resampled(len(rows), side, name)]]).double().mean(0)
                for name, rows in zip(plan.names, sides, strict=True)
            ]
            for side, sides in (("concept", positives), ("pool", negatives))
        ]
        concept, pool = map(torch.stack, groups)
        vectors = normalize(concept - pool, eps=1e-300)
        return self._encoder(
            Linear(vectors, -(vectors * (concept + pool) / 2).sum(1)),
            len(vectors),
            given_names=tuple(plan.names),
            scale="logit",
            fitted_on_fit_data=self.examples is None,
            examples=Examples(state["activations"], len(plan.data), positives, negatives, flattened),
            warnings=tuple(warnings),
        )

    def _plan(self, run: Run) -> _Plan:
        if self.examples is None:
            return _labelled_plan(run)
        if self.relative == (self.random is not None):
            raise InputError("give either a `random` pool or relative=true.")
        # Sets at several layers share their examples, and so one pass.
        key = ("example data", _identity(self.examples), _identity(self.random))
        names, data = run.remembered(key, lambda: self._read(run))
        positives = data.parts[: len(names)]
        if self.relative and len(names) < 2:
            raise InputError("relative vectors need at least two concepts.")
        others = (
            [np.concatenate(positives[:own] + positives[own + 1 :]) for own in range(len(names))]
            if self.relative
            else []
        )
        return _Plan(data, names, positives, others or [data.parts[-1]] * len(names))

    def _read(self, run: Run) -> tuple[list[str], Joined]:
        groups = example_groups(self.examples)
        sources = [*groups.items(), *([] if self.random is None else [("random", self.random)])]
        return list(groups), Joined([read_examples(name, source, like=run.data) for name, source in sources])


def _identity(source: Any) -> Any:
    if isinstance(source, Mapping):
        return tuple((name, _identity(part)) for name, part in source.items())
    return source if isinstance(source, Path) else id(source)


def _labelled_plan(run: Run) -> _Plan:
    data = run.require_fit_data("Without `examples`, a set of CAVs")
    if not data.has("concepts"):
        raise InputError("give `examples`, or fit_data with concept labels.")
    labels = data.concepts
    discrete = [concept.type != "continuous" for concept in labels.concepts for _ in concept.score_names]
    columns = {
        name: column
        for name, column, usable in zip(labels.score_names, labels.targets().T, discrete, strict=True)
        if usable and min((column == 0).sum(), (column == 1).sum()) >= 2
    }
    if not columns:
        raise InputError("no concept in fit_data has at least two positive and two negative samples.")
    positives, negatives = ([np.flatnonzero(column == value) for column in columns.values()] for value in (1, 0))
    return _Plan(data, list(columns), positives, negatives)


def _without_copies(plan: _Plan, contents: Mapping[int, bytes]) -> tuple[list[Array], list[Array], list[str]]:
    """Copies are not independent examples, and would make the test too sure of itself."""

    def distinct(rows: Array) -> dict[bytes, int]:
        return {contents[row]: row for row in reversed(rows.tolist())}

    positives, negatives, warnings = [], [], []
    for name, own, other in zip(plan.names, plan.positives, plan.negatives, strict=True):
        concept, pool = distinct(own), distinct(other)
        for group, copies in ((repr(name), len(own) - len(concept)), ("The pool", len(other) - len(pool))):
            if copies:
                warnings.append(f"{group} has {count_of(copies, 'identical duplicate')}; each example counts once.")
        if shared := len(concept.keys() & pool.keys()):
            warnings.append(f"{name!r} shares {count_of(shared, 'example')} with the pool that it is compared with.")
        if min(len(concept), len(pool)) < _FEW_EXAMPLES:
            warnings.append(
                f"{name!r} has {len(concept)} examples against {len(pool)}: too few for a steady vector or test."
            )
        positives.append(np.sort(list(concept.values())))
        negatives.append(np.sort(list(pool.values())))
    return positives, negatives, list(dict.fromkeys(warnings))
