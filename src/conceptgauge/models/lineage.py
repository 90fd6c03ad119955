"""Which torch operations made a tensor. That tells what it is, where its values alone cannot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

Maker: TypeAlias = Literal["sigmoid", "softmax", "cosine"]

_PRODUCTS = {"linear", "matmul", "mm", "bmm", "addmm", "einsum", "conv1d", "conv2d", "cdist"}
_NORMS = {"norm", "linalg_norm", "linalg_vector_norm"}
_ACTIVATIONS = {"relu", "relu6", "hardtanh", "leaky_relu", "gelu", "silu", "hardswish"}
_KEEP_THE_KIND = {
    "get", "getitem", "view", "view_as", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "t",
    "contiguous", "clone", "detach", "to", "float", "double", "type_as", "expand", "expand_as", "dropout", "clamp",
    "cat", "stack", "max", "amax", "mean", "max_pool2d", "adaptive_max_pool2d", "adaptive_avg_pool2d",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Operation:
    """One call of a torch function. It holds its tensors, so that their ids stay theirs."""

    name: str
    arguments: list[Tensor]
    results: list[Tensor]


class Lineage(TorchFunctionMode):
    """While active, records every operation on tensors."""

    def __init__(self) -> None:
        super().__init__()
        self._operations: list[Operation] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        self._operations.append(Operation(name_of(func), _tensors((args, kwargs)), _tensors(result)))
        return result

    def made_by(self, tensor: Tensor) -> Maker | None:
        """The last step that made it, if it is one of these."""
        maker = self._maker(tensor)
        if maker.name in ("sigmoid", "special_expit"):
            return "sigmoid"
        if maker.name == "softmax":
            return "softmax"
        if maker.name == "cosine_similarity":
            return "cosine"
        # Cosines are also a product with vectors of length 1 that stays within -1 and 1.
        has_unit_vectors = maker.name in _PRODUCTS and any(map(self._has_length_one, maker.arguments))
        has_bias = maker.name != "einsum" and len(maker.arguments) > 2
        return "cosine" if has_unit_vectors and not has_bias and tensor.abs().max() <= 1.01 else None

    def before_activation(self, tensor: Tensor) -> tuple[Operation, bool]:
        """The operation that made it, apart from pooling and an activation function; and whether there is one."""
        maker = self._maker(tensor)
        if maker.name not in _ACTIVATIONS:
            return maker, False
        return self._maker(maker.arguments[0], before=maker), True

    def leads_to(self, source: Tensor, tensor: Tensor, *, through_weights: bool = False) -> bool:
        """Whether `tensor` is computed from `source`; with `through_weights`, by way of a linear layer or the like."""
        reached = {id(source)}
        weighted: set[int] = set()
        for operation in self._operations:
            arguments = set(map(id, operation.arguments))
            if arguments & reached:
                reached.update(map(id, operation.results))
                if operation.name in _PRODUCTS or arguments & weighted:
                    weighted.update(map(id, operation.results))
        return id(tensor) in (weighted if through_weights else reached)

    def _maker(self, tensor: Tensor, before: Operation | None = None) -> Operation:
        """The last operation that did more than move or pool the tensor's values."""
        end = None if before is None else self._operations.index(before)
        for operation in reversed(self._operations[:end]):
            if any(result is tensor for result in operation.results):
                if operation.name not in _KEEP_THE_KIND or not operation.arguments:
                    return operation
                tensor = operation.arguments[0]
        return Operation("", [], [])

    def _has_length_one(self, tensor: Tensor) -> bool:
        maker = self._maker(tensor)
        if maker.name in ("div", "truediv", "itruediv") and len(maker.arguments) == 2:
            return self._maker(maker.arguments[1]).name in _NORMS
        return maker.name == "normalize"


def name_of(function: Callable[..., Any]) -> str:
    """One name for a function, its method, its operator and its in-place form."""
    return str(getattr(function, "__name__", "")).strip("_")


def _tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]
