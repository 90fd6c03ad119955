"""`Samples`: the inputs of a `Data`, and how its images are read and framed."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from PIL import Image
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from conceptgauge.data.activations import read_activations
from conceptgauge.data.columns import DatasetColumn, DictColumn, gather
from conceptgauge.data.framing import Frame, Framing, Resize
from conceptgauge.data.images import Orientation, check_image, image_size, read_image
from conceptgauge.data.inputs import Item, as_item
from conceptgauge.errors import InputError, count_of, listing, printable
from conceptgauge.utilities.arrays import Array, as_floats
from conceptgauge.utilities.options import MOST_PIXELS_A_SIDE, Size, height_width

Unreadable: TypeAlias = Literal["error", "skip"]


class Samples:
    """A column of inputs, and the rows of it that are in use. `Data` adds annotations, and explains the arguments."""

    def __init__(
        self,
        inputs: Any,
        *,
        ids: Sequence[str] | None,
        boxes: Any,
        size: Size | None,
        resize: Resize | None,
        crop: Literal["box"] | None,
        bits: int | None,
        orientation: Orientation | None,
        has_places: bool,
    ) -> None:
        self._inputs = inputs
        self._rows = np.arange(len(inputs))
        self._ids = None if ids is None else [printable(str(name)) for name in ids]
        self._boxes = None if boxes is None else as_floats(boxes)
        self._crop = crop
        self._has_places = has_places  # landmarks or masks
        self._orientation: Orientation | None = orientation
        if orientation is None and not has_places and boxes is None:
            self._orientation = "upright"
        self._seen_sizes: dict[int, tuple[int, int]] | None = None
        self._activations: dict[str, Any] | None = None
        self._activation_rows = self._rows
        self.framing = Framing(None if size is None else _input_size(size), resize, bits=bits)
        self.notes: list[str] = []
        """What a reader left out or assumed, and what came up while samples were read. A run repeats these."""

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def is_dataset(self) -> bool:
        """Whether items come from a user's Dataset, which may be slow to scan and unsafe to share among threads."""
        return isinstance(self._inputs, DatasetColumn)

    @property
    def has_plain_photos(self) -> bool:
        """Whether the inputs are a list of images, which only conceptgauge's own code brings to one size."""
        is_image = isinstance(self._inputs, list) and isinstance(self._inputs[0], Path | Image.Image)
        return is_image and self.framing.size is not None and self.framing.transform is None

    def id(self, sample: int) -> str:
        """What messages and pages call a sample."""
        row = int(self._rows[sample])
        if self._ids is not None:
            return self._ids[row]
        return printable(str(self._file(sample) or f"sample {row}"))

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
            if self._activations is not None and isinstance(source, Path) and not source.exists():
                return as_item(np.empty(0))  # saved activations need the image only to show it
            image = read_image(source, self._orientation, bits=self.framing.bits, note=self._note)
            if self._seen_sizes is not None:
                self._seen_sizes[int(self._rows[sample])] = image.size
            image = self._frame(sample, image.size).image(image)
            return image if self.framing.transform is None else as_item(self.framing.transform(image))

    def original(self, sample: int) -> Item:
        """One input; an image comes whole and at its own size."""
        source = self._inputs[int(self._rows[sample])]
        with self._naming(sample):
            if isinstance(source, Path | Image.Image):
                return read_image(source, self._orientation, bits=self.framing.bits, note=self._note)
            return as_item(source)

    def frame(self, sample: int) -> Frame:
        """How the sample's landmarks and masks move with its image."""
        if self.framing.transform is not None:
            raise InputError(
                "Landmarks and masks must move with their image, and the model's `transform` does more than resize, "
                "crop the centre and normalise. Set the data's `size` and `resize` and the model's `normalize` instead."
            )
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

    def frames(self, samples: Array) -> dict[Frame, list[int]]:
        """The frames of some samples, each with the places of those that have it."""
        if isinstance(self._inputs, Tensor):  # all of one shape
            return {self.frame(0): list(range(len(samples)))}
        places: dict[Frame, list[int]] = {}
        for place, sample in enumerate(samples.tolist()):
            places.setdefault(self.frame(sample), []).append(place)
        return places

    def box_at(self, sample: int) -> Array:
        """A sample's box as (x, y, width, height), in the original's pixels."""
        return gather(self._boxes, self._rows[[sample]]).ravel()

    def framed_by(self, defaults: Framing) -> Self:
        """This data, with what its framing leaves open taken from `defaults`."""
        framed = copy.copy(self)
        framed.framing = self.framing.completed_by(defaults)
        framed._seen_sizes = {}  # saves opening each file again; only for one run, since files can change
        return framed

    def check_frames(self) -> None:
        """Refuse early the image files that are broken, that a box misses or whose EXIF rotation is in doubt."""
        for sample, row in enumerate(self._rows.tolist()):
            if file := self._file(sample):
                with self._naming(sample):
                    check_image(file)
                    if self._crop or self._orientation is None:
                        size = image_size(file, self._orientation)
                        if self._seen_sizes is not None:
                            self._seen_sizes[row] = size
                        self._frame(sample, size)

    def _file(self, sample: int) -> Path | None:
        source = self._inputs[self._rows[sample]] if isinstance(self._inputs, list) else None
        return source if isinstance(source, Path) else None

    def _learnt(self, samples: Array) -> Any:
        """What reading these samples has shown. A worker process hands it to `_learn`, which saves reading again."""
        rows = self._rows[samples].tolist()
        sizes = self._seen_sizes or {}
        annotations = self._inputs.items.remembered if self.is_dataset else {}
        return self.notes, *({row: known[row] for row in rows if row in known} for known in (sizes, annotations))

    def _learn(self, learnt: Any) -> None:
        notes, sizes, annotations = learnt
        for note in notes:
            self._note(note)
        if self._seen_sizes is not None:
            self._seen_sizes.update(sizes)
        if self.is_dataset:
            self._inputs.items.remembered.update(annotations)

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _frame(self, sample: int, original: tuple[int, int]) -> Frame:
        return self.framing.frame(original, self.box_at(sample) if self._crop else None)

    @contextmanager
    def _naming(self, sample: int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            name = self.id(sample)
            if name in printable(str(error)):
                raise
            raise InputError(f"{name}: {error}") from error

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
        if self.framing.bits not in (None, *range(1, 17)):
            raise InputError(f"bits must be a whole number from 1 to 16; got {self.framing.bits!r}.")
        if self._crop and self._boxes is None:
            raise InputError("crop='box' needs boxes, and this data has none.")
        resized = self._crop or (self.framing.size and not self._holds_saved_maps())
        if len(self) and resized and not isinstance(self._inputs[0], Path | Image.Image):
            raise InputError(
                "size and crop apply to image files and Pillow images. Tensors and texts are used as given."
            )

    def _holds_saved_maps(self) -> bool:
        """Whether the inputs are layers by name, beside annotations of images that are not here."""
        return self._has_places and isinstance(self._inputs, DictColumn) and "pixel_values" not in self._inputs[0]

    def _skip_unreadable(self) -> None:
        skipped = []
        for row in range(len(self)):
            if isinstance(source := self._inputs[row], Path):
                try:
                    read_image(source, "stored", bits=self.framing.bits)
                except InputError:
                    skipped.append(row)
        if skipped:
            self._note(f"Skipped {count_of(len(skipped), 'unreadable image')}: {listing(map(self.id, skipped))}.")
        self._rows = np.delete(self._rows, skipped)


def _input_size(size: Any) -> tuple[int, int]:
    try:
        return height_width(TypeAdapter(Size).validate_python(size))
    except ValidationError:
        raise InputError(
            f"size must be a whole number from 1 to {MOST_PIXELS_A_SIDE:,}, or (height, width); got {size!r}."
        ) from None
