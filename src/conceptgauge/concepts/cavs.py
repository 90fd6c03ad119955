"""Concept activation vectors from examples."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import AfterValidator
from torch import Tensor
from torch.nn.functional import normalize

from conceptgauge.core import (
    Batch,
    Concepts,
    Context,
    Contribution,
    Data,
    Encoder,
    Features,
    InputError,
    Layer,
    LinearCoder,
    Needs,
    Outline,
    Pass,
    Rows,
    Steps,
    exact,
)
from conceptgauge.data.examples import read_examples
from conceptgauge.engine.state import Spooled
from conceptgauge.errors import count_of, printable
from conceptgauge.protocol.encoder import Examples
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.options import existing_path

_FEW_EXAMPLES = 10


def _resolved(source: Any) -> Any:
    if isinstance(source, Mapping):
        return {name: _resolved(part) for name, part in source.items()}
    if isinstance(source, str | Path):
        return existing_path(source)
    return source


@dataclass(frozen=True, eq=False)
class _Sides:
    """For each concept, which samples of `data` are its examples, and which its pool; and their classes and groups."""

    data: Data
    names: list[str]
    positives: list[Array]
    negatives: list[Array]
    classes: Array | None
    groups: Array


class CAVs(Concepts):
    """Each concept's vector is the mean activation of its examples minus that of a pool of random ones.

    TCAV uses the vector of the flattened layer; for texts, that of the mean token. Other metrics use its mean over
    positions as a unit direction, with a score of 0 midway between the two groups.

    Examples:
        >>> striped, anything = torch.rand(50, 3, 32, 32), torch.rand(500, 3, 32, 32)
        >>> concepts = cg.CAVs("layer3", examples={"striped": striped}, random=anything)
    """

    kind: ClassVar[str] = "cavs"

    examples: Annotated[Any, AfterValidator(_resolved)] = None
    """A folder with a subfolder of images, or a text file of lines, for each concept; or a dict from name to a folder
    or to samples. Default: the concept labels of fit_data, each concept's positives against its negatives."""
    random: Annotated[Any, AfterValidator(_resolved)] = None
    """The pool: everything under a folder, a text file, or samples."""
    relative: bool = False
    """Instead of a pool: compare each concept with the other concepts' examples."""

    def prepare_concepts(self, context: Context, layer: Layer) -> Outline:
        names = self._sides(context).names
        return Outline(count=len(names), names=names, has_examples=True)

    def fit_concepts(self, context: Context, layer: Layer) -> Steps[Encoder]:
        sides = self._sides(context)
        reads_text = context.has_model and isinstance(context.model.sample(1), list)
        flattened = not layer.is_padded and not reads_text

        def update(batch: Batch) -> dict[str, Contribution]:
            features = batch.features(layer)
            means = features.mean()
            if not flattened:
                features = Features(means[:, None])
            return {"means": Rows(means), "activations": Spooled(features)}

        def read() -> Steps[Any]:
            return (yield Pass(sides.data, update, Needs([layer]), keep=sides.data is context.fit_data)).tensors

        state = yield from context.work.once(("examples", sides.data, layer), read)
        sides, warnings = _without_copies(sides, context.digests(sides.data))

        def centres(side: str, members: list[Array]) -> Tensor:
            means = []
            for name, rows in zip(sides.names, members, strict=True):
                drawn = rows[context.random.resampled(len(rows), side, name)]
                means.append(exact(state["means"][drawn]).mean(0))
            return torch.stack(means)

        concept_centres = centres("concept", sides.positives)
        pool_centres = centres("pool", sides.negatives)
        vectors = normalize(concept_centres - pool_centres, eps=torch.finfo(pool_centres.dtype).tiny)
        midpoints = (concept_centres + pool_centres) / 2
        return Encoder(
            layer=layer,
            coder=LinearCoder(vectors, -(vectors * midpoints).sum(1)),
            count=len(vectors),
            scale="logit",
            fitted_on_fit_data=self.examples is None,
            examples=Examples(
                spool=state["activations"],
                count=len(sides.data),
                positives=sides.positives,
                negatives=sides.negatives,
                flattened=flattened,
                classes=sides.classes,
                groups=sides.groups,
            ),
            warnings=warnings,
        )

    def _sides(self, context: Context) -> _Sides:
        if self.examples is None:
            return _sides_by_label(context)
        if self.relative == (self.random is not None):
            raise InputError("give either a `random` pool or relative=true.")
        # Sets at several layers share their examples, and so one pass.
        key = ("example data", _identity(self.examples), _identity(self.random))
        return context.work.remembered(key, lambda: self._read_sides(context))

    def _read_sides(self, context: Context) -> _Sides:
        sources = _sources_by_concept(self.examples)
        if self.relative and len(sources) < 2:
            raise InputError("relative vectors need at least two concepts.")
        pool = [] if self.relative else [("random", self.random)]
        named = [*sources.items(), *pool]
        data, places = read_examples(named, like=context.data)
        positives = places[: len(sources)]
        negatives = [places[-1] if pool else np.setdiff1d(np.arange(len(data)), rows) for rows in positives]
        parts = [source for _, source in named]
        return _Sides(data, list(sources), positives, negatives, _classes_of(parts), _groups_of(parts, places))


