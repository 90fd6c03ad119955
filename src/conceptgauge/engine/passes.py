"""What a metric asks of the engine, and what its `update` receives."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from torch import Tensor

from conceptgauge.arrays import Array
from conceptgauge.data.dataset import Data
from conceptgauge.data.inputs import Inputs
from conceptgauge.engine.state import Contribution
from conceptgauge.errors import InputError
from conceptgauge.models.trace import Needs, Trace

T = TypeVar("T")
Steps: TypeAlias = Generator[Any, Any, T]
"""A computation that yields passes, receives each one's merged state, and returns a result."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Some samples and the model's trace of them. Its tensors are shared between metrics: do not change them."""

    data: Data
    samples: Array
    trace: Trace
    loaded_inputs: Inputs | None = None
    extra: Any = None
    """What the pass's `load` returned."""

    @property
    def inputs(self) -> Inputs:
        if self.loaded_inputs is None:
            raise InputError("A metric read the inputs without asking for them: set inputs=True in its Pass.")
        return self.loaded_inputs

    @property
    def outputs(self) -> Tensor:
        return self.trace.outputs

    @property
    def labels(self) -> Array:
        """Class indices; negative where unknown."""
        return self.data.labels_at(self.samples)


@dataclass(frozen=True, eq=False)
class Pass:
    """A request to call `update` on every batch of `data`. The merged contributions come back by name."""

    data: Data
    update: Callable[[Batch], Mapping[str, Contribution]]
    needs: Needs = field(default_factory=Needs)
    inputs: bool = False
    """Whether `update` reads the inputs themselves."""
    keep: bool = False
    """Store what `needs` lists, because a later pass over this data will ask for it again."""
    load: Callable[[Array], Any] | None = None
    """Reads something else for a batch's samples, such as masks, while the model works on the batch before."""
    only: Array | None = None
    """The samples that matter. Others are skipped if no other pass wants them, so `update` may see them or not."""
