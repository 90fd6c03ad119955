"""That a sample's values follow from that sample and from trained weights, and from nothing else."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from conceptgauge.errors import InputError, listing
from conceptgauge.models.borrowed_state import kept_attributes
from conceptgauge.models.network import Network
from conceptgauge.models.weights import untrained_weights

_VALUES_COMPARED = 2**14
_CAUSES = {
    "randomness": "values that differ from run to run for the same input, so scores would measure that noise. "
    "Look for dropout that stays on in evaluation mode, as F.dropout does without training=self.training",
    "batch_effects": "values that depend on the other samples of a batch, so scores would change with `batch_size`. "
    "Look for batch normalisation without running statistics, or attention without batch_first=True",
    "untrained_weights": "values from weights that the checkpoint lacks, and that are therefore random: {names}. "
    "Give a checkpoint that has them, in `weights`",
}


class Faults:
    """Which tensors of the trial batch break that assumption. Only one that is read stops a run."""

    def __init__(self, network: Network) -> None:
        self._network, self._module, self._trial = network, network.module, network.trial
        self._tolerance = 1e-3 if network.is_exact else 5e-2
        self._untrained = untrained_weights(self._module)
        self._ids_by_fault: dict[str, set[int]] = {}
        # Beside a copy of itself, each sample must give what it gave beside the other one.
        if unsteady := self._unmatched_by([0, 0], [1, 1]):
            random = self._unmatched_by([0, 1])
            self._ids_by_fault = {"randomness": random, "batch_effects": unsteady - random}
        if self._untrained:
            self._ids_by_fault["untrained_weights"] = self._reached_by_untrained()

    def objection_to(self, tensor: Tensor) -> str | None:
        """What is wrong with a tensor of the trial, to follow "it gives". A fault that is allowed becomes a note."""
        for fault, ids in self._ids_by_fault.items():
            if id(tensor) not in ids:
                continue
            cause = _CAUSES[fault].format(names=listing(self._untrained))
            if fault not in self._network.model.allow:
                return f"{cause}. To measure it as it is, set the model's allow=[{fault!r}]."
            self._network.feeder.notes[f"The model gives {cause}."] = None
        return None

    def _unmatched_by(self, *batches: list[int]) -> set[int]:
        """The tensors with a value that none of these batches of the trial's samples gives at the same place."""
        own = self._trial.distinct_tensors
        samples = {key: _some_of(tensor, tensor) for key, tensor in own.items()}
        gaps: dict[Hashable, list[Tensor]] = {key: [] for key in own}
        for rows in batches:
            for key, tensor in self._tensors_for(rows).items():
                if key in own and tensor.shape == own[key].shape:
                    gaps[key].append((_some_of(tensor, own[key]) - samples[key]).abs())
        unmatched = set()
        for key, found in gaps.items():
            if len(found) == len(batches):
                largest_gap = torch.stack(found).amin(0).max()
                if largest_gap > self._tolerance * samples[key].abs().max():
                    unmatched.add(id(own[key]))
        return unmatched

    def _reached_by_untrained(self) -> set[int]:
        """NaN in the place of those weights spreads to all that depends on them."""
        weights = dict(self._module.named_parameters(remove_duplicate=False))
        with kept_attributes(self._module):
            for name in self._untrained:
                owner, _, attribute = name.rpartition(".")
                self._module.get_submodule(owner)._parameters[attribute] = nn.Parameter(weights[name] * torch.nan)
            spoilt = self._tensors_for([0, 1])
        own = self._trial.distinct_tensors
        return {id(tensor) for key, tensor in own.items() if key not in spoilt or spoilt[key].isnan().any()}

    def _tensors_for(self, rows: list[int]) -> Mapping[Hashable, Tensor]:
        inputs = tree_map_only(Tensor, lambda batch: torch.empty_like(batch).copy_(batch[rows]), self._trial.inputs)
        with suppress(InputError):  # a model may reject such a batch, which then shows nothing
            return self._network.trial_of(inputs).tensors
        return {}


def check_rows_are_coded_alone(encode: Callable[[Tensor], Tensor], rows: Tensor) -> None:
    """Refuse a user's `encode` whose codes for a row depend on anything but that row."""
    codes = encode(rows)
    limit = 0.05 * codes.norm()  # rounding may move a few codes across a threshold
    if (encode(rows) - codes).norm() > limit:
        raise InputError("encode gives other codes each time for the same input. Turn its noise or dropout off.")
    # Beside rows of another size, a share that is set for the whole batch goes to other rows.
    for scale in (0.25, 4):
        if (encode(torch.cat([rows, rows * scale]))[: len(rows)] - codes).norm() > limit:
            raise InputError(
                "encode gives a row other codes beside other rows, so scores would change with `batch_size`. "
                "A BatchTopK dictionary must use the fixed threshold that it learnt, and not the batch's top values."
            )


def _some_of(tensor: Tensor, like: Tensor) -> Tensor:
    """An even spread of its values, in the order in which `like` lies in memory, so that none need be copied."""
    step = tensor.numel() // _VALUES_COMPARED | 1  # odd, so that it meets every channel of the usual widths
    return tensor.permute(like.dim_order()).flatten()[::step].float()
