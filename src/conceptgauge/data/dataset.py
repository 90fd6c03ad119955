"""`Data`: indexable samples with whatever annotations are known."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np
import pandas as pd

from conceptgauge.data import targets
from conceptgauge.data.columns import DatasetColumn, gather, input_column
from conceptgauge.data.framing import Resize
from conceptgauge.data.hub_tables import from_hub_table, is_hub_table
from conceptgauge.data.images import Orientation
from conceptgauge.data.labels import ConceptLabels, Types
from conceptgauge.data.masks import ArrayMasks, MaskSource, SampleMasks
from conceptgauge.data.samples import Samples, Unreadable as Unreadable
from conceptgauge.data.subgroups import subgroup_columns
from conceptgauge.data.words import Word, checked_words
from conceptgauge.errors import InputError, count_of, listing, printable
from conceptgauge.utilities.arrays import Array, as_array, as_floats, spread_over
from conceptgauge.utilities.options import Size

Annotation: TypeAlias = Literal["labels", "concepts", "landmarks", "masks", "boxes", "groups", "subgroups", "words"]
_VOID_NOTE = "Mask pixels with the id 255, or of the colour named void, are void: they count neither way in an IoU."
_LABELS_LOOKED_AT = 64


class Data(Samples):
    """Samples to evaluate on.

    Args:
        inputs: A tensor or array with one row for each sample, a dict of them, a list of texts, of conversations,
            of `Path`s or of Pillow images, a map-style Dataset or its DataLoader, or a table of Hugging Face's
            `datasets`. A conversation is a list of messages, each with a `role` and a `content`. A Dataset's
            items are `input`, `(input, label)`, `(input, label, concepts)`, or a dict with `input` and any of `label`,
            `concepts`, `landmarks` and `masks`; or nested, as `(input, (label, concepts))`. Images and uint8 tensors
            are normalised for the model; float tensors reach it as they are. With a `datasets` table, `labels` and
            `concepts` may name its columns.
        labels: Each sample's class, as an index from 0 (negative if unknown) or as a name. For a multi-label model,
            samples x classes of 0 and 1; for regression, a number or a row of numbers. There, NaN is unknown.
        class_names: The name of each class index, or of each column of the labels.
        concepts: True concept labels: a DataFrame, or samples x concepts with `concept_names`. NaN is missing.
        concept_types: `binary`, `categorical` or `continuous`, for all concepts or by name. Default: from the values.
        landmarks: samples x landmarks x 2, as (x, y) in the original image's pixels. NaN is not visible.
        landmark_names: A name for each landmark.
        masks: For each sample, concepts x height x width of 0 and 1, or height x width of indices into
            `mask_names` (negative is unlabelled, 255 without a name is void), at the original image's size.
        boxes: samples x 4: the object's (x, y, width, height) in original pixels.
        groups: Samples with one value are counterfactuals of each other, and are resampled together.
        subgroups: By name, each sample's subgroup, as in `{"sex": [...]}`. The report then has scores for each
            subgroup. A sample with an empty value is in none.
        words: For each text, its labelled words as (start, end, label), where `text[start:end]` is the word.
        ids: A name for each sample, for messages and pictures.
        size: The network's input size, a number or (height, width). Default: the model's own. Where the
            inputs are saved maps by layer name, it is the size of the images that landmarks and masks refer to.
        resize: `stretch` or `center_crop`. Default: the model's own, else `stretch`.
        crop: `box` crops each image to its box first.
        bits: How many bits of 16-bit images are in use, such as 12. Default: all, with a warning if they are dark.
        orientation: Whether the annotations are on the `upright` picture or on the `stored` pixels of an image with
            an EXIF rotation. Without landmarks, masks or boxes, images are turned upright.
        unreadable: `skip` leaves unreadable images out and counts them, at the cost of one more decoding.

    Examples:
        >>> cg.Data(torch.rand(3, 3, 32, 32), labels=["wren", "tern", "wren"], concepts={"striped": [1, 0, None]})
        Data(3 samples; labels, concepts)
    """

    def __init__(
        self,
        inputs: Any,
        *,
        labels: Any = None,
        class_names: Sequence[str] | None = None,
        concepts: Any = None,
        concept_names: Sequence[str] | None = None,
        concept_types: Types = None,
        landmarks: Any = None,
        landmark_names: Sequence[str] | None = None,
        masks: Any = None,
        mask_names: Sequence[str] | None = None,
        boxes: Any = None,
        groups: Any = None,
        subgroups: Any = None,
        words: Sequence[Sequence[tuple[int, int, str]]] | None = None,
        ids: Sequence[str] | None = None,
        size: Size | None = None,
        resize: Resize | None = None,
        crop: Literal["box"] | None = None,
        bits: int | None = None,
        orientation: Orientation | None = None,
        unreadable: Unreadable = "error",
    ) -> None:
        if is_hub_table(inputs):
            inputs, labels, class_names, concepts = from_hub_table(inputs, labels, class_names, concepts)
        column, found, notes = input_column(inputs)
        masks = found.get("masks") if masks is None else masks
        super().__init__(
            column,
            ids=ids,
            boxes=boxes,
            size=size,
            resize=resize,
            crop=crop,
            bits=bits,
            orientation=orientation,
            has_places=masks is not None or landmarks is not None or "landmarks" in found,
        )
        self.notes += notes
        self.class_names = None if class_names is None else [printable(str(name)) for name in class_names]
        self._labels: Any = found.get("label")
        if labels is not None:
            self._labels, self.class_names = targets.parse_labels(labels, self.class_names)
        self.label_form: targets.LabelForm | None = None
        self._class_order: Array | None = None
        self._checked_rows: Array | None = None
        if concepts is None and concept_names is None and "concepts" in found:
            concept_names = found["concepts"].items.concept_names
        self._concept_names, self._concept_types = concept_names, concept_types
        self._concepts = found.get("concepts") if concepts is None else concepts
        if concepts is not None and not isinstance(concepts, ConceptLabels):
            self._concepts = ConceptLabels.of(concepts, names=concept_names, types=concept_types)
        self._landmarks = found.get("landmarks") if landmarks is None else as_floats(landmarks)
        self.landmark_names = self._name_landmarks(landmark_names)
        self._groups = None if groups is None else _group_column(groups)
        columns = None if subgroups is None else subgroup_columns(subgroups)
        self._subgroups = None if columns is None or columns.columns.empty else columns
        self._words = words
        self._check_lengths(masks=None if isinstance(masks, MaskSource) else masks)
        self.mask_source = masks if masks is None or isinstance(masks, MaskSource) else ArrayMasks(masks, mask_names)
        self.pairs: pd.DataFrame | None = None
        """Counterfactual pairs, if a reader knows them: concept, from, to, and the samples before and after."""
        self.token_budget: int | None = None
        """Under `next_token`, a run keeps the first samples, until this many positions count."""
        self._check_options(unreadable)
        if unreadable == "skip":
            self._skip_unreadable()

    def __repr__(self) -> str:
        known = [name for name in get_args(Annotation) if self.has(name)]
        return f"Data({count_of(len(self), 'sample')}" + (f"; {', '.join(known)})" if known else ")")

    def has(self, annotation: str) -> bool:
        """Whether it has `labels`, `concepts`, `landmarks`, `masks`, `boxes`, `groups`, `subgroups` or `words`."""
        return (self.mask_source if annotation == "masks" else getattr(self, f"_{annotation}")) is not None

    def select(self, samples: Any) -> Self:
        """A subset, by indices, a slice or a boolean mask."""
        kept = np.arange(len(self))[samples if isinstance(samples, slice) else _indices(samples)]
        subset = copy.copy(self)
        subset._rows, subset.notes = self._rows[kept], list(self.notes)
        if self.pairs is not None:
            subset.pairs = _pairs_among(self.pairs, kept, len(self))
        return subset

    def noting(self, notes: Iterable[str], pairs: pd.DataFrame | None = None) -> Self:
        """For readers: add their notes, and pairs that count the inputs as given, before any were skipped."""
        self.notes = [*notes, *self.notes]
        if pairs is not None:
            self.pairs = _pairs_among(pairs, self._rows, len(self._inputs))
        return self

    @property
    def labels(self) -> Array:
        """Each sample's class index, negative where unknown; or its multi-label or regression labels, NaN there."""
        return self.labels_at(np.arange(len(self)))

    @property
    def concepts(self) -> ConceptLabels:
        """The concept labels of these samples."""
        if not isinstance(self._concepts, ConceptLabels):
            everything = gather(self._concepts, np.arange(len(self._inputs)))
            self._concepts = ConceptLabels.of(everything, names=self._concept_names, types=self._concept_types)
        return self._concepts.select(self._rows)

    @property
    def groups(self) -> Array | None:
        """Each sample's group, which is resampled as one; None without groups."""
        return None if self._groups is None else self._groups[self._rows]

    @property
    def subgroups(self) -> pd.DataFrame | None:
        """A column of text for each way to divide the samples, with None where a sample is in no subgroup."""
        return None if self._subgroups is None else self._subgroups.iloc[self._rows].reset_index(drop=True)

    def class_name(self, label: int) -> str:
        """A class's name, or its number if it has none."""
        return self.class_names[label] if self.class_names and 0 <= label < len(self.class_names) else str(label)

    def labels_at(self, samples: Array) -> Array:
        """The labels of some samples. Without any labels, each is -1."""
        if self._labels is None:
            return np.full(len(samples), -1)
        given = targets.checked_numbers(gather(self._labels, self._rows[samples]))
        form = self.label_form or targets.form_of(given if isinstance(self._labels, DatasetColumn) else self._labels)
        if form == "numbers" and self.class_names and given.ndim == 1:
            raise InputError(f"Regression needs numbers as labels, but these are classes: {listing(self.class_names)}.")
        labels = targets.read_as(form, given)
        if self._class_order is None:
            return labels
        if form == "classes":
            return np.where(labels < 0, -1, self._class_order[labels])
        columns = np.full((len(labels), len(self.class_names or ())), np.nan)
        columns[:, self._class_order] = labels
        return columns

    def in_classes(self, classes: Any, samples: Array | None = None) -> Array:
        """samples x `classes`: whether a sample is of that class, or has it among its labels. Default: all samples."""
        labels = self.labels if samples is None else self.labels_at(samples)
        if labels.ndim == 2:
            return np.asarray(labels[:, classes] == 1)
        return np.asarray(labels[:, None] == np.asarray(classes))

    def given_labels(self, at_most: int = _LABELS_LOOKED_AT) -> Array | None:
        """The labels as they were given, to tell their form by. Of a Dataset's, only an even spread."""
        if not isinstance(self._labels, DatasetColumn):
            labels: Array | None = self._labels
            return labels
        rows = spread_over(len(self._labels), at_most)
        return targets.checked_numbers(gather(self._labels, rows))

    def with_label_form(self, form: targets.LabelForm) -> Self:
        """This data, with its labels read as a task needs them."""
        reread = copy.copy(self)
        reread.label_form = form
        return reread

    def words_at(self, sample: int) -> list[Word]:
        """A text's labelled words, each with a `start`, an `end` and a `label`."""
        assert self._words is not None
        row = int(self._rows[sample])
        with self._naming(sample):
            return checked_words(self._words[row], self._inputs[row])

    def landmarks_at(self, sample: int) -> Array:
        """landmarks x 2 in original pixels; NaN where not visible."""
        return as_floats(gather(self._landmarks, self._rows[[sample]])[0])

    def masks_at(self, sample: int, size: tuple[int, int]) -> SampleMasks:
        """A sample's masks, framed as its image is, at a size of (height, width)."""
        assert self.mask_source is not None
        frame = self.frame(sample)
        with self._naming(sample):
            masks = self.mask_source.read(int(self._rows[sample]), frame, size)
        if masks.void is not None:
            self._note(_VOID_NOTE)
        return masks

    def check_masks(self) -> None:
        """Refuse the masks whose headers or shapes show a fault. A Dataset's would all have to be loaded."""
        if self.mask_source is None or self.is_dataset or self._checked_rows is self._rows:
            return
        for sample, row in enumerate(self._rows.tolist()):
            original = self.frame(sample).original
            with self._naming(sample):
                self.mask_source.check(row, original)
        if self._seen_sizes is not None:  # within one run, in which each metric asks
            self._checked_rows = self._rows

    def with_classes(self, names: Sequence[str], order: Array) -> Self:
        """This data, with class i renumbered as `order[i]` among `names`."""
        renumbered = copy.copy(self)
        renumbered.class_names = list(names)
        renumbered._class_order = order if self._class_order is None else order[self._class_order]
        return renumbered

    def _name_landmarks(self, names: Sequence[str] | None) -> list[str]:
        if self._landmarks is None or not len(self._landmarks):
            return list(names or ())
        shape = np.shape(self._landmarks[0])
        if len(shape) != 2 or shape[1] != 2 or (names is not None and len(names) != shape[0]):
            count = "landmarks" if names is None else len(names)
            raise InputError(f"Expected each sample's landmarks as {count} x 2, holding (x, y); got shape {shape}.")
        return [str(name) for name in (range(shape[0]) if names is None else names)]

    def _check_lengths(self, masks: Any) -> None:
        for name in ("labels", "concepts", "landmarks", "boxes", "groups", "subgroups", "words", "ids", "masks"):
            column = masks if name == "masks" else getattr(self, f"_{name}")
            if column is not None and len(column) != len(self):
                raise InputError(f"There are {len(self)} inputs but {len(column)} rows of {name}; they must be equal.")
        if self._boxes is not None and self._boxes.shape[1:] != (4,):
            raise InputError(f"Expected boxes as samples x 4 (x, y, width, height); got shape {self._boxes.shape}.")


def as_data(given: Any) -> Data:
    """A `Data`, from one or from anything that makes one."""
    return given if isinstance(given, Data) else Data(given)


def _pairs_among(pairs: pd.DataFrame, kept: Array, count: int) -> pd.DataFrame:
    place = np.full(count, -1)
    place[kept] = np.arange(len(kept))
    moved = pairs.assign(before=place[pairs["before"]], after=place[pairs["after"]])
    return moved[(moved["before"] >= 0) & (moved["after"] >= 0)].reset_index(drop=True)


def _group_column(groups: Any) -> Array:
    array = as_array(groups)
    if array.ndim != 1 or pd.isna(np.asarray(groups, dtype=object) if isinstance(groups, list) else array).any():
        raise InputError(
            "Expected one group for each sample, with none missing. Give a lone sample a group of its own."
        )
    return array.astype(str) if array.dtype == object else array


def _indices(samples: Any) -> Array:
    array = as_array(samples)
    return array if array.size else array.astype(np.int64)
