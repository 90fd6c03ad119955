"""Annotation files in COCO's format (Lin et al. 2014; Kirillov et al. 2019)."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal

import numpy as np

from conceptgauge.data.dataset import Data, Unreadable
from conceptgauge.data.framing import Resize
from conceptgauge.data.images import Orientation, image_size
from conceptgauge.data.readers.arguments import reader
from conceptgauge.data.readers.coco_file import CocoFile, Picture, read_coco
from conceptgauge.data.readers.coco_masks import InstanceMasks, PanopticMasks, check_size
from conceptgauge.data.readers.paths import first_existing, locate_images
from conceptgauge.errors import InputError, count_of
from conceptgauge.utilities.options import ExistingPath, Size

_VISIBLE = 2


@reader
def coco(
    path: ExistingPath,
    *,
    images: ExistingPath | None = None,
    masks: ExistingPath | None = None,
    task: Literal["panoptic", "instances", "keypoints", "boxes"] | None = None,
    crop: Literal["box", "none"] | None = None,
    size: Size | None = None,
    resize: Resize | None = None,
    bits: int | None = None,
    orientation: Orientation | None = None,
    unreadable: Unreadable = "error",
) -> Data:
    """A COCO file. Panoptic and instance files give a mask for each category; keypoint files give landmarks.

    Args:
        path: The JSON file of annotations.
        images: The images' folder. Default: `../NAME/` for `annotations/*_NAME.json`.
        masks: The folder of panoptic PNGs. Default: the file's own name without `.json`.
        task: Which annotations to read. Default: the first of panoptic, keypoints and instances that the file has.
            `boxes` reads instances, and fills in the box of each that has no outline.
        crop: For keypoints. `box` (default) makes one sample of each person, cropped to their box; `none` keeps whole
            images, and only those that show one person.
        size: The network's input size, a number or (height, width). Default: the model's own.
        resize: `stretch` or `center_crop`. Default: the model's own, else `stretch`.
        bits: How many bits of 16-bit images are in use, such as 12. Default: all, with a warning if they are dark.
        orientation: Whether annotations are on the `upright` picture or on the `stored` pixels of an image with an EXIF
            rotation. Default: such an image is refused if it has annotations.
        unreadable: `error` stops at an image that cannot be read; `skip` leaves such images out and counts them.

    Examples:
        >>> scenes = cg.data.coco("annotations/panoptic_val2017.json")  # doctest: +SKIP
        >>> people = cg.data.coco("annotations/person_keypoints_val2017.json")  # doctest: +SKIP
        >>> scenes.has("masks"), people.has("landmarks")  # doctest: +SKIP
        (True, True)
    """
    file = Path(path)
    content = read_coco(file)
    if task is None and any(annotation.segments_info is not None for annotation in content.annotations):
        task = "panoptic"
    elif task is None and any(annotation.keypoints for annotation in content.annotations):
        task = "keypoints"
    folder = _image_folder(file) if images is None else Path(images)
    notes: list[str] = []
    options: dict[str, Any] = {"size": size, "resize": resize, "bits": bits, "orientation": orientation}
    options["unreadable"] = unreadable
    if task == "keypoints":
        return _keypoints(content, file, folder, crop != "none", options)
    if crop == "box":
        raise InputError("crop = 'box' applies to COCO keypoints. Masks are read for whole images.")
    files = _locate(content.images, folder, file, unreadable, notes)
    names = [picture.file_name for picture in content.images]
    if task == "panoptic":
        pngs = Path(masks or first_existing("the panoptic PNGs, and masks is not set", file.with_suffix("")))
        return Data(files, masks=PanopticMasks(content, file, pngs), ids=names, **options).noting(notes)
    if task == "boxes" and (filled := _fill_boxes(content)):
        notes.append(f"Filled in {count_of(filled, 'box')} as masks, which also cover what is around their objects.")
    return Data(files, masks=InstanceMasks(content, file), ids=names, **options).noting(notes)


def _locate(pictures: list[Picture], folder: Path, file: Path, unreadable: Unreadable, notes: list[str]) -> list[Path]:
    """The pictures' files. Names such as Label Studio's, which start on another machine, become the files' own."""
    files = locate_images(folder, (picture.file_name for picture in pictures), file, unreadable, notes)
    for picture, image in zip(pictures, files, strict=True):
        if image.is_relative_to(folder):
            picture.file_name = image.relative_to(folder).as_posix()
    return files


