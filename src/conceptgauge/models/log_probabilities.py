"""Getting the logits back from a model that ends in a log-softmax or a log-sigmoid."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from conceptgauge.models.lineage import name_of

_OVER_CLASSES = ("log_softmax", "softmax", "logsumexp")
_ONE_BY_ONE = ("log_sigmoid", "sigmoid")


class LogitCatcher(TorchFunctionMode):
    """While active, keeps what the latest softmax or sigmoid, or its logarithm, was given."""

    def __init__(self) -> None:
        super().__init__()
        self._name = ""
        self._logits: Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if args and name_of(func) in _OVER_CLASSES + _ONE_BY_ONE:
            self._name, self._logits = name_of(func), args[0].clone()
        return func(*args, **(kwargs or {}))

    def behind(self, outputs: Tensor) -> Tensor | None:
        """The logits whose log-probabilities these outputs (samples x outputs) are; None if they were not seen."""
        if self._logits is None or self._logits.numel() != outputs.numel():
            return None
        logits = self._logits.reshape(outputs.shape).to(outputs.dtype)
        if self._name in _ONE_BY_ONE and torch.equal(logits, outputs):  # logits that are returned beside their sigmoid
            return None
        expected = logits.softmax(1) if self._name in _OVER_CLASSES else logits.sigmoid()
        # As probabilities, so that a small number added before the logarithm does not matter.
        return logits if torch.allclose(expected, outputs.exp(), atol=0.02) else None


def are_log_probabilities(outputs: Tensor) -> bool:
    """Whether each row's exponentials sum to 1, as far as half precision allows."""
    return outputs.shape[1] > 1 and bool(outputs.max() <= 0 and outputs.logsumexp(1).abs().max() < 0.01)
