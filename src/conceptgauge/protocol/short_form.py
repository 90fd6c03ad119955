"""What a metric's `update` and `compute` receive."""

import numpy as np

from conceptgauge.engine.context import Context
from conceptgauge.engine.passes import Batch
from conceptgauge.models.tasks import Task
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.utilities.arrays import Array, as_array


class Scored:
    """One batch as `Metric.update` sees it, in NumPy arrays. `samples` has its indices into the data."""

    def __init__(self, batch: Batch, encoder: Encoder, task: Task) -> None:
        self._batch = batch
        self._encoder = encoder
        self._task = task
        self.samples: Array = batch.samples

    @property
    def scores(self) -> Array:
        """samples x concepts."""
        return as_array(self._encoder.scores(self._batch)).copy()

    @property
    def maps(self) -> Array:
        """samples x concepts x rows x columns. A text's tokens form one row, with 0 at padding."""
        return as_array(self._encoder.maps(self._batch)).copy()

    @property
    def mask(self) -> Array:
        """samples x rows x columns: False where `maps` has padding."""
        responses = self._encoder.responses(self._batch)
        ones = responses.with_values(responses.values.new_ones(*responses.values.shape[:2], 1))
        return np.asarray(as_array(ones.maps())[:, 0] > 0)

    @property
    def outputs(self) -> Array:
        """samples x outputs: logits, or a regression's outputs. The metric must set `needs_outputs`."""
        outputs = as_array(self._batch.outputs).copy()
        if self._task.name == "binary":
            return np.diff(outputs, axis=1)  # the model's one logit
        return outputs

    @property
    def labels(self) -> Array:
        """Class indices, negative where unknown; or multi-label or regression labels, NaN there."""
        return self._batch.labels


class ScoredContext:
    """What `Metric.compute` can use besides the merged state: `data`, `task`, `bootstrap` and the concepts' `names`."""

    def __init__(self, context: Context, encoder: Encoder) -> None:
        self._context = context
        self.data = context.data
        self.task = context.task
        self.bootstrap = context.bootstrap
        self.names = encoder.names

    def random(self, *labels: object) -> np.random.Generator:
        """A NumPy generator that depends only on the run's seed and the labels."""
        return self._context.random(*labels)
