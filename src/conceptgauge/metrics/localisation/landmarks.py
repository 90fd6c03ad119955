"""Where the landmarks are in the network's input, and which parts they stand for."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from conceptgauge.core import Batch, Context, Encoder, InputError, Pass, Rows, Steps, together
from conceptgauge.errors import count_of
from conceptgauge.metrics.shared.linear_predictor import Usage


@dataclass(frozen=True, eq=False)
class Landmarks:
    """The landmarks of all samples. Pairs are (x, y), or (width, height)."""

    points: Tensor  # landmarks x samples x 2 in input pixels, NaN if hidden or outside the input
    size: tuple[int, int]  # of the input
    scale: Tensor  # samples x 2: the input pixels in an original pixel
    original: Tensor  # samples x 2: each image's own size
    warnings: list[str]


def with_landmarks(context: Context, encoder: Encoder, *peaks: Steps[Any]) -> Steps[list[Any]]:
    """The `Landmarks`, the concepts' `Usage`, and then the results of the `peaks`, all from one sweep."""
    landmarks = context.work.once("landmarks", lambda: _read_landmarks(context))
    return together([landmarks, Usage.read(context, encoder), *peaks])


def _read_landmarks(context: Context) -> Steps[Landmarks]:
    data = context.data

    def update(batch: Batch) -> dict[str, Rows]:
        given = np.stack([data.landmarks_at(sample) for sample in batch.samples.tolist()])
        moved, sizes = np.empty_like(given), np.empty((len(given), 3, 2))
        for frame, rows in data.frames(batch.samples).items():
            moved[rows] = frame.points(given[rows])
            sizes[rows] = frame.size, frame.scale, frame.original
        is_lost = np.isnan(moved).any(2) & ~np.isnan(given).any(2)
        return {"points": Rows(moved), "lost": Rows(is_lost.sum(1)), "sizes": Rows(sizes)}

    state = yield Pass(data, update)
    size, scale, original = state.tensors["sizes"].unbind(1)
    if (size != size[0]).any():
        raise InputError("The part metrics need inputs of one size. Set the data's `size`.")
    warnings = []
    if lost := int(state["lost"].sum()):
        warnings.append(
            f"Left out {count_of(lost, 'visible landmark')} that fell outside the network's input. "
            'If a centre crop cut them off, set resize = "stretch".'
        )
    points = state.tensors["points"].transpose(0, 1).contiguous()
    return Landmarks(points, tuple(size[0].int().tolist()), scale, original, warnings)


def offsets(points: Tensor, landmarks: Tensor) -> list[Tensor]:
    """Across and down, each ... x landmarks x images. Both arguments end in images x 2."""
    return [points[..., None, :, axis].contiguous() - landmarks[..., axis].contiguous() for axis in (0, 1)]


def parts_of(landmark_names: list[str], *, merge_sides: bool) -> tuple[list[int], list[str]]:
    """Each landmark's part, and the parts' names. With `merge_sides`, 'left' and 'right' are dropped from them."""
    if not merge_sides:
        return list(range(len(landmark_names))), landmark_names
    names = []
    for name in landmark_names:
        words = name.replace("_", " ").replace("-", " ").split()
        names.append(" ".join(word for word in words if word.lower() not in ("left", "right")) or name)
    distinct = list(dict.fromkeys(names))
    return [distinct.index(name) for name in names], distinct
