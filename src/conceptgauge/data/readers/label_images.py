"""A folder of masks, whose pixels hold ids or colours that a table names."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import ImageColor

from conceptgauge.data.framing import Frame
from conceptgauge.data.images import check_mask, read_mask
from conceptgauge.data.labels import first_spellings
from conceptgauge.data.masks import VOID, VOID_ID, MaskSource, SampleMasks, is_void_name
from conceptgauge.data.readers.paths import first_existing, locate
from conceptgauge.errors import InputError, listing
from conceptgauge.files.tables import check_filled, check_unique, find_name, ids_in, numbers_in, read_table
from conceptgauge.utilities.arrays import Array

_CHANNEL_COLUMNS = (("r", "g", "b"), ("red", "green", "blue"))
_COLOUR_COLUMNS = ("colour", "color", "rgb", "hex")
_TRIPLE = re.compile(r"[(\[]?\s*(\d+)[\s,;]+(\d+)[\s,;]+(\d+)\s*[)\]]?")


class LabelImages(MaskSource):
    """One PNG for each image, under the same relative path."""

    def __init__(self, masks: Path, names: Path | str | None, ids: Sequence[str], root: Path) -> None:
        beside = (masks / "labels.csv", masks.absolute().parent / "labels.csv")
        self._table = Path(names or first_existing("the names of the masks' ids, and mask_names is not set", *beside))
        table, self._colour_fault = _read_names(self._table)
        table["name"] = table["name"].map(first_spellings(table["name"]))
        is_void = table["name"].map(is_void_name).astype(bool)
        if "id" in table:
            is_void &= table["id"] == VOID_ID  # under another id, a void may be what was annotated, as in a weld
        # Ids that share a name are one concept. A masked name gets -1, which is VOID.
        table["concept"], distinct = pd.factorize(table["name"].mask(is_void))
        self.names = list(distinct)
        first_rows = table[~is_void].drop_duplicates("name")
        kinds = first_rows.get("category", [None] * len(first_rows))
        self.categories = [kind if isinstance(kind, str) else "concept" for kind in kinds]
        self._by_id = {VOID_ID: VOID} | dict(zip(table["id"], table["concept"], strict=True)) if "id" in table else {}
        self._by_colour: dict[int, int] = {}
        self._sharing: dict[int, list[str]] = {}
        if "packed" in table:
            for colour, rows in table.groupby("packed"):
                if rows["concept"].nunique() == 1:
                    self._by_colour[colour] = rows["concept"].tolist()[0]
                else:
                    self._sharing[colour] = rows["name"].tolist()

        wanted = pd.Index([name.rpartition(".")[0] + ".png" for name in ids], dtype=object)
        if wanted.has_duplicates:
            raise InputError(f"Two images in {root} would share the mask {wanted[wanted.duplicated()][0]}.")
        self._files = locate(masks, wanted, root)

    def check(self, index: int, original: tuple[int, int]) -> None:
        check_mask(self._files[index], original)

    def read(self, index: int, frame: Frame, size: tuple[int, int]) -> SampleMasks:
        file = self._files[index]
        image = read_mask(file, frame.original)
        if self._by_id and not image.mode.startswith("RGB"):
            ids = np.atleast_3d(frame.mask(image, size))[..., 0]  # without any alpha
            return SampleMasks.of_ids(ids, self._by_id, file)
        pixels = frame.mask(image.convert("RGB"), size).astype(np.int32)
        colours = _packed(pixels)
        unnamed = [colour for colour in np.unique(colours).tolist() if colour and colour not in self._by_colour]
        if self._by_colour and not unnamed:
            return SampleMasks.of_ids(colours, self._by_colour, file)
        if self._by_id and (pixels == pixels[..., :1]).all():  # ids that were saved as grey in RGB
            return SampleMasks.of_ids(pixels[..., 0], self._by_id, file)
        if shared := next((colour for colour in unnamed if colour in self._sharing), None):
            raise InputError(
                f"the mask {file} holds the colour #{shared:06x}, which {listing(self._sharing[shared])} share in "
                f"{self._table}. Give them one name, or use masks of ids"
            )
        if self._colour_fault:
            raise InputError(
                f"the mask {file} holds colours, but those of its table cannot be read: {self._colour_fault}"
            )
        if not self._by_colour:
            raise InputError(
                f"the mask {file} holds colours; expected ids, in a greyscale or palette PNG, "
                f"or else the columns r, g and b in {self._table}"
            )
        raise InputError(
            f"the mask {file} holds colours that {self._table} does not name: "
            f"{listing(f'#{colour:06x}' for colour in unnamed)}. Smoothed edges and JPEG compression make such colours"
        )


def _read_names(path: Path) -> tuple[pd.DataFrame, str | None]:
    """The rows of `name`, with `id`, the colour as `packed`, or both; and why colours beside ids cannot be read."""
    table = read_table(path, required=["name"], text=["category", *_COLOUR_COLUMNS], verbatim=["name"])
    check_filled(table, ["name"], path)
    id_column = find_name("id", table.columns)
    if id_column is not None:
        table = table[numbers_in(table, id_column, path) != -1]  # Cityscapes's mark for a class that is never drawn
    if table.empty:
        raise InputError(f"{path} has no rows that name a mask.")
    try:
        colours, fault = _colours(table, path), None
    except InputError as error:
        if id_column is None:
            raise
        colours, fault = None, str(error)  # beside ids, colours may be only for display
    if colours is not None:
        table = table.assign(packed=colours)
    if id_column is not None:
        check_unique(table, [id_column], path)
        return table.assign(id=ids_in(table, id_column, path)).sort_values("id"), fault
    if colours is None:
        raise InputError(f"{path} has no column 'id', nor the columns r, g and b. It has: {listing(table.columns)}.")
    check_unique(pd.DataFrame({"colour": [f"#{rgb:06x}" for rgb in colours]}, table.index), ["colour"], path)
    return table, None


def _colours(table: pd.DataFrame, path: Path) -> Array | None:
    """Each row's packed colour, from three columns of numbers or from one such as `#4682b4` or `(70, 130, 180)`."""
    for names in _CHANNEL_COLUMNS:
        columns = [column for name in names if (column := find_name(name, table.columns))]
        if len(columns) == 3:
            channels = np.stack([ids_in(table, column, path) for column in columns], axis=1)
            if len(lines := table.index[channels.max(axis=1) > 255]):
                raise InputError(f"{path}, line {lines[0]}: red, green and blue run from 0 to 255.")
            return _packed(channels)
    column = next((name for name in _COLOUR_COLUMNS if name in table), None)
    if column is None:
        return None
    colours = []
    for line, cell in table[column].items():
        try:
            colours.append(_channels(str(cell)))
        except ValueError:
            raise InputError(f"{path}, line {line}: expected a colour such as #4682b4, got {cell!r}.") from None
    return _packed(np.reshape(colours, (-1, 3)))


def _channels(cell: str) -> tuple[int, ...]:
    if triple := _TRIPLE.fullmatch(cell):
        cell = f"rgb({','.join(triple.groups())})"
    elif re.fullmatch("[0-9a-fA-F]{6}", cell):
        cell = f"#{cell}"
    channels = ImageColor.getrgb(cell)[:3]
    if max(channels) > 255:
        raise ValueError(cell)
    return channels


def _packed(channels: Array) -> Array:
    """One number for each red, green and blue along the last axis."""
    return np.asarray(channels[..., 0] << 16 | channels[..., 1] << 8 | channels[..., 2])
