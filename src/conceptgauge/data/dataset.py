"""`Data`: indexable samples with whatever annotations are known."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from PIL import Image
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from conceptgauge.arrays import Array, as_array, as_floats
from conceptgauge.data.columns import DatasetColumn, DatasetItems, DictColumn, gather, is_one_shot
from conceptgauge.data.framing import Frame, Framing, Resize
from conceptgauge.data.images import Orientation, image_size, read_image
from conceptgauge.data.inputs import Item, as_item
from conceptgauge.data.masks import ArrayMasks, MaskSource, SampleMasks
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.labels import ConceptLabels, Types
from conceptgauge.options import Size, height_width

Annotation: TypeAlias = Literal["labels", "concepts", "landmarks", "masks", "boxes", "groups"]
Unreadable: TypeAlias = Literal["error", "skip"]


class Data:
    """Samples to evaluate on.

    Args:
        inputs: A tensor or array with one row for each sample, a dict of them, a list of texts, of `Path`s or of
            Pillow images, or a map-style Dataset. A Dataset's items are `input`, `(input, label)`, or a dict with
            `input` and any of `label`, `concepts`, `landmarks` and `masks`. Images and uint8 tensors are
            normalised for the model; float tensors reach it as they are.
        labels: Each sample's class, as an index from 0 (negative if unknown) or as a name.
        class_names: The name of each class index.
        concepts: True concept labels: a DataFrame, or samples x concepts with `concept_names`. NaN is missing.
        concept_types: `binary`, `categorical` or `continuous`, for all concepts or by name. Default: from the values.
        landmarks: samples x landmarks x 2, as (x, y) in the original image's pixels. NaN is not visible.
        masks: For each sample, concepts x height x width of 0 and 1, or height x width of indices into
            `mask_names` (negative is unlabelled), at the original image's size.
        boxes: samples x 4: the object's (x, y, width, height) in original pixels.
        groups: Samples with one value are counterfactuals of each other, and are resampled together.
        ids: A name for each sample, for messages and pictures.
        size: The network's input size, a number or (height, width). Default: the model's own.
        resize: `stretch` or `center_crop`. Default: the model's own, else `stretch`.
        crop: `box` crops each image to its box first.
        orientation: Whether the annotations are on the `upright` picture or on the `stored` pixels of an image with
            an EXIF rotation. Without landmarks, masks or boxes, images are turned upright.
        unreadable: `skip` leaves unreadable images out and counts them, at the cost of one more decoding.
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
        self._labels = found.get("label") if labels is None else self._label_indices(labels)
        self._class_order: Array | None = None
        self._concept_names, self._concept_types = concept_names, concept_types
        self._concepts = found.get("concepts") if concepts is None else concepts
        if concepts is not None and not isinstance(concepts, ConceptLabels):
            self._concepts = ConceptLabels.of(concepts, names=concept_names, types=concept_types)
        self._landmarks = found.get("landmarks") if landmarks is None else as_floats(landmarks)
        self.landmark_names = self._name_landmarks(landmark_names)
        self._boxes = None if boxes is None else as_floats(boxes)
        self._groups = None if groups is None else _group_column(groups)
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
        known = [name for name in ("labels", "concepts", "landmarks", "masks", "boxes", "groups") if self.has(name)]
        return f"Data({count_of(len(self), 'sample')}" + (f"; {', '.join(known)})" if known else ")")

    def has(self, annotation: str) -> bool:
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
        """Each sample's class index; negative where unknown."""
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
        labels = _whole_numbers(gather(self._labels, self._rows[samples]))
        return labels if self._class_order is None else np.where(labels < 0, -1, self._class_order[labels])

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
            if not isinstance(tensor, Tensor) or tensor.ndim < 2:
                raise InputError("landmarks and masks need inputs that are images")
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

    def _label_indices(self, labels: Any) -> Array:
        array = as_array(labels)
        if array.dtype.kind in "OU":
            array = np.asarray(labels, dtype=object)  # as strings, a NaN among names would become the class "nan"
            if array.ndim == 1 and all(pd.isna(label) or isinstance(label, Real) for label in array):
                array = np.where(pd.isna(array), np.nan, array).astype(float)
        if array.dtype.kind not in "OUS" or array.ndim != 1:
            indices = _whole_numbers(array)
            if self.class_names and indices.max(initial=0) >= len(self.class_names):
                raise InputError(
                    f"The label {indices.max()} has no name: there are {len(self.class_names)} class_names."
                )
            return indices
        names = [None if pd.isna(name) else str(name) for name in array.tolist()]
        present = sorted({name for name in names if name is not None})
        self.class_names = self.class_names or present
        index = {name: position for position, name in enumerate(self.class_names)}
        if unknown := [name for name in present if name not in index]:
            raise InputError(f"These labels are not among the class_names: {listing(unknown)}.")
        return np.array([-1 if name is None else index[name] for name in names], dtype=np.int64)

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
            name: getattr(self, f"_{name}") for name in ("labels", "concepts", "landmarks", "boxes", "groups", "ids")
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
        if len(self) and (self._crop or self.framing.size) and not isinstance(self._inputs[0], Path | Image.Image):
            raise InputError(
                "size and crop apply to image files and Pillow images. Tensors and texts are used as given."
            )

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


def _whole_numbers(labels: Array) -> Array:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.dtype.kind == "f":
        labels = np.where(np.isnan(labels), -1, labels)
    if labels.ndim != 1 or labels.dtype.kind not in "biuf" or (labels != labels.astype(np.int64)).any():
        raise InputError(f"Expected one whole class index for each sample; got {labels.dtype} of shape {labels.shape}.")
    return labels.astype(np.int64)
