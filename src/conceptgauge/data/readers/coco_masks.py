"""COCO's masks: panoptic PNGs, and the polygons and run lengths of instances."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import numpy as np
from PIL import Image

from conceptgauge.data.framing import Frame
from conceptgauge.data.images import check_mask, read_mask
from conceptgauge.data.labels import first_spellings
from conceptgauge.data.masks import MaskSource, SampleMasks
from conceptgauge.data.readers.coco_file import Annotation, CocoFile, Id, Picture, RunLengths
from conceptgauge.data.readers.paths import locate
from conceptgauge.errors import InputError, import_extra
from conceptgauge.utilities.arrays import Array

# pycocotools asks NumPy 2 for an array in an outdated way, on every decoding.
warnings.filterwarnings("ignore", "__array__ implementation doesn't accept a copy", module="pycocotools")


def check_size(picture: Picture, actual: tuple[int, int], path: Path) -> None:
    """Refuse a picture whose size is not the one that the COCO file states."""
    if picture.width and picture.height and actual != (picture.width, picture.height):
        raise InputError(
            f"{picture.file_name} is {actual[0]} x {actual[1]}, but {path} says {picture.width} x {picture.height}. "
            "Were the images resized or turned after they were annotated?"
        )


class _CocoMasks(MaskSource):
    def __init__(self, content: CocoFile, path: Path) -> None:
        spelling = first_spellings(category.name for category in content.categories)
        kinds = {spelling[category.name]: category.isthing for category in content.categories}
        self.names = list(kinds)
        self.categories = ["stuff" if thing is False else "object" for thing in kinds.values()]
        place = {name: index for index, name in enumerate(kinds)}
        self._concept_of: dict[int | None, int] = {
            category.id: place[spelling[category.name]] for category in content.categories
        }
        self._path, self._pictures = path, content.images
        self._annotations: dict[Id, list[Annotation]] = defaultdict(list)
        for annotation in content.annotations:
            self._annotations[annotation.image_id].append(annotation)

    def check(self, index: int, original: tuple[int, int]) -> None:
        check_size(self._pictures[index], original, self._path)


class PanopticMasks(_CocoMasks):
    """Masks from PNGs whose colours are segment ids."""

    def __init__(self, content: CocoFile, path: Path, folder: Path) -> None:
        super().__init__(content, path)
        for image, annotations in self._annotations.items():
            if len(annotations) > 1 or annotations[0].file_name is None or annotations[0].segments_info is None:
                raise InputError(f"{path}: image {image} must have one annotation, with file_name and segments_info.")
        files = locate(folder, (str(annotations[0].file_name) for annotations in self._annotations.values()), path)
        self._files = dict(zip(self._annotations, files, strict=True))

    def check(self, index: int, original: tuple[int, int]) -> None:
        super().check(index, original)
        if file := self._files.get(self._pictures[index].id):
            check_mask(file, original)

    def read(self, index: int, frame: Frame, size: tuple[int, int]) -> SampleMasks:
        picture = self._pictures[index]
        check_size(picture, frame.original, self._path)
        if (file := self._files.get(picture.id)) is None:
            return SampleMasks.union((), size)
        image = read_mask(file, frame.original)
        colours = frame.mask(image if image.mode == "RGB" else image.convert("RGB"), size).astype(np.int32)
        segments = self._annotations[picture.id][0].segments_info or ()
        concept_of = {segment.id: self._concept_of[segment.category_id] for segment in segments}
        return SampleMasks.of_ids(colours[..., 0] | colours[..., 1] << 8 | colours[..., 2] << 16, concept_of, file)


class InstanceMasks(_CocoMasks):
    """Masks from polygons and run lengths."""

    def __init__(self, content: CocoFile, path: Path) -> None:
        super().__init__(content, path)
        self._codec()
        pictures = {picture.id: picture for picture in content.images}
        for number, annotation in enumerate(content.annotations):
            if fault := _fault(annotation, pictures[annotation.image_id]):
                raise InputError(f"{path}: annotations[{number}] {fault}.")

    def read(self, index: int, frame: Frame, size: tuple[int, int]) -> SampleMasks:
        picture = self._pictures[index]
        check_size(picture, frame.original, self._path)
        regions = ((concept, frame.mask(Image.fromarray(plane), size) > 0) for concept, plane in self._planes(picture))
        return SampleMasks.union(regions, size)

    def _codec(self) -> ModuleType:
        return import_extra("pycocotools.mask", "coco", "Reading COCO instances")

    def _planes(self, picture: Picture) -> Iterator[tuple[int, Array]]:
        codec, shape = self._codec(), (picture.height, picture.width)
        polygons: dict[int, list[list[float]]] = defaultdict(list)
        for annotation in self._annotations.get(picture.id, ()):
            concept, region = self._concept_of[annotation.category_id], annotation.segmentation
            if isinstance(region, RunLengths):
                yield concept, self._decode(region)
            else:
                # Under three points there is no area, and pycocotools would take two points for a box.
                polygons[concept] += [polygon for polygon in region or () if len(polygon) >= 6]
        for concept, outlines in polygons.items():
            if outlines:
                yield concept, codec.decode(codec.merge(codec.frPyObjects(outlines, *shape)))

    def _decode(self, region: RunLengths) -> Array:
        codec = self._codec()
        if isinstance(region.counts, list):
            runs = np.repeat((np.arange(len(region.counts)) % 2).astype(np.uint8), region.counts)
            return runs.reshape(region.size, order="F")
        with suppress(ValueError):
            plane: Array = codec.decode({"size": list(region.size), "counts": region.counts.encode()})
            # pycocotools fills what a cut-off string leaves open with whatever was in memory.
            if codec.encode(plane)["counts"].decode() == region.counts:
                return plane
        raise InputError(f"{self._path} has a damaged run-length string for this image")


def _fault(annotation: Annotation, picture: Picture) -> str | None:
    region, shape = annotation.segmentation, (picture.height or 0, picture.width or 0)
    if not region:
        return "has no segmentation, and a box is not a mask. To fill such boxes in as masks, set task = 'boxes'"
    if isinstance(region, RunLengths):
        if region.size != shape:
            return f"has a mask of size {list(region.size)}, but its image's height and width are {list(shape)}"
        if isinstance(region.counts, list) and (sum(region.counts) != shape[0] * shape[1] or min(region.counts) < 0):
            return "has run lengths that do not add up to its image's pixels"
    elif any(len(polygon) % 2 or max(map(abs, polygon), default=0) > 10 * max(shape) for polygon in region):
        return "has a polygon with an odd number of coordinates, or far outside its image"
    return None