def _fill_boxes(content: CocoFile) -> int:
    """Give each annotation that has only a box the box's outline, and count them."""
    filled = 0
    for annotation in content.annotations:
        if not annotation.segmentation and annotation.bbox and len(annotation.bbox) == 4:
            left, top, width, height = annotation.bbox
            right, bottom = left + width, top + height
            annotation.segmentation = [[left, top, right, top, right, bottom, left, bottom]]
            filled += 1
    return filled


def _image_folder(file: Path) -> Path:
    name, here = file.stem.rpartition("_")[2], file.absolute().parent
    candidates = (here.parent / name, here.parent / "images" / name, here / "images")
    if here.name == "annotations":
        return first_existing("the images, and images is not set", *candidates, here.parent / "images")
    return next((folder for folder in candidates if folder.is_dir()), here)


def _keypoints(content: CocoFile, file: Path, folder: Path, each_person: bool, options: dict[str, Any]) -> Data:
    parts = {category.id: category.keypoints or [] for category in content.categories}
    names = list(dict.fromkeys(name for own in parts.values() for name in own))
    people = Counter(annotation.image_id for annotation in content.annotations)
    order = {picture.id: place for place, picture in enumerate(content.images)}
    samples = []
    for number, annotation in enumerate(content.annotations):
        own = parts[annotation.category_id or 0] if annotation.keypoints else []
        if len(annotation.keypoints or ()) != 3 * len(own) or (own and len(annotation.bbox or ()) != 4):
            raise InputError(
                f"{file}: annotations[{number}] needs a bbox, and three numbers for each of its keypoints."
            )
        triples = np.reshape(annotation.keypoints or [], (-1, 3))
        landmarks = np.full((len(names), 2), np.nan)
        landmarks[[names.index(name) for name in own]] = np.where(triples[:, 2:] == _VISIBLE, triples[:, :2], np.nan)
        if not np.isnan(landmarks).all() and (each_person or people[annotation.image_id] == 1):
            samples.append((order[annotation.image_id], number, landmarks, annotation.bbox))
    if not samples:
        raise InputError(
            f"{file} has no {'annotation' if each_person else 'image of one person'} with visible keypoints."
        )
    places, numbers, points, boxes = zip(*sorted(samples, key=lambda sample: sample[:2]), strict=True)
    pictures = [content.images[place] for place in places]
    notes: list[str] = []
    files = _locate(pictures, folder, file, options["unreadable"], notes)
    for picture, image in zip(pictures, files, strict=True):
        try:
            actual = image_size(image, options["orientation"])
        except InputError:
            if options["unreadable"] == "error":
                raise
        else:
            check_size(picture, actual, file)
    if len(samples) < len(content.annotations) or len(set(places)) < len(content.images):
        notes.append(
            f"Kept {len(samples):,} of {count_of(len(content.annotations), 'annotation')}, in {len(set(places)):,} of "
            f"{count_of(len(content.images), 'image')}: those with a visible keypoint"
            + ("." if each_person else " and nobody else in the image.")
        )
    return Data(
        files,
        landmarks=np.stack(points),
        landmark_names=names,
        boxes=boxes,
        groups=places if each_person else None,  # people in one photograph are not independent
        ids=[f"{picture.file_name}#{number}" for picture, number in zip(pictures, numbers, strict=True)],
        crop="box" if each_person else None,
        **options,
    ).noting(notes)
