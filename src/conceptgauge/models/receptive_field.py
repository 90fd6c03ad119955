"""Jump and centre of a layer's receptive fields, derived from the operations that the model really runs."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from conceptgauge.models.layout import Layer
from conceptgauge.models.network import Network
from conceptgauge.models.trace import Needs


@dataclass(frozen=True)
class Axis:
    """Cell i of `cells` is centred at `centre + i * jump` and sees `field` pixels. Pixel i covers [i, i + 1)."""

    cells: int
    jump: float = 1.0
    centre: float = 0.5
    field: float = 1.0

    def windowed(self, kernel: int, stride: int, padding: int, dilation: int, cells: int) -> "Axis | None":
        """After a convolution or pooling that gives this many `cells`; None if it cannot have."""
        span = dilation * (kernel - 1)
        exact = (self.cells + 2 * padding - span - 1) / stride + 1
        if cells not in (math.floor(exact), math.ceil(exact)):
            return None  # something that is not followed here changed the grid
        return Axis(
            cells, self.jump * stride, self.centre + (span / 2 - padding) * self.jump, self.field + span * self.jump
        )

    def padded(self, before: int, after: int) -> "Axis":
        """After cells are added at both ends."""
        return Axis(self.cells + before + after, self.jump, self.centre - before * self.jump, self.field)

    def rescaled(self, cells: int) -> "Axis":
        """After it is resized to this many cells."""
        jump = self.jump * self.cells / cells
        return Axis(cells, jump, self.centre + (jump - self.jump) / 2, self.field + max(jump - self.jump, 0))


def receptive_field(network: Network, layer: Layer) -> tuple[Axis, Axis] | None:
    """The (rows, columns) axes of a layer's map, or None if they cannot be derived.

    The walk is over the autograd graph, so functional calls count too. Where paths join, as in a residual block,
    the one with the largest field stands.
    """
    size, grid = network.trial.image_size, layer.grid
    if size is None or grid is None:
        return None
    prepared = network.prepared(1)
    image = prepared["pixel_values"] if isinstance(prepared, dict) else prepared
    with torch.enable_grad():
        tracked: Tensor = image.requires_grad_().clone()
        prepared = {**prepared, "pixel_values": tracked} if isinstance(prepared, dict) else tracked
        start = tracked.grad_fn
        last = network.trace(prepared, Needs([layer]), graph=True).tensors[layer.site.key].grad_fn
    known: dict[Any, tuple[Axis, Axis] | None] = {start: (Axis(size[0]), Axis(size[1])), None: None}
    waiting: list[Any] = [last]
    while waiting:
        node = waiting[-1]
        sources = [] if node in known else [source for source, _ in node.next_functions]
        if unknown := [source for source in sources if source not in known]:
            waiting.extend(unknown)
        elif waiting.pop() not in known:
            paths = [path for source in sources if (path := known[source])]
            known[node] = _through(node, max(paths, key=lambda path: path[0].field + path[1].field)) if paths else None
    axes = known[last]
    return axes if axes and (axes[0].cells, axes[1].cells) == grid else None


def _through(node: Any, axes: tuple[Axis, Axis]) -> tuple[Axis, Axis] | None:
    name = node.name()
    if name.startswith(("Flip", "Rot90", "GridSampler")) or getattr(node, "_saved_transposed", False):
        return None
    if not name.startswith(("Convolution", "MaxPool2D", "AvgPool2D", "Adaptive", "Upsample")) and "Pad" not in name:
        return axes
    shape = tuple(node._input_metadata[0].shape)
    if len(shape) != 4:
        return axes
    if "Pad" in name:
        pads = [*(getattr(node, "_saved_pad", None) or node._saved_padding), 0, 0]
        left, right, top, bottom = (pad - 2**64 if pad >= 2**63 else pad for pad in pads[:4])  # stored unsigned
        rows, columns = axes[0].padded(top, bottom), axes[1].padded(left, right)
        return (rows, columns) if (rows.cells, columns.cells) == shape[2:] else None
    if shape[2:] == (1, 1):
        return None  # a global summary, as in squeeze-and-excitation, has no place
    if name.startswith(("Adaptive", "Upsample")):
        return axes[0].rescaled(shape[2]), axes[1].rescaled(shape[3])
    kernel = node._saved_weight.shape[2:] if name.startswith("Convolution") else node._saved_kernel_size
    settings = (kernel, node._saved_stride or kernel, node._saved_padding, getattr(node, "_saved_dilation", (1,)))
    # Index 0 and -1 serve both (rows, columns) and a single number for the two.
    down = axes[0].windowed(*(setting[0] for setting in settings), cells=shape[2])  # type: ignore[misc]
    across = axes[1].windowed(*(setting[-1] for setting in settings), cells=shape[3])  # type: ignore[misc]
    return (down, across) if down and across else None
