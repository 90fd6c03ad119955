"""A manifest of counterfactual pairs."""

from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from conceptgauge.data.dataset import Data, Unreadable
from conceptgauge.data.framing import Resize
from conceptgauge.data.images import IMAGE_SUFFIXES
from conceptgauge.data.labels import ConceptLabels, check_distinct
from conceptgauge.data.readers.arguments import reader
from conceptgauge.data.readers.paths import locate_images
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.files.tables import check_filled, read_table
from conceptgauge.utilities.options import ExistingPath, Size

PAIR_COLUMNS = ("concept", "from", "to", "before", "after")
_SIDES = (("before", "from"), ("after", "to"))


@reader
def pairs(
    path: ExistingPath,
    *,
    inputs: Literal["image", "text"] | None = None,
    images: ExistingPath | None = None,
    size: Size | None = None,
    resize: Resize | None = None,
    bits: int | None = None,
    unreadable: Unreadable = "error",
) -> Data:
    """A table of `before`, `after`, `concept`, `from` and `to`: two inputs that differ in one concept's value.

    Each distinct input is one sample, and samples that pairs connect are one group.

    Args:
        path: The table, with one row for each pair.
        inputs: Whether `before` and `after` are image files or texts. Default: files if any has an image's extension,
            or `images` is set.
        images: The folder that the files' names start from. Default: the table's.
        size: The network's input size, a number or (height, width). Default: the model's own.
        resize: `stretch` or `center_crop`. Default: the model's own, else `stretch`.
        bits: How many bits of 16-bit images are in use, such as 12. Default: all, with a warning if they are dark.
        unreadable: `error` stops at an image that cannot be read; `skip` leaves such images out and counts them.

    Examples:
        >>> pair = {"before": "Fine soup.", "after": "Cold soup.", "concept": "food", "from": "good", "to": "bad"}
        >>> pd.DataFrame([pair]).to_csv("pairs.csv", index=False)
        >>> cg.data.pairs("pairs.csv")
        Data(2 samples; concepts, groups)
    """
    file, notes = Path(path), list[str]()
    table = read_table(file, required=PAIR_COLUMNS, verbatim=PAIR_COLUMNS)[list(PAIR_COLUMNS)]
    if table.empty:
        raise InputError(f"{file} has no rows.")
    check_filled(table, PAIR_COLUMNS, file)
    check_distinct(table["concept"].unique(), f"{file}: the column 'concept'")
    for concept, rows in table.groupby("concept"):
        check_distinct(sorted({*rows["from"], *rows["to"]}), f"{file}: the concept {concept!r}")
    cells = table[["before", "after"]].to_numpy(object).ravel().tolist()
    if inputs is None and (images or any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells)):
        inputs = "image"
    sources = cells
    if inputs == "image":
        sources = locate_images(Path(images or file.parent), cells, file, unreadable, notes)
    sample_of = {source: sample for sample, source in enumerate(dict.fromkeys(sources))}
    table[["before", "after"]] = np.reshape([sample_of[source] for source in sources], (-1, 2))
    for first, second in (("from", "to"), ("before", "after")):
        if len(lines := table.index[table[first] == table[second]]):
            raise InputError(f"{file}, line {lines[0]}: {first} and {second} are the same; a pair must differ.")
    mirrored = table.rename(columns={"before": "after", "after": "before", "from": "to", "to": "from"})
    forward = pd.concat([table[table["before"] < table["after"]], mirrored[table["before"] > table["after"]]])
    forward = forward.sort_index().drop_duplicates()
    if len(lines := forward.index[forward.duplicated(["concept", "before", "after"])]):
        raise InputError(f"{file}, line {lines[0]}: an earlier line gives these two inputs other values.")
    if repeats := table.index.difference(forward.index).tolist():
        notes.append(f"Left out {count_of(len(repeats), 'repeated pair')} of {file.name}, on lines {listing(repeats)}.")
    table = table.loc[forward.index]
    links = coo_array((np.ones(len(table)), (table["before"], table["after"])), shape=(len(sample_of),) * 2)
    return Data(
        list(sample_of),
        concepts=_concept_values(table, len(sample_of), notes),
        groups=connected_components(links, directed=False)[1],
        size=size,
        resize=resize,
        bits=bits,
        unreadable=unreadable,
    ).noting(notes, table)


def _concept_values(table: pd.DataFrame, samples: int, notes: list[str]) -> ConceptLabels:
    sides = [table[["concept", *side]].set_axis(["concept", "sample", "value"], axis=1) for side in _SIDES]
    stated = pd.concat(sides).drop_duplicates()
    torn = stated.duplicated(["concept", "sample"], keep=False)
    if torn.any():
        concepts = listing(stated["concept"][torn].unique())
        notes.append(f"Some inputs have two values of {concepts}. Their pairs count, but their labels are missing.")
    wide = stated[~torn].pivot(index="sample", columns="concept", values="value")
    wide = wide.reindex(index=range(samples), columns=table["concept"].unique())
    return ConceptLabels.of(wide, types="categorical")
