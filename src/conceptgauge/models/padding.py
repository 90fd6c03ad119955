"""Finding the padding in a batch of token ids, and moving it to one side."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import torch
from torch import Tensor

Side: TypeAlias = Literal["right", "left"]


def inferred_mask(ids: Tensor, pad_ids: Sequence[int], bos_id: int | None) -> Tensor:
    """For ids without a mask: False at the pad tokens before a row's first other token, and after its last."""
    is_other = ~torch.isin(ids, ids.new_tensor(pad_ids))
    has_begun = is_other.cumsum(1) > 0
    has_ended = is_other.flip(1).cumsum(1).flip(1) == 0
    is_real = has_begun & ~has_ended
    if bos_id in pad_ids:  # then the last of the leading ones starts the text
        is_real[:, :-1] |= is_real[:, 1:] & (ids[:, :-1] == bos_id)
    is_real[:, 0] |= ~is_other.any(1)  # a model needs one token to attend to
    return is_real


def padded_on(side: Side, entries: dict[str, Tensor], pad_ids: Sequence[int]) -> dict[str, Tensor]:
    """The entries with each row's padding on that side, and made of the first of `pad_ids` if there is one."""
    is_real = entries["attention_mask"].bool()
    order = is_real.byte().argsort(dim=1, descending=side == "right", stable=True)
    rows = torch.arange(len(order), device=order.device)[:, None]
    moved = dict(entries)
    for name, values in entries.items():
        if values.shape[:2] == is_real.shape and (values.ndim == 2 or name == "offset_mapping"):
            moved[name] = values[rows, order]
    if pad_ids:
        moved["input_ids"] = moved["input_ids"].masked_fill(~is_real[rows, order], pad_ids[0])
    return moved