def _classes_of(sources: list[Any]) -> Array | None:
    """Each sample's class, end to end, if all sources are `Data` with one class for each sample."""
    names = []
    for source in sources:
        if not isinstance(source, Data) or not source.has("labels"):
            return None
        labels = source.labels
        if labels.ndim != 1 or labels.dtype.kind != "i":
            return None
        # By name, since each data set numbers its own classes.
        names += [source.class_name(label) if label >= 0 else None for label in labels.tolist()]
    return np.asarray(pd.factorize(np.array(names, object))[0])


def _groups_of(sources: list[Any], places: list[Array]) -> Array:
    """Each sample's group, end to end and counted from 0. A sample of a source without groups is its own."""
    names: list[str | int] = []
    for source, rows in zip(sources, places, strict=True):
        if isinstance(source, Data) and source.groups is not None:
            names += map(str, source.groups.tolist())
        else:
            names += rows.tolist()
    return np.asarray(pd.factorize(np.array(names, object))[0])


def _identity(source: Any) -> Any:
    if isinstance(source, Mapping):
        return tuple((name, _identity(part)) for name, part in source.items())
    if isinstance(source, Path):
        return source
    return id(source)


def _sources_by_concept(examples: Any) -> dict[str, Any]:
    if isinstance(examples, Mapping) and examples:
        return {str(name): source for name, source in examples.items()}
    if not isinstance(examples, Path) or not examples.is_dir():
        raise InputError("`examples` must be a folder, or a dict from each concept's name to its samples.")
    entries = sorted(entry for entry in examples.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    folders = {printable(entry.name): entry for entry in entries if entry.is_dir()}
    text_files = {printable(entry.stem): entry for entry in entries if entry.suffix.lower() == ".txt"}
    if not folders and not text_files:
        raise InputError(
            f"{examples} has no concepts. Put each concept's images in a subfolder, or its texts in NAME.txt."
        )
    return folders or text_files


def _sides_by_label(context: Context) -> _Sides:
    data = context.require.fit_data("Without `examples`, a set of CAVs")
    if not data.has("concepts"):
        raise InputError("give `examples`, or fit_data with concept labels.")
    labels = data.concepts
    sides = _Sides(data, [], [], [], _classes_of([data]), _groups_of([data], [np.arange(len(data))]))
    for name, kind, column in zip(labels.score_names, labels.score_types, labels.targets().T, strict=True):
        positives = np.flatnonzero(column == 1)
        negatives = np.flatnonzero(column == 0)
        if kind != "continuous" and min(len(positives), len(negatives)) >= 2:
            sides.names.append(name)
            sides.positives.append(positives)
            sides.negatives.append(negatives)
    if not sides.names:
        raise InputError("no concept in fit_data has at least two positive and two negative samples.")
    return sides


def _without_copies(sides: _Sides, digests: Mapping[int, bytes]) -> tuple[_Sides, list[str]]:
    """Copies are not independent examples, and would make the test too sure of itself."""
    warnings = []

    def first_of_each(title: str, rows: Array) -> dict[bytes, int]:
        firsts = {digests[row]: row for row in reversed(rows.tolist())}
        if copies := len(rows) - len(firsts):
            warnings.append(f"{title} has {count_of(copies, 'identical duplicate')}; each example counts once.")
        return firsts

    distinct = replace(sides, positives=[], negatives=[])
    for name, positives, negatives in zip(sides.names, sides.positives, sides.negatives, strict=True):
        examples = first_of_each(repr(name), positives)
        pool = first_of_each("The pool", negatives)
        if shared := len(examples.keys() & pool.keys()):
            warnings.append(f"{name!r} shares {count_of(shared, 'example')} with the pool that it is compared with.")
        own, of_pool = (len(np.unique(sides.groups[list(side.values())])) for side in (examples, pool))
        if min(own, of_pool) < _FEW_EXAMPLES:
            counted = "examples" if (own, of_pool) == (len(examples), len(pool)) else "groups of examples"
            warnings.append(f"{name!r} has {own} {counted} against {of_pool}: too few for a steady vector or test.")
        distinct.positives.append(np.sort(list(examples.values())))
        distinct.negatives.append(np.sort(list(pool.values())))
    return distinct, list(dict.fromkeys(warnings))
