"""A study from texts with ready-made explanations. No model is needed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import Field

from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.files.tables import check_filled, check_unique, numbers_in, read_table
from conceptgauge.study.assembly import Draft, check_condition_names, create_study
from conceptgauge.study.design import Design
from conceptgauge.study.item_tables import CLASS_COLUMNS, draft_from_table, panel_from
from conceptgauge.study.manifest import Condition, Figure, Span
from conceptgauge.study.texts import Text
from conceptgauge.study.words import find_phrase, joined
from conceptgauge.utilities.options import ExistingPath, Options

Explanations = dict[str, tuple[Figure, ...]]


class MarkedWords(Options):
    """One condition's explanations: a [passages.conditions.NAME] table."""

    path: ExistingPath
    """A table with the columns id and words, and perhaps concept, weight and start."""
    panel: ExistingPath | None = None
    """One picture that explains the model as a whole."""
    instructions: Text | None = None
    """How to read these explanations. Default: the text `explanation_help`, and `weight_help` if they have weights."""


class Passages(Options):
    """The [passages] table."""

    items: ExistingPath
    conditions: dict[str, MarkedWords] = Field(min_length=1)

    def draft(self, design: Design) -> Draft:
        """The study of these texts."""
        check_condition_names(self.conditions)
        path = Path(self.items)
        table = _read_items(path)
        texts = dict(zip(table["id"], table["text"], strict=True))
        explanations = {name: _read_marks(Path(source.path), texts) for name, source in self.conditions.items()}
        draft = draft_from_table(table, path, design, list(texts), list(texts.values()).__getitem__)
        draft.add_conditions(
            {name: _condition(draft, self.conditions[name], own) for name, own in explanations.items()}
        )
        return draft


def create_from_texts(
    items: str | Path,
    *,
    conditions: Mapping[str, str | Path | Mapping[str, object]],
    design: Design,
    out: str | Path,
) -> None:
    """Write a study folder from texts and ready-made explanations that mark their words, without a model.

    Args:
        items: A table with the columns id, text, label and model_prediction.
        conditions: For each name, a table with the columns id and words, and perhaps concept, weight and start.
            Or the keys of a [passages.conditions.NAME] table.
        design: The protocol, as a `Design`.
        out: The study folder to write. It must be new or empty.

    Examples:
        >>> design = cg.study.Design(consent="I agree to take part.", debrief="Thank you.")
        >>> cg.study.create_from_texts(  # doctest: +SKIP
        ...     "reviews.csv", conditions={"aspects": "aspects.csv"}, design=design, out="study"
        ... )
    """
    described = {name: value if isinstance(value, Mapping) else {"path": value} for name, value in conditions.items()}
    passages = Passages(items=items, conditions=described)  # type: ignore[arg-type]
    create_study(Path(out), lambda: passages.draft(design))


def _read_items(path: Path) -> pd.DataFrame:
    columns = ("id", "text", *CLASS_COLUMNS)
    table = read_table(path, required=columns, text=CLASS_COLUMNS, verbatim=("id", "text"))
    if table.empty:
        raise InputError(f"{path} lists no texts.")
    check_filled(table, columns, path)
    check_unique(table, ["id"], path)
    return table


def _read_marks(path: Path, texts: Mapping[str, str]) -> Explanations:
    table = read_table(path, required=("id", "words"), text=("weight", "start"), verbatim=("id", "words", "concept"))
    check_filled(table, ["id"], path)
    for name in ("weight", "start"):
        if name in table:
            table[name] = numbers_in(table, name, path)
    if "weight" in table and "concept" not in table:
        table["concept"] = None
        table["figure"] = table.index  # weighted words, as an attribution method gives them
    table = table.reindex(columns=["id", "words", "concept", "weight", "start", "figure"])
    table = table.astype(object).where(table.notna(), None)

    marks: dict[str, dict[Any, Figure]] = {}
    for row in table.itertuples():
        place = f"{path}, line {row.Index}"
        if row.id not in texts:
            raise InputError(f"{place}: no item has the id {row.id!r}.")
        figures = marks.setdefault(row.id, {})
        if row.words is not None or row.concept is not None:
            key = (row.concept, row.figure)
            figures[key] = _with_row(figures.get(key, Figure()), row, texts[row.id], place)
    if absent := [name for name in texts if name not in marks]:
        raise InputError(
            f"{path} has no row for {count_of(len(absent), 'text')}: {listing(absent)}. "
            "Where nothing is marked, give a row with the id alone."
        )
    return {name: tuple(figures.values()) for name, figures in marks.items()}


def _with_row(earlier: Figure, row: Any, text: str, place: str) -> Figure:
    """A concept's figure, with one more row's words."""
    if row.weight is not None and not -1 <= row.weight <= 1:
        raise InputError(f"{place}: a weight is a share from -1 to 1; got {row.weight:g}. Scale the weights.")
    if None not in (earlier.weight, row.weight) and earlier.weight != row.weight:
        raise InputError(f"{place}: this concept already has the weight {earlier.weight:g} in the text {row.id!r}.")
    return Figure(
        marks=joined([*earlier.marks, *_places(row, text, place)]),
        caption=row.concept or "",
        weight=earlier.weight if row.weight is None else row.weight,
    )


def _places(row: Any, text: str, place: str) -> list[Span]:
    if row.words is None:
        return []
    spans = find_phrase(text, row.words)
    if not spans:
        raise InputError(f"{place}: {row.words!r} is not among the whole words of the text {row.id!r}.")
    if row.start is None:
        return spans
    if chosen := [span for span in spans if span[0] == row.start]:
        return chosen
    starts = listing(start for start, _ in spans)
    raise InputError(f"{place}: {row.words!r} starts at {starts} in the text {row.id!r}, not at {row.start:g}.")


def _condition(draft: Draft, source: MarkedWords, explanations: Explanations) -> Condition:
    examples = [draft.items[sample] for sample in draft.selection.training]
    shown = {item.id: explanations[item.source] for item in examples}
    help = [draft.design.texts.explanation_help]
    if any(figure.weight is not None for figures in shown.values() for figure in figures):
        help.append(draft.design.texts.weight_help)
    panel = panel_from(source.panel, draft.album)
    return Condition(explanations=shown, panel=panel, instructions=source.instructions or "\n\n".join(help))
