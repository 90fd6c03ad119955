"""Class labels, concept labels and landmarks from the columns of a user's table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from conceptgauge.data.labels import MINUS_ONE_REMEDY, ConceptLabels, Types, check_distinct, check_spelling, decoded
from conceptgauge.data.readers.paths import match_images
from conceptgauge.errors import InputError, count_of, listing, suggestion
from conceptgauge.files.cells import are_image_names, collapsing, readings
from conceptgauge.files.records import stored_class_names
from conceptgauge.files.tables import (
    ROW_NAMES,
    Missing,
    check_filled,
    check_unique,
    find_name,
    numbers_in,
    read_table,
    without_missing,
)
from conceptgauge.files.totals import without_totals
from conceptgauge.utilities.arrays import Array

_IMAGE_COLUMNS = ("image", "file", "filename", "path", "image_id", "id")
PER_CLASS = "Every image has its class's attributes, so knowing the class is enough to predict them all."


def class_labels(
    column: pd.Series, class_names: Sequence[str] | None, source: Path, notes: list[str]
) -> tuple[Array, list[str] | None]:
    """Class indices (-1 where missing) and the classes' names, from a text column of names or of indices."""
    stored = stored_class_names(source)
    if stored_names := stored.get(find_name(str(column.name), stored) or ""):
        class_names = class_names or stored_names
        # Names that the file does not know are new names for its numbers.
        if all(find_name(name, class_names) for name in stored_names):
            names_of_codes = {"-1": np.nan} | {str(code): name for code, name in enumerate(stored_names)}
            column = column.map(lambda code: names_of_codes.get(code, code))
    values = sorted(column.dropna().unique())
    names = None if class_names is None else list(class_names)
    numbers = {value: readings(value).get(".", np.nan) for value in values}
    are_names = (names and set(values) <= set(names)) or collapsing(values)
    if not are_names and all(number.is_integer() for number in numbers.values()):
        if set(numbers.values()) == {-1, 1}:
            doubt = f" {MINUS_ONE_REMEDY}" if column.isna().any() else ""
            notes.append(f"{source.name}: the labels -1 and 1 were read as classes 0 and 1.{doubt}")
            numbers = {value: max(number, 0) for value, number in numbers.items()}
        index = {value: max(number, -1) for value, number in numbers.items() if number < (len(names or ()) or 2**31)}
    else:
        if names is None:
            check_spelling(values, f"{source}: the column {column.name!r}", "list the class_names")
            names = [value for value in values if np.isnan(numbers[value]) or numbers[value].is_integer()]
        index = {value: names.index(found) for value in values if (found := find_name(value, names))}
    for value in values:
        if value not in index:
            raise InputError(
                f"{source}, line {column.index[column == value][0]}: the label {value!r} is not a class. "
                + (suggestion(value, names) if names else "Expected a name, or a whole number from 0.")
            )
    labels = column.map(index).fillna(-1).to_numpy(np.int64)
    if unknown := column.index[labels < 0].tolist():
        notes.append(f"{source.name} gives no class for {count_of(len(unknown), 'row')}, on lines {listing(unknown)}.")
    return labels, names


def concept_labels(table: pd.DataFrame, types: Types, source: Path, missing: Missing = ()) -> ConceptLabels:
    """A table's columns as concept labels. An error names the `source`."""
    for name, classes in stored_class_names(source).items():
        if name in table:
            table = table.assign(**{name: decoded(table[name], classes)})
    table = without_missing(table, missing, source)
    try:
        return ConceptLabels.of(table, types=types)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def table_by_image(
    path: Path,
    folder: Path,
    images: Sequence[Path],
    notes: list[str],
    *,
    required: Sequence[str] = (),
    text: Sequence[str] = (),
) -> tuple[pd.DataFrame, Array]:
    """A table without its column of image names, and the index of each row's image (-1 for none)."""
    table = read_table(path, required=required, text=text, verbatim=[*_IMAGE_COLUMNS[::-1], ROW_NAMES])
    table = without_totals(table, path, notes, of_words=text)
    keys = [name for name in _IMAGE_COLUMNS if name in table]
    keys = keys or [name for name in table if are_image_names(table[name])][:1]
    if ROW_NAMES in table and ROW_NAMES not in keys:  # last, since pandas's row numbers could pass for 0.jpg, 1.jpg
        keys.append(ROW_NAMES)
    if not keys:
        raise InputError(f"{path} has no column 'image'. {suggestion('image', table.columns)}")
    check_filled(table, keys[:1], path)
    matched = match_images(table[keys[0]], folder, images, path, notes)
    # Two spellings of one file's name are a repeat too.
    named = table.assign(image=[str(images[i]) if i >= 0 else n for i, n in zip(matched, table[keys[0]], strict=True)])
    check_unique(named, ["image", "landmark"] if "landmark" in required else ["image"], path)
    return table.drop(columns=keys), matched


def by_image(values: Array, matched: Array, count: int, missing: float) -> Array:
    """Rows of a table, moved to their images' places."""
    placed = np.full((count, *values.shape[1:]), missing, dtype=values.dtype)
    placed[matched[matched >= 0]] = values[matched >= 0]
    return placed


def read_landmarks(path: Path, folder: Path, images: Sequence[Path], notes: list[str]) -> tuple[Array, list[str]]:
    """images x landmarks x 2, and the landmarks' names."""
    table, matched = _landmark_rows(path, folder, images, notes)
    points = np.stack([numbers_in(table, axis, path) for axis in "xy"], axis=1)
    if "visible" in table:
        flags = numbers_in(table, "visible", path)
        if len(odd := table.index[~np.isin(flags, (-1, 0, 1)) & ~np.isnan(points).all(axis=1)]):
            raise InputError(f"{path}, line {odd[0]}: visible must be 1 or 0, or yes or no.")
        points[flags != 1] = np.nan
    if len(odd := table.index[np.isinf(points).any(axis=1) | (np.isnan(points).sum(axis=1) == 1)]):
        raise InputError(f"{path}, line {odd[0]}: expected finite numbers for both x and y, or neither.")
    if 0 < np.nanmax(points, initial=0) <= 1:
        raise InputError(f"{path}: no coordinate is above 1. Give x and y in pixels, not as shares of the image.")
    codes, names = pd.factorize(table["landmark"], sort=True)
    check_distinct(names, f"{path}: the column 'landmark'")
    landmarks = np.full((len(images), len(names), 2), np.nan)
    landmarks[matched[matched >= 0], codes[matched >= 0]] = points[matched >= 0]
    return landmarks, list(names)


def _landmark_rows(path: Path, folder: Path, images: Sequence[Path], notes: list[str]) -> tuple[pd.DataFrame, Array]:
    """Rows of landmark, x, y and perhaps visible, and their images. CelebA's list has `nose_x` and `nose_y` instead."""
    try:
        return table_by_image(
            path, folder, images, notes, required=("landmark", "x", "y"), text=("landmark", "visible")
        )
    except InputError:
        columns = read_table(path).columns
        names = [name[:-2] for name in columns if name.endswith("_x") and f"{name[:-2]}_y" in columns]
        if not names:
            raise
    table, matched = table_by_image(path, folder, images, notes)
    blocks = []
    for name in names:
        points = {axis: numbers_in(table, f"{name}_{axis}", path) for axis in "xy"}
        blocks.append(pd.DataFrame({"landmark": name, **points}, table.index))
    return pd.concat(blocks), np.tile(matched, len(names))
