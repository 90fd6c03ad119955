"""`Data`: indexable samples with whatever annotations are known."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np
import pandas as pd
from PIL import Image
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from conceptgauge.arrays import Array, as_array, as_floats
from conceptgauge.data import targets
from conceptgauge.data.activations import read_activations
from conceptgauge.data.columns import DatasetColumn, DatasetItems, DictColumn, gather, is_one_shot
from conceptgauge.data.framing import Frame, Framing, Resize
from conceptgauge.data.images import Orientation, image_size, read_image
from conceptgauge.data.inputs import Item, as_item
from conceptgauge.data.masks import ArrayMasks, MaskSource, SampleMasks
from conceptgauge.data.words import Word, checked_words
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.labels import ConceptLabels, Types
from conceptgauge.options import Size, height_width

Annotation: TypeAlias = Literal["labels", "concepts", "landmarks", "masks", "boxes", "groups", "words"]
Unreadable: TypeAlias = Literal["error", "skip"]
_LABELS_LOOKED_AT = 64


class Data:
    """Samples to evaluate on.

    Args:
        inputs: A tensor or array with one row for each sample, a dict of them, a list of texts, of `Path`s or of
            Pillow images, or a map-style Dataset. A Dataset's items are `input`, `(input, label)`, or a dict with
            `input` and any of `label`, `concepts`, `landmarks` and `masks`. Images and uint8 tensors are
            normalised for the model; float tensors reach it as they are.
        labels: Each sample's class, as an index from 0 (negative if unknown) or as a name. For a multi-label model,
            samples x classes of 0 and 1; for regression, a number or a row of numbers. There, NaN is unknown.
        class_names: The name of each class index, or of each column of the labels.
        concepts: True concept labels: a DataFrame, or samples x concepts with `concept_names`. NaN is missing.
        concept_types: `binary`, `categorical` or `continuous`, for all concepts or by name. Default: from the values.
        landmarks: samples x landmarks x 2, as (x, y) in the original image's pixels. NaN is not visible.
        landmark_names: A name for each landmark.
        masks: For each sample, concepts x height x width of 0 and 1, or height x width of indices into
            `mask_names` (negative is unlabelled), at the original image's size.
        boxes: samples x 4: the object's (x, y, width, height) in original pixels.
        groups: Samples with one value are counterfactuals of each other, and are resampled together.
        words: For each text, its labelled words as (start, end, label), where `text[start:end]` is the word.
        ids: A name for each sample, for messages and pictures.
        size: The network's input size, a number or (height, width). Default: the model's own. Where the
            inputs are saved maps by layer name, it is the size of the images that landmarks and masks refer to.
        resize: `stretch` or `center_crop`. Default: the model's own, else `stretch`.
        crop: `box` crops each image to its box first.
        orientation: Whether the annotations are on the `upright` picture or on the `stored` pixels of an image with
            an EXIF rotation. Without landmarks, masks or boxes, images are turned upright.
        unreadable: `skip` leaves unreadable images out and counts them, at the cost of one more decoding.

    Example:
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
        words: Sequence[Sequence[tuple[int, int, str]]] | None = None,
        ids: Sequence[str] | None = None,
        size: Size | None = None,
        resize: Resize | None = None,
        crop: Literal["box"] | None = None,
        orientation: Orientation | None = None,
        unreadable: Unreadable = "error",
    ) -> None:
        self._inputs, found = _input_column(inputs)
        self._rows = np.arange(len(self._inputs))
        self._seen_sizes: dict[int, tuple[int, int]] | None = None
        self.class_names = None if class_names is None else [str(name) for name in class_names]
        self._labels: Any = found.get("label")
        if labels is not None:
            self._labels, self.class_names = targets.parse_labels(labels, self.class_names)
        self.label_form: targets.LabelForm | None = None
        self._activations: dict[str, Any] | None = None
        self._activation_rows = self._rows
        self._class_order: Array | None = None
        self._concept_names, self._concept_types = concept_names, concept_types
        self._concepts = found.get("concepts") if concepts is None else concepts
        if concepts is not None and not isinstance(concepts, ConceptLabels):
            self._concepts = ConceptLabels.of(concepts, names=concept_names, types=concept_types)
        self._landmarks = found.get("landmarks") if landmarks is None else as_floats(landmarks)
        self.landmark_names = self._name_landmarks(landmark_names)
        self._boxes = None if boxes is None else as_floats(boxes)
        self._groups = None if groups is None else _group_column(groups)
        self._words = words
        self._ids = None if ids is None else [str(name) for name in ids]
        masks = found.get("masks") if masks is None else masks
        self._check_lengths(masks=None if isinstance(masks, MaskSource) else masks)
        self.mask_source = masks if masks is None or isinstance(masks, MaskSource) else ArrayMasks(masks, mask_names)
        self.framing = Framing(None if size is None else _input_size(size), resize)
        self._crop = crop
        spatial = self.has("landmarks") or self.has("masks") or self.has("boxes")
        self._orientation: Orientation | None = orientation or (None if spatial else "upright")
        self.pairs: pd.DataFrame | None = None
        """Counterfactual pairs, if a reader knows them: concept, from, to, and the samples before and after."""
        self.notes: list[str] = []
        """What a reader left out or assumed. A run repeats these as warnings."""
        self._check_options(unreadable)
        if unreadable == "skip":
            self._skip_unreadable()

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        known = [name for name in get_args(Annotation) if self.has(name)]
        return f"Data({count_of(len(self), 'sample')}" + (f"; {', '.join(known)})" if known else ")")

    def has(self, annotation: str) -> bool:
        """Whether it has `labels`, `concepts`, `landmarks`, `masks`, `boxes`, `groups` or `words`."""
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
        if not isinstance(self._concepts, ConceptLabels):
            everything = gather(self._concepts, np.arange(len(self._inputs)))
            self._concepts = ConceptLabels.of(everything, names=self._concept_names, types=self._concept_types)
        return self._concepts.select(self._rows)

    @property
    def groups(self) -> Array | None:
        return None if self._groups is None else self._groups[self._rows]

    @property
    def is_dataset(self) -> bool:
        """Whether items come from a user's Dataset, which may be slow to scan and unsafe to share among threads."""
        return isinstance(self._inputs, DatasetColumn)

    def id(self, sample: int) -> str:
        row = int(self._rows[sample])
        if self._ids is not None:
            return self._ids[row]
        source = self._inputs[row] if isinstance(self._inputs, list) else None
        return str(source) if isinstance(source, Path) else f"sample {row}"

    def class_name(self, label: int) -> str:
        return self.class_names[label] if self.class_names and 0 <= label < len(self.class_names) else str(label)

    def labels_at(self, samples: Array) -> Array:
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
        rows = np.unique(np.linspace(0, len(self._labels) - 1, at_most).astype(int))
        return targets.checked_numbers(gather(self._labels, rows))

    def with_label_form(self, form: targets.LabelForm) -> Self:
        """This data, with its labels read as a task needs them."""
        reread = copy.copy(self)
        reread.label_form = form
        return reread

    def with_activations(self, activations: Any) -> Self:
        """This data with a model's saved activations, for `evaluate(None, ...)`.

        Args:
            activations: Arrays by layer name, or a safetensors, npz or torch file of them, or a folder of
                `LAYER.npy`. Each has one row for each sample, in this data's order. The names `outputs` and
                `attention_mask` stand for the model's outputs and for the tokens that are not padding.
        """
        saved = copy.copy(self)
        saved._activations = read_activations(activations, len(self))
        saved._activation_rows = np.zeros(len(self._inputs), np.int64)
        saved._activation_rows[self._rows] = np.arange(len(self))
        return saved

    def activations_at(self, sample: int) -> dict[str, Tensor]:
        """A sample's saved activations by layer. Unless some were attached, its input stands for them."""
        if self._activations is None:
            item = self.item(sample)
        else:
            row = self._activation_rows[self._rows[sample]]
            item = as_item({name: array[row] for name, array in self._activations.items()})
        if isinstance(item, Tensor):
            return {"": item}
        if not isinstance(item, dict):
            raise InputError(
                f"There is no model, and {self.id(sample)} has no saved activations. Give a model, or attach them "
                "with data.with_activations(...), which is `activations` under [data] in a config."
            )
        return item

    def item(self, sample: int) -> Item:
        """One input; an image comes cropped and resized."""
        source = self._inputs[int(self._rows[sample])]
        with self._naming(sample):
            if not isinstance(source, Path | Image.Image):
                return as_item(source)
            image = read_image(source, self._orientation)
            if self._seen_sizes is not None:
                self._seen_sizes[int(self._rows[sample])] = image.size
            return self._frame(sample, image.size).image(image)

    def original(self, sample: int) -> Item:
        """One input; an image comes whole and at its own size."""
        source = self._inputs[int(self._rows[sample])]
        with self._naming(sample):
            if isinstance(source, Path | Image.Image):
                return read_image(source, self._orientation)
            return as_item(source)

    def words_at(self, sample: int) -> list[Word]:
        """A text's labelled words, each with a `start`, an `end` and a `label`."""
        assert self._words is not None
        row = int(self._rows[sample])
        with self._naming(sample):
            return checked_words(self._words[row], self._inputs[row])

    def frame(self, sample: int) -> Frame:
        if self._seen_sizes and (size := self._seen_sizes.get(int(self._rows[sample]))):
            with self._naming(sample):
                return self._frame(sample, size)
        source = self._inputs[int(self._rows[sample])]
        with self._naming(sample):
            if isinstance(source, Path | Image.Image):
                return self._frame(sample, image_size(source, self._orientation))
            tensor = as_item(source)
            tensor = tensor.get("pixel_values", "") if isinstance(tensor, dict) else tensor
            if self.framing.size and self._holds_saved_maps():
                height, width = self.framing.size
                return Framing().frame((width, height))
            if not isinstance(tensor, Tensor) or tensor.ndim < 2:
                raise InputError(
                    "landmarks and masks need inputs that are images, or saved maps and the images' `size`"
                )
            return Framing().frame((tensor.shape[-1], tensor.shape[-2]))

    def landmarks_at(self, sample: int) -> Array:
        """landmarks x 2 in original pixels; NaN where not visible."""
        return as_floats(gather(self._landmarks, self._rows[[sample]])[0])

    def box_at(self, sample: int) -> Array:
        return gather(self._boxes, self._rows[[sample]]).ravel()

    def masks_at(self, sample: int, size: tuple[int, int]) -> SampleMasks:
        assert self.mask_source is not None
        frame = self.frame(sample)
        with self._naming(sample):
            return self.mask_source.read(int(self._rows[sample]), frame, size)

    def framed_by(self, defaults: Framing) -> Self:
        """This data, with what its framing leaves open taken from `defaults`."""
        framed = copy.copy(self)
        framed.framing = self.framing.completed_by(defaults)
        framed._seen_sizes = {}  # saves opening each file again; only for one run, since files can change
        return framed

    def with_classes(self, names: Sequence[str], order: Array) -> Self:
        """This data, with class i renumbered as `order[i]` among `names`."""
        renumbered = copy.copy(self)
        renumbered.class_names = list(names)
        renumbered._class_order = order if self._class_order is None else order[self._class_order]
        return renumbered

    def _frame(self, sample: int, original: tuple[int, int]) -> Frame:
        return self.framing.frame(original, self.box_at(sample) if self._crop else None)

    @contextmanager
    def _naming(self, sample: int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            name = self.id(sample)
            if name in str(error):
                raise
            raise InputError(f"{name}: {error}") from error

    def _name_landmarks(self, names: Sequence[str] | None) -> list[str]:
        if self._landmarks is None or not len(self._landmarks):
            return list(names or ())
        shape = np.shape(self._landmarks[0])
        if len(shape) != 2 or shape[1] != 2 or (names is not None and len(names) != shape[0]):
            count = "landmarks" if names is None else len(names)
            raise InputError(f"Expected each sample's landmarks as {count} x 2, holding (x, y); got shape {shape}.")
        return [str(name) for name in (range(shape[0]) if names is None else names)]

    def _check_lengths(self, masks: Any) -> None:
        columns = {
            name: getattr(self, f"_{name}")
            for name in ("labels", "concepts", "landmarks", "boxes", "groups", "words", "ids")
        }
        for name, column in (columns | {"masks": masks}).items():
            if column is not None and len(column) != len(self):
                raise InputError(f"There are {len(self)} inputs but {len(column)} rows of {name}; they must be equal.")
        if self._boxes is not None and self._boxes.shape[1:] != (4,):
            raise InputError(f"Expected boxes as samples x 4 (x, y, width, height); got shape {self._boxes.shape}.")

    def _check_options(self, unreadable: str) -> None:
        choices = {
            "resize": (self.framing.resize, (None, "stretch", "center_crop")),
            "crop": (self._crop, (None, "box")),
            "orientation": (self._orientation, (None, "upright", "stored")),
            "unreadable": (unreadable, ("error", "skip")),
        }
        for name, (value, allowed) in choices.items():
            if value not in allowed:
                raise InputError(f"{name} must be {' or '.join(repr(a) for a in allowed if a)}; got {value!r}.")
        if self._crop and self._boxes is None:
            raise InputError("crop='box' needs boxes, and this data has none.")
        resized = self._crop or (self.framing.size and not self._holds_saved_maps())
        if len(self) and resized and not isinstance(self._inputs[0], Path | Image.Image):
            raise InputError(
                "size and crop apply to image files and Pillow images. Tensors and texts are used as given."
            )

    def _holds_saved_maps(self) -> bool:
        """Whether the inputs are layers by name, beside annotations of images that are not here."""
        is_annotated = self.has("landmarks") or self.has("masks")
        return is_annotated and isinstance(self._inputs, DictColumn) and "pixel_values" not in self._inputs[0]

    def _skip_unreadable(self) -> None:
        readable = np.ones(len(self), bool)
        for row in range(len(self)):
            if isinstance(source := self._inputs[row], Path):
                try:
                    read_image(source, "stored")
                except InputError:
                    readable[row] = False
        if skipped := [self.id(row) for row in np.flatnonzero(~readable).tolist()]:
            self.notes.append(f"Skipped {count_of(len(skipped), 'unreadable image')}: {listing(skipped)}.")
        self._rows = self._rows[readable]


def _input_column(inputs: Any) -> tuple[Any, dict[str, DatasetColumn]]:
    """The inputs as something indexable, and the annotations that a Dataset's items bring along."""
    if isinstance(inputs, str | Path):
        raise InputError(
            f"Data takes samples, not the path {str(inputs)!r}. For a folder of images use cg.data.folder."
        )
    if isinstance(inputs, pd.DataFrame | pd.Series):
        inputs = inputs.to_numpy()
    if isinstance(inputs, Mapping):
        return DictColumn(inputs), {}
    if is_one_shot(inputs):
        raise InputError(
            f"{type(inputs).__name__} cannot be indexed, and samples are needed by index. "
            "Pass a list, a tensor or a map-style Dataset (for a DataLoader, its .dataset)."
        )
    if isinstance(inputs, Tensor | np.ndarray):
        return inputs, {}
    if isinstance(inputs, list | tuple) and not (inputs and isinstance(inputs[0], tuple | Mapping)):
        return list(inputs), {}
    items = DatasetItems(inputs)
    return DatasetColumn(items, "input"), {field: DatasetColumn(items, field) for field in items.fields}


def _pairs_among(pairs: pd.DataFrame, kept: Array, count: int) -> pd.DataFrame:
    place = np.full(count, -1)
    place[kept] = np.arange(len(kept))
    moved = pairs.assign(before=place[pairs["before"]], after=place[pairs["after"]])
    return moved[(moved["before"] >= 0) & (moved["after"] >= 0)].reset_index(drop=True)


def _input_size(size: Any) -> tuple[int, int]:
    try:
        return height_width(TypeAdapter(Size).validate_python(size))
    except ValidationError:
        raise InputError(f"size must be a positive whole number or (height, width); got {size!r}.") from None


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
