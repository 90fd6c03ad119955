"""The page's concept browser: which concepts it holds, and the data that its script reads."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from conceptgauge.errors import InputError, listing, suggestion
from conceptgauge.report.concept_tables import ConceptTable, concept_tables
from conceptgauge.report.examples import Examples, Sample, SetExamples, rounded
from conceptgauge.report.explained import explained_of
from conceptgauge.report.provenance import Provenance, facts_of
from conceptgauge.report.text_lines import shortened
from conceptgauge.scores.metric_results import MetricResults

MOST_CONCEPTS = 2048
MOST_PICTURES = 2048
_LEADING = 256
"""So many concepts keep their places before those that the explained predictions need."""
_MOST_ROWS = 150_000
_LONGEST_CELL = 300
_NO_SCORE = re.compile(r"(^|_)(low|high|baseline|n)$")
"""The columns that describe a score, and are not offered to sort by."""
_NOUNS = {"units": "unit", "sae": "latent", "prototypes": "prototype"}
_AVERAGED = ("units", "directions", "discovered", "sae", "autoencoder", "saved")
"""The kinds whose score is known to be the mean of their map."""


@dataclass(frozen=True, eq=False)
class Shelf:
    """One concept set. `kept` names the concepts on the page, of `total`, with the `chosen` first."""

    name: str
    total: int
    kept: Sequence[str]
    chosen: Sequence[str]
    tables: Sequence[ConceptTable]
    examples: SetExamples | None
    kind: str = ""

    @property
    def noun(self) -> str:
        """What one of its concepts is called."""
        return _NOUNS.get(self.kind, "concept")

    @property
    def ranking(self) -> str:
        """What the number under an example is."""
        if self.examples is None or self.examples.maps is None or self.kind not in _AVERAGED:
            return f"the {self.noun}'s score"
        return f"the mean of the {self.noun}'s map"

    @cached_property
    def indices(self) -> list[int]:
        """Where the kept concepts stand in `examples`."""
        if self.examples is None:
            return []
        places = {name: place for place, name in enumerate(self.examples.names)}
        return [places[name] for name in self.kept]


@dataclass(frozen=True, eq=False)
class Browser:
    """The concept sets that have a table of concepts or examples."""

    shelves: Sequence[Shelf]
    examples: Examples
    explained: Sequence[Mapping[str, Any]] = ()

    @cached_property
    def _kept(self) -> set[tuple[str, str]]:
        return {(shelf.name, concept) for shelf in self.shelves for concept in shelf.kept}

    def link(self, concept_set: str, concept: str | None) -> tuple[str, str] | None:
        """The set and the concept, if the page holds it."""
        if concept is None or (concept_set, concept) not in self._kept:
            return None
        return concept_set, concept

    def as_json(self) -> str:
        """In ASCII and without `<`, so that no name can end the script element that holds it."""
        shown = self._samples_shown()
        sets = [self._set_record(shelf, shown) for shelf in self.shelves]
        samples = {index: {"name": sample.name, "jpeg": sample.jpeg} for index, sample in shown.items()}
        record = {"sets": sets, "samples": samples, "explained": self.explained}
        text = json.dumps(record, separators=(",", ":"), allow_nan=False)
        return text.replace("<", "\\u003c")

    def _samples_shown(self) -> dict[int, Sample]:
        """If there are too many: the predictions', the chosen concepts', every concept's first, then its second."""
        wanted = []
        for shelf in self.shelves:
            if shelf.examples is not None:
                for (rank, place), sample in np.ndenumerate(shelf.examples.samples[shelf.indices]):
                    wanted.append((rank >= len(shelf.chosen), place, rank, int(sample)))
        indices = [case["sample"] for own in self.explained for case in own["cases"]]
        indices += [sample for *_, sample in sorted(wanted) if sample >= 0]
        shown = {index: self.examples.samples[index] for index in indices}
        pictures = [index for index, sample in shown.items() if sample.jpeg]
        for index in pictures[MOST_PICTURES:]:
            del shown[index]
        return shown

    def _set_record(self, shelf: Shelf, shown: Mapping[int, Sample]) -> dict[str, Any]:
        record: dict[str, Any] = {"name": shelf.name, "total": shelf.total, "concepts": list(shelf.kept)}
        record |= {"chosen": len(shelf.chosen), "tables": [_table_record(table, shelf.kept) for table in shelf.tables]}
        record |= {"examples": None, "grid": None, "missing": 0, "noun": shelf.noun, "ranking": shelf.ranking}
        own = shelf.examples
        if own is None:
            return record
        record["examples"] = []
        record["grid"] = None if own.maps is None else own.maps.shape[2:]
        for concept in shelf.indices:
            places = own.places(concept)
            kept = [place for place in places if int(own.samples[concept, place]) in shown]
            record["missing"] += len(places) - len(kept)
            examples = [self.examples.for_page(own, concept, place) for place in kept]
            record["examples"].append(examples if places else None)
        return record


