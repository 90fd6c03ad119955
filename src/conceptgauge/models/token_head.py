"""The rest of a language model: from a layer's features to the logits at every position."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from conceptgauge.data.inputs import Inputs
from conceptgauge.errors import InputError
from conceptgauge.models.graph_cut import ShortCut, copied, modules_before, stacked_blocks
from conceptgauge.models.layout import Layer
from conceptgauge.models.model_inputs import Prepared, padding_mask
from conceptgauge.models.network import Network
from conceptgauge.models.sites import INPUT, hooked
from conceptgauge.models.tokens import IS_TEMPLATE
from conceptgauge.models.trace import Needs
from conceptgauge.models.trial import TRIAL_SAMPLES

_ROUNDING = 1e-5
_TOKENS_TRIED = 32


class TokenHead:
    """Runs a language model with a layer replaced. A metric gets it from `model.token_head(layer)`.

    The blocks before the layer are skipped if nothing leads around it, as on the residual stream. Otherwise they run
    once for each batch, and are replayed. Either short cut must first reproduce the model on the trial batch.
    Where the layer is all that the rest sees, texts with the same values there, such as a constant, are run as one.
    """

    def __init__(self, network: Network, layer: Layer) -> None:
        assert network.unembedding is not None
        self._network = network
        self._layer = layer
        self._unembedding = network.unembedding
        self._short_cut = ShortCut()
        self._overwrites = False
        self.vocabulary = network.unembedding.vocabulary
        inputs = network.sample(TRIAL_SAMPLES)
        prepared = network.feeder.prepare(inputs)
        if isinstance(inputs, list):  # the start of a long text shows as much as all of it
            prepared = tree_map_only(Tensor, lambda tensor: tensor[:, :_TOKENS_TRIED].contiguous(), prepared)
        self._one_token: Prepared = tree_map_only(Tensor, lambda tensor: tensor[:, :1], prepared)
        self._check_causal(prepared)
        changed = network.trace(prepared, Needs([layer])).features(layer).values.flip(2)
        if layer.site.output == INPUT:
            self._choose_overwriting(prepared, changed)
        self._choose_short_cut(prepared, changed)
        self._sees_only_the_layer = self._ignores_tokens(prepared, changed)

    def bind(self, inputs: Inputs) -> Callable[[Tensor], Tensor]:
        """For one batch: a function from the layer's values to the model's final states, which `logits` takes."""
        prepared = self._network.feeder.prepare(inputs)
        recorded: dict[nn.Module, Any] = {}
        is_real = padding_mask(prepared)

        def states(values: Tensor) -> Tensor:
            if self._sees_only_the_layer and is_real is not None and not values.requires_grad:
                longest = is_real.sum(1).argmax(keepdim=True)
                is_same = (values - values[longest]).norm(dim=2) <= _ROUNDING * values[longest].norm(dim=2)
                if (is_same | ~is_real).all():
                    alone = tree_map_only(Tensor, lambda tensor: tensor[longest], prepared)
                    return self._states(alone, values[longest], {}).expand(len(values), -1, -1)
            return self._states(prepared, values, recorded)

        return states

    def logits(self, states: Tensor) -> Tensor:
        """rows x vocabulary, from rows of final states."""
        with self._network.autocast():
            return self._unembedding.logits(states, lambda: self._network.call(copied(self._one_token)))

    def direction_between(self, first: int, second: int) -> tuple[Tensor, Tensor | float] | None:
        """See `Unembedding.direction_between`. In half precision it would round otherwise than the logits do."""
        return self._unembedding.direction_between(first, second) if self._network.is_exact else None

    def _states(self, prepared: Prepared, values: Tensor, recorded: dict[nn.Module, Any]) -> Tensor:
        with self._short_cut.taken(self._network, recorded), self._replacing(self._layer.layout.raw(values).clone()):
            return self._unembedding.states(lambda: self._network.call(copied(prepared)))

    def _ignores_tokens(self, prepared: Prepared, values: Tensor) -> bool:
        """Whether other tokens give the same states from the same values."""
        if not isinstance(prepared, dict) or prepared.keys() - {"input_ids", "attention_mask", IS_TEMPLATE}:
            return False
        if self._short_cut.replayed or self._network.needs_company(1):
            return False
        other = prepared | {"input_ids": (prepared["input_ids"] + 1) % self.vocabulary}
        return torch.equal(self._states(prepared, values, {}), self._states(other, values, {}))

    def _replacing(self, values: Tensor) -> AbstractContextManager[None]:
        site = self._layer.site
        if self._overwrites:
            return hooked(self._network.module_at(site), site, lambda inputs: inputs[INPUT].copy_(values))
        return self._network.replacing(site, values)

    def _choose_overwriting(self, prepared: Prepared, values: Tensor) -> None:
        """A module's input may also flow on past it, as the stream does at a norm. Then that tensor is overwritten."""
        for_module_alone = self._states(prepared, values, {})
        self._overwrites = True
        try:
            self._overwrites = not torch.equal(self._states(prepared, values, {}), for_module_alone)
        except RuntimeError:  # the input is one tensor that all samples share
            self._overwrites = False

    def _choose_short_cut(self, prepared: Prepared, values: Tensor) -> None:
        expected = self._states(prepared, values, {})
        earlier = modules_before(self._network, self._layer.site)
        for skipped, replayed in ((stacked_blocks(self._network, earlier), []), ([], earlier)):
            self._short_cut = ShortCut(skipped, replayed)
            with suppress(Exception):  # a block of unknown form fails in many ways, and the whole model always works
                if (skipped or replayed) and torch.equal(self._states(prepared, values, {}), expected):
                    return
        self._short_cut = ShortCut()

    def _check_causal(self, prepared: Prepared) -> None:
        """A model that sees the token that it predicts would have a loss that means nothing."""
        network = self._network
        other = copied(prepared)
        ids = other["input_ids"] if isinstance(other, dict) else other
        ids[:, -1] = (ids[:, -1] + 1) % self.vocabulary
        before = self._unembedding.states(lambda: network.call(copied(prepared)))[:, :-1]
        after = self._unembedding.states(lambda: network.call(other))[:, :-1]
        tolerance = 1e-4 if network.is_exact else 3e-2
        if before.numel() and (before - after).abs().max() > tolerance * before.abs().max():
            raise InputError(
                "The task 'next_token' needs a causal model, but this one's predictions change with later tokens."
            )
