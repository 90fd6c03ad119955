"""Reading attention weights from any implementation, fused ones included."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class AttentionReader(TorchFunctionMode):
    """While active, `weights` is the first token's attention (samples x tokens, mean of heads) in the latest block."""

    def __init__(self) -> None:
        super().__init__()
        self.weights: Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward:
            output, weights = func(*args, **kwargs | {"need_weights": True, "average_attn_weights": True})
            self.weights = weights[:, 0]
            return output, weights
        result = func(*args, **kwargs)
        if func is functional.scaled_dot_product_attention:
            self.weights = _first_row(*args, **kwargs)
        elif func in (functional.softmax, torch.softmax, Tensor.softmax) and _is_attention(result):
            self.weights = result[:, :, 0].mean(1)
        return result


def _is_attention(weights: Tensor) -> bool:
    return weights.ndim == 4 and weights.shape[2] == weights.shape[3] and bool((weights.sum(3) - 1).abs().max() < 0.05)


def _first_row(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    if is_causal or enable_gqa or query.ndim != 4:
        return None
    scores = query[:, :, :1] @ key.transpose(2, 3) * (scale or query.shape[3] ** -0.5)
    if attn_mask is not None:
        first = attn_mask[..., :1, :]
        scores = scores.masked_fill(~first, -torch.inf) if first.dtype == torch.bool else scores + first
    return scores.softmax(3)[:, :, 0].mean(1)
