"""A study from ready-made explanation pictures. No model is needed."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from pydantic import Field

from conceptgauge.data.images import IMAGE_SUFFIXES, read_image
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.files.tables import check_filled, check_unique, read_table
from conceptgauge.study.assembly import Draft, check_condition_names, create_study
from conceptgauge.study.design import Design
from conceptgauge.study.item_tables import CLASS_COLUMNS, draft_from_table, panel_from
from conceptgauge.study.manifest import Condition, Figure, Highlight
from conceptgauge.study.texts import Text
from conceptgauge.utilities.options import ExistingPath, Options

_COLUMNS = ("image", *CLASS_COLUMNS)


class ReadyMade(Options):
    """One condition's pictures: a [pictures.conditions.NAME] table."""

    path: ExistingPath
    """A folder with a picture for each image, under the image's own relative name with any image extension."""
    panel: ExistingPath | None = None
    """One picture that explains the model as a whole."""
    instructions: Text | None = None
    """How to read these pictures. Default: the text `explanation_help`."""
    highlight: Highlight = "warm"
    """For the simulated pilot: what matters is `warm` in colour, in a `spotlight`, or `bright` in a map on its own."""


class Pictures(Options):
    """The [pictures] table."""

    items: ExistingPath
    images: ExistingPath | None = None
    conditions: dict[str, ReadyMade] = Field(min_length=1)

    def draft(self, design: Design) -> Draft:
        """The study of these pictures."""
        check_condition_names(self.conditions)
        path = Path(self.items)
        folder = Path(self.images or path.parent)
        table = _read_items(path, folder)
        files = table["image"].tolist()
        explanations = {name: _match(Path(source.path), files) for name, source in self.conditions.items()}
        draft = draft_from_table(table, path, design, files, lambda row: read_image(folder / files[row], "upright"))
        draft.add_conditions(
            {name: _condition(draft, self.conditions[name], own) for name, own in explanations.items()}
        )
        return draft


def create_from_pictures(
    items: str | Path,
    *,
    conditions: Mapping[str, str | Path | Mapping[str, object]],
    design: Design,
    out: str | Path,
    images: str | Path | None = None,
) -> None:
    """Write a study folder from ready-made explanation pictures, without a model.

    Args:
        items: A table with the columns image, label and model_prediction.
        conditions: For each name, a folder of explanation pictures, or the keys of a [pictures.conditions.NAME] table.
        design: The protocol, as a `Design`.
        out: The study folder to write. It must be new or empty.
        images: The folder that the column `image` is relative to. Default: the table's.

    Examples:
        >>> design = cg.study.Design(consent="I agree to take part.", debrief="Thank you.")
        >>> cg.study.create_from_pictures(  # doctest: +SKIP
        ...     "items.csv", conditions={"saliency": "heatmaps"}, design=design, out="study"
        ... )
    """
    described = {name: value if isinstance(value, Mapping) else {"path": value} for name, value in conditions.items()}
    pictures = Pictures(items=items, images=images, conditions=described)  # type: ignore[arg-type]
    create_study(Path(out), lambda: pictures.draft(design))


def _read_items(path: Path, folder: Path) -> pd.DataFrame:
    table = read_table(path, required=_COLUMNS, text=_COLUMNS)
    if table.empty:
        raise InputError(f"{path} lists no images.")
    check_filled(table, _COLUMNS, path)
    table["image"] = table["image"].str.replace("\\", "/")
    check_unique(table, ["image"], path)
    for line, file in table["image"].items():
        if Path(file).is_absolute() or ".." in Path(file).parts:
            raise InputError(f"{path}, line {line}: {file!r} must be a path inside the folder `images`.")
        if not (folder / file).is_file():
            raise InputError(f"{path}, line {line}: {folder / file} does not exist.")
    return table


def _match(folder: Path, files: list[str]) -> list[Path]:
    """Each image's picture: the file of its name, or else the one image that differs in its extension only."""
    by_stem: dict[Path, list[Path]] = {}
    for path in folder.rglob("*"):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            by_stem.setdefault(path.with_suffix(""), []).append(path)
    options = [
        [folder / file] if (folder / file).is_file() else by_stem.get((folder / file).with_suffix(""), [])
        for file in files
    ]
    if absent := [file for file, found in zip(files, options, strict=True) if not found]:
        raise InputError(
            f"{folder} has no explanation picture for {count_of(len(absent), 'image')}: {listing(absent)}."
        )
    if several := next((found for found in options if len(found) > 1), None):
        raise InputError(f"Several pictures fit one image: {listing(sorted(several))}. Keep one.")
    matched = pd.Series([found[0] for found in options])
    if matched.duplicated().any():
        raise InputError(f"{matched[matched.duplicated()].iloc[0]} fits several images. Give it the image's full name.")
    return list(matched)


def _condition(draft: Draft, source: ReadyMade, files: list[Path]) -> Condition:
    figures: dict[str, tuple[Figure, ...]] = {}
    for sample in draft.selection.training:
        figures[draft.items[sample].id] = (Figure(picture=draft.album.add(read_image(files[sample], "upright"))),)
    panel = panel_from(source.panel, draft.album)
    return Condition(explanations=figures, panel=panel, instructions=source.instructions, highlight=source.highlight)
