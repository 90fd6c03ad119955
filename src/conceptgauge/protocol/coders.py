"""The arithmetic between activations (... x channels) and concept codes (... x concepts)."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from conceptgauge.engine.codes import Codes, SparseCodes
from conceptgauge.errors import InputError
from conceptgauge.models.assumptions.faults import check_rows_are_coded_alone
from conceptgauge.utilities.tensors import CPU

_CODES_AT_ONCE = 30 * 2**18  # 30 MB of float32, which the allocator can still reuse
_CODES_ON_ACCELERATOR = 2**26


@dataclass(frozen=True, eq=False)
class LinearDecoder:
    """codes @ basis + offset. Metrics fold it into an affine head, which saves running that head.

    Args:
        basis: concepts x channels.
        offset: A number, or one for each channel.

    Examples:
        >>> cg.core.LinearDecoder(torch.eye(2), 1.0)(torch.tensor([2.0, 3.0]))
        tensor([3., 4.])
    """

    basis: Tensor
    offset: Tensor | float = 0.0

    def __call__(self, codes: Codes) -> Tensor:
        return codes @ self.basis + self.offset


@dataclass(frozen=True, eq=False)
class Coder(ABC):
    """Codes each position of a layer on its own. A subclass is a frozen dataclass, so that its tensors can be moved.

    Attributes:
        is_identity: Whether the codes are the layer's own channels.
        is_signless: Whether a concept and its opposite are the same finding, as in PCA.

    Examples:
        >>> import dataclasses
        >>> @dataclasses.dataclass(frozen=True, eq=False)
        ... class Rectified(cg.core.Coder):
        ...     vectors: torch.Tensor
        ...     def encode(self, activations):
        ...         return (activations @ self.vectors.T).relu()
    """

    is_identity: ClassVar[bool] = False
    is_signless: ClassVar[bool] = False

    @abstractmethod
    def encode(self, activations: Tensor) -> Tensor:
        """... x concepts: the codes, which a decoder takes."""

    def response(self, activations: Tensor) -> Tensor:
        """... x concepts: what maps and scores are made of. Default: the codes."""
        return self.encode(activations)

    @property
    def decoder(self) -> Callable[[Tensor], Tensor] | None:
        """The explanation's own way from codes back to activations, if it has one."""
        return None

    @property
    def is_sparse(self) -> bool:
        """Whether few concepts are active at a position. Their codes are then kept sparse."""
        return False

    @property
    def reconstructs(self) -> bool:
        """Whether `decode_rows` works."""
        return self.decoder is not None

    def encode_rows(self, activations: Tensor, count: int) -> Codes:
        """rows x `count` concepts, from rows x channels. If it `is_sparse`, they are `SparseCodes`."""
        if not self.is_sparse:
            return self.encode(activations)
        blocks = activations.split(rows_at_once(count, activations.device))
        return SparseCodes.concatenate([SparseCodes.from_dense(self.encode(rows)) for rows in blocks])

    def decode_rows(self, codes: Codes, activations: Tensor) -> Tensor:
        """rows x channels, from codes that may be sparse or changed. One that normalises needs their activations."""
        decoder = self.decoder
        assert decoder is not None
        if isinstance(decoder, LinearDecoder):
            return decoder(codes)
        if isinstance(codes, Tensor):
            return decoder(codes)
        device = activations.device
        blocks = torch.arange(len(codes), device=device).split(rows_at_once(codes.shape[1], device))
        return torch.cat([decoder(codes[rows].to_dense()) for rows in blocks])

    def squared_errors(self, codes: Codes, activations: Tensor, y: Tensor) -> Tensor:
        """Each row's squared distance between what `decode_rows` gives and `y`."""
        errors: Tensor = (y - self.decode_rows(codes, activations)).norm(dim=1).square()
        return errors

    @property
    def directions(self) -> Tensor | None:
        """concepts x channels: the way in which each concept grows. Default: the field `vectors`, if there is one."""
        return getattr(self, "vectors", None)

    def to(self, device: torch.device, dtype: torch.dtype) -> Self:
        """A copy with its float tensors in this dtype, and all its tensors on this device."""
        moved = {}
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Tensor) and value.is_floating_point():
                moved[field.name] = value.to(dtype).to(device)
            elif isinstance(value, Tensor):
                moved[field.name] = value.to(device)
        if not moved:
            return self
        return replace(self, **moved)


