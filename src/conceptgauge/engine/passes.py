"""What a metric asks of the engine, and what its `update` receives."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import torch

from conceptgauge.data.batches import load_inputs
from conceptgauge.data.dataset import Data
from conceptgauge.data.inputs import Inputs, as_item, own_copy, take
from conceptgauge.engine.state import Contribution
from conceptgauge.errors import InputError, listing
from conceptgauge.models.trace import Needs, Trace
from conceptgauge.utilities.arrays import Array, as_array

T = TypeVar("T")
Steps: TypeAlias = Generator[Any, Any, T]
"""A computation that yields passes, receives each one's merged state, and returns a result."""


class Batch(Trace):
    """Some samples of a data set, with the model's `Trace` of them. A pass's `update` receives one at a time.

    Attributes:
        data: The data set.
        samples: The samples' indices in it.
        loaded_inputs: The inputs, or None if no pass needed them.
        extra: What the pass's `load` returned for these samples.

    Examples:
        >>> def update(batch):
        ...     return {"labels": cg.Rows(batch.labels)}
    """

    def __init__(
        self, trace: Trace, data: Data, samples: Array, loaded_inputs: Inputs | None = None, extra: Any = None
    ) -> None:
        super().__init__(trace.tensors, trace.derived)
        self.data = data
        self.samples = samples
        self.loaded_inputs = loaded_inputs
        self.extra = extra

    @property
    def inputs(self) -> Inputs:
        """The inputs, before normalisation or tokenisation. The pass must set `inputs`."""
        if self.loaded_inputs is None:
            raise InputError("A metric read the inputs without asking for them: set inputs=True in its Pass.")
        return self.loaded_inputs

    @property
    def labels(self) -> Array:
        """Class indices, negative where unknown; or multi-label or regression labels, NaN there."""
        return self.data.labels_at(self.samples)

    def input_of(self, row: int) -> Inputs:
        """One of the inputs, as a batch of its own."""
        return take(self.inputs, row)

    def edited(self, edit: Callable[[Any, int], Any]) -> Inputs:
        """New inputs, from `edit(input, sample)` of a copy of each text, Pillow image or tensor."""
        originals = self.remembered(
            "items", lambda: {sample: self.data.item(sample) for sample in self.samples.tolist()}
        )
        return load_inputs(self.data, self.samples, lambda sample: as_item(edit(own_copy(originals[sample]), sample)))

    def check_finite(self, trace: Trace, needs: Needs) -> None:
        """Stop at NaN or infinity in a trace of these samples: leaving it in would give a plausible wrong score."""
        totals = {str(layer): trace.features(layer).total() for layer in needs.layers}
        for gradient in needs.gradients:
            totals[f"the gradient at {gradient.layer}"] = trace.gradient(gradient).total()
        if needs.outputs:
            totals["the model's output"] = trace.outputs
        if not totals:
            return
        are_finite = torch.stack([values.isfinite().all(1) for values in totals.values()])
        for name, is_broken in zip(totals, ~as_array(are_finite), strict=True):
            if is_broken.any():
                names = listing(map(self.data.id, self.samples[is_broken].tolist()))
                raise InputError(
                    f"There is NaN or infinity in {name} for {names}. Mend those inputs or leave them out."
                )


@dataclass(frozen=True, eq=False)
class Pass:
    """A request to visit every batch of a data set. Yield it, and the merged contributions come back by name.

    All the passes that wait for the same data share one run of the model.

    Args:
        data: The data set, usually `context.data` or `context.fit_data`.
        update: From a `Batch` to what to keep of it by name: `Rows`, `Sum`, `Largest`, `Best` or `Spooled`.
        needs: What `update` reads of the model.
        inputs: Whether `update` reads the inputs themselves.
        keep: Store what `needs` lists, because a later pass over this data will ask for it again.
        load: Reads something else for a batch's samples, such as masks, while the model works on the batch before.
        only: The samples that matter. Others are skipped if no other pass wants them, so `update` may see them or not.

    Examples:
        >>> def all_scores(context, encoder):
        ...     def update(batch):
        ...         return {"scores": cg.Rows(encoder.scores(batch))}
        ...     state = yield cg.core.Pass(context.data, update, encoder.needs)
        ...     return state["scores"]
        >>> with cg.testing.toy_case().opened() as (context, encoder):
        ...     context.work.finish(all_scores(context, encoder)).shape
        (24, 5)
    """

    data: Data
    update: Callable[[Batch], Mapping[str, Contribution]]
    needs: Needs = field(default_factory=Needs)
    inputs: bool = field(default=False, kw_only=True)
    keep: bool = field(default=False, kw_only=True)
    load: Callable[[Array], Any] | None = field(default=None, kw_only=True)
    only: Array | None = field(default=None, kw_only=True)


def as_steps(given: Steps[T] | T) -> Steps[T]:
    """Steps, from a method that may be a generator or may return its result at once."""
    if isinstance(given, Generator):
        result: T = yield from given
        return result
    return given