def browser_of(
    metrics: Mapping[str, MetricResults], examples: Examples, provenance: Provenance, choice: Sequence[str] = ()
) -> Browser:
    """`choice` has concepts that the page must hold: names, ranges such as `100-199`, or the labels they match best."""
    known = {name: set(own.names) for name, own in examples.sets.items()}
    tables = concept_tables(metrics, known, provenance.class_names)
    names = {name: list(dict.fromkeys(own.names)) for name, own in examples.sets.items()}
    for name, own in tables.items():
        if name not in names:
            names[name] = list(dict.fromkeys(concept for table in own for concept in table.rows.index))
    labels = {name: [table.labels() for table in own] for name, own in tables.items() if choice}
    all_labels = {label for own in labels.values() for column in own for label in column if not label.isdecimal()}
    chosen = _chosen_names(choice, {name for own in names.values() for name in own}, all_labels)
    explained = explained_of(metrics, examples)
    shelves = []
    for concept_set in sorted(names, key=lambda name: name == ""):  # the data's own concepts go last
        own_tables, own_examples = tables.get(concept_set, []), examples.sets.get(concept_set)
        own_names = set(names[concept_set])
        own_chosen = [name for name in chosen if name in own_names]
        for column in labels.get(concept_set, ()):
            matching = column.index[column.isin(all_labels.intersection(chosen) - own_names)]
            own_chosen = list(dict.fromkeys([*own_chosen, *matching]))
        ranked = _by_interest(names[concept_set], own_tables, own_examples)
        cases = [case for own in explained if own["set"] == concept_set for case in own["cases"]]
        in_cases = [concept for case in cases for concept, *_ in case["parts"] if concept in own_names]
        in_order = list(dict.fromkeys([*own_chosen, *ranked[:_LEADING], *in_cases, *ranked]))
        kept = in_order[: max(MOST_CONCEPTS, len(own_chosen))]
        kind = facts_of(provenance, concept_set).kind.partition(" ")[0]
        shelves.append(Shelf(concept_set, len(own_names), kept, own_chosen, own_tables, own_examples, kind))
    return Browser(shelves, examples, explained)


def _chosen_names(choice: Sequence[str], known: set[str], labels: set[str]) -> list[str]:
    chosen = []
    for entry in choice:
        numbers = re.fullmatch(r"([0-9]{1,9})-([0-9]{1,9})", entry)
        if entry in known or entry in labels:
            chosen.append(entry)
        elif numbers and {numbers[1], numbers[2]} <= known and int(numbers[1]) <= int(numbers[2]):
            chosen += map(str, range(int(numbers[1]), int(numbers[2]) + 1))
        elif known and all(name.isdecimal() for name in known):
            ends = listing([min(known, key=int), max(known, key=int)])
            others = f" Labels work too. {suggestion(entry, sorted(labels))}" if labels else ""
            raise InputError(f"The run has no concept {entry!r}. Its lowest and highest numbers are {ends}.{others}")
        else:
            raise InputError(f"The run has no concept {entry!r}. {suggestion(entry, sorted(known | labels))}")
    return list(dict.fromkeys(chosen))


def _by_interest(names: Sequence[str], tables: Sequence[ConceptTable], examples: SetExamples | None) -> list[str]:
    """By their best place in any table's leading score; then those with the highest examples."""
    order = pd.DataFrame({"place": np.inf, "peak": np.inf}, index=pd.Index(names, dtype=object))
    for table in tables:
        if table.rank_by:
            scores = table.rows[table.rank_by].astype(float).groupby(level=0).max()
            order["place"] = np.fmin(order["place"], scores.rank(ascending=False, method="max").reindex(order.index))
    if examples is not None and examples.scores.size:
        order["peak"] = -pd.Series(examples.scores[:, 0], index=list(examples.names)).groupby(level=0).max()
    return list(order.sort_values(["place", "peak"], kind="stable").index)


def _table_record(table: ConceptTable, kept: Sequence[str]) -> dict[str, Any]:
    """By column. `concepts` has each row's place among the kept."""
    rows = table.rows[table.rows.index.isin(kept)]
    if table.rank_by:
        rows = rows.sort_values(table.rank_by, ascending=False, kind="stable")
    left_out = max(len(rows) - _MOST_ROWS, 0)
    rows = rows.head(_MOST_ROWS)
    return {
        "title": table.title,
        "rankBy": table.rank_by,
        "single": table.rows.index.is_unique,
        "leftOut": left_out,
        "concepts": pd.Index(kept).get_indexer(rows.index).tolist(),
        "columns": [
            _column_record(str(name), cells) | {"title": table.heading(str(name))} for name, cells in rows.items()
        ],
    }


def _column_record(name: str, cells: pd.Series) -> dict[str, Any]:
    """Numbers as they are; and any other cell as its place in a list of `labels`."""
    if cells.dtype.kind in "fiu":
        values = [rounded(value) for value in cells.astype(float).tolist()]
        return {"name": name, "values": values, "whole": cells.dtype.kind != "f", "isScore": not _NO_SCORE.search(name)}
    is_flag = cells.dtype.kind == "b"
    if is_flag:
        cells = cells.map({True: "yes", False: "no"})
    places, labels = pd.factorize(cells.astype(object).map(str, na_action="ignore"))
    labels = [shortened(label, _LONGEST_CELL) for label in labels]
    return {"name": name, "values": places.tolist(), "labels": labels, "isFlag": is_flag}
