"""Running the model again on a batch whose pixels were changed."""

from torch import Tensor

from conceptgauge.core import Batch, Context, Encoder, InputError
from conceptgauge.models.model_inputs import Prepared
from conceptgauge.models.trace import Trace


def images_in(prepared: Prepared, purpose: str) -> Tensor:
    """samples x channels x height x width. Other inputs are refused with the `purpose` that needs images."""
    images = prepared.get("pixel_values") if isinstance(prepared, dict) else prepared
    if images is None or images.ndim != 4 or not images.is_floating_point():
        raise InputError(f"{purpose}, so it needs images as inputs.")
    return images


class Pixels:
    """A batch's `images`, as the model takes them."""

    def __init__(self, context: Context, encoder: Encoder, batch: Batch, purpose: str) -> None:
        self._model, self._needs, self._batch = context.model, encoder.needs, batch
        self._prepared = context.model.prepare(batch.inputs)
        self.images = images_in(self._prepared, purpose)

    def trace(self, images: Tensor, *, graph: bool = False) -> Trace:
        """Run the model with other `images` in their place. With `graph`, the trace is differentiable in them."""
        prepared: Prepared = images
        if isinstance(self._prepared, dict):
            prepared = self._prepared | {"pixel_values": images}
        trace = self._model.trace_prepared(prepared, self._needs, graph=graph)
        self._batch.check_finite(trace, self._needs)
        return trace