def rows_at_once(concepts: int, device: torch.device) -> int:
    """For how many rows a large dictionary's codes may be dense at one time."""
    budget = _CODES_AT_ONCE if device == CPU else _CODES_ON_ACCELERATOR
    return max(budget // concepts, 1)


@dataclass(frozen=True, eq=False)
class LinearCoder(Coder):
    """activations @ vectors.T + bias.

    Args:
        vectors: concepts x channels.
        bias: A number for each concept.

    Examples:
        >>> cg.core.LinearCoder(torch.tensor([[1.0, -1.0]])).encode(torch.tensor([5.0, 3.0]))
        tensor([2.])
    """

    vectors: Tensor
    bias: Tensor | None = None

    @classmethod
    def random(cls, count: int, channels: int, random: np.random.Generator) -> Self:
        """`count` unit vectors in random directions."""
        return cls(nn.functional.normalize(torch.as_tensor(random.normal(size=(count, channels)))))

    def encode(self, activations: Tensor) -> Tensor:
        return nn.functional.linear(activations, self.vectors, self.bias)


@dataclass(frozen=True, eq=False)
class UsersCoder(Coder):
    """A user's object with `encode` and perhaps `decode`, on rows x channels."""

    source: Any
    item: int = 0
    """Which item holds the codes, if `encode` gives a tuple."""
    has_sparse_codes: bool = False
    is_on_cpu: bool = False
    """Whether it holds tensors that stay on the CPU, so that its rows must be brought there."""
    remembers: bool = False
    """Whether `decode` uses what the last `encode` noted, such as each row's mean and spread."""

    @property
    def is_sparse(self) -> bool:
        return self.has_sparse_codes or self.remembers  # metrics decode sparse codes together with their activations

    def encode(self, activations: Tensor) -> Tensor:
        return self._apply("encode", activations)

    @property
    def decoder(self) -> Callable[[Tensor], Tensor] | None:
        if self.remembers or not self.reconstructs:
            return None
        return lambda codes: self._apply("decode", codes)

    @property
    def reconstructs(self) -> bool:
        return hasattr(self.source, "decode")

    def decode_rows(self, codes: Codes, activations: Tensor) -> Tensor:
        if not self.remembers:
            return super().decode_rows(codes, activations)
        device = activations.device
        decoded = []
        for rows in torch.arange(len(codes), device=device).split(rows_at_once(codes.shape[1], device)):
            self._call("encode", activations[rows])
            decoded.append(self._apply("decode", codes[rows].to_dense()))
        return torch.cat(decoded)

    def check_rows_are_independent(self, rows: Tensor) -> None:
        """Refuse codes that depend on the other rows, or on chance."""
        codes = self.encode(rows)

        def encode(some_rows: Tensor) -> Tensor:
            with suppress(Exception):  # rows of another size may be outside what it takes, which shows nothing
                return self.encode(some_rows)
            return codes

        check_rows_are_coded_alone(encode, rows)

    def with_memory_found(self, rows: Tensor) -> Self:
        """This coder, knowing whether the same codes decode to something else once other rows were encoded."""
        codes = self.encode(rows)
        at_once = self._apply("decode", codes)
        with suppress(Exception):  # rows of another size may be outside what it takes
            self.encode(rows.flip(0) / 2)
        later = self._apply("decode", codes)
        return replace(self, remembers=bool(torch.dist(at_once, later) > 1e-3 * at_once.norm()))

    def with_codes_found(self, rows: Tensor) -> tuple[Self, list[str]]:
        """This coder, reading the item of `encode` that holds the codes for such rows; and a warning if it chose.

        Codes are sparser than the values before the activation function, whichever of the two comes first.
        """
        try:
            returned = self._call("encode", rows)
        except (RuntimeError, TypeError):
            if self.is_on_cpu or rows.device.type == "cpu":
                raise
            return replace(self, is_on_cpu=True).with_codes_found(rows)
        if not isinstance(returned, tuple):
            return self, []
        start = self._first_decodable(rows, len(returned))
        first = torch.as_tensor(returned[start])
        zeros = {start: int((first == 0).sum())}
        for place, item in enumerate(returned[start + 1 :], start=start + 1):
            if not isinstance(item, Tensor) or item.shape != first.shape:
                continue
            if item.dtype == torch.int64 and not torch.equal(item != 0, first != 0):
                raise InputError(
                    f"encode gives a tuple whose item {place} looks like the indices of the top values in the first. "
                    "Make it return the codes as one tensor of rows x concepts."
                )
            if item.is_floating_point():
                zeros[place] = int((item == 0).sum())
        if len(zeros) == 1:
            return replace(self, item=start), []
        sparsest = max(zeros, key=zeros.__getitem__)
        warning = (
            f"encode gives {len(zeros)} tensors of one shape, and item {sparsest} was taken for the codes, since no "
            "other is sparser. If that is wrong, make it return the codes alone."
        )
        return replace(self, item=sparsest), [warning]

    def _first_decodable(self, rows: Tensor, items: int) -> int:
        """Which item of `encode` is the first that `decode` turns into rows like these; 0 if none is."""
        for item in range(items if self.reconstructs else 0):
            with suppress(RuntimeError, ValueError, TypeError, IndexError):
                if self._apply("decode", replace(self, item=item).encode(rows)).shape == rows.shape:
                    return item
        return 0

    def _call(self, method: str, rows: Tensor) -> Any:
        like = rows.new_empty(0, device="cpu") if self.is_on_cpu else rows
        if isinstance(self.source, nn.Module):
            like = next(self.source.parameters(), like)
        return getattr(self.source, method)(rows.to(like, copy=True))

    def _apply(self, method: str, values: Tensor) -> Tensor:
        rows = values.flatten(0, -2)
        result = self._call(method, rows)
        if isinstance(result, tuple):
            result = result[self.item if method == "encode" else 0]
        result = torch.as_tensor(result)
        if result.ndim != 2 or len(result) != len(rows):
            raise InputError(
                f"{method} must give one row for each of its {len(rows)} rows; got shape {tuple(result.shape)}."
            )
        if not result.isfinite().all():
            raise InputError(f"{type(self.source).__name__}.{method} gave NaN or infinity.")
        unflattened: Tensor = result.to(values).unflatten(0, values.shape[:-1])
        return unflattened
