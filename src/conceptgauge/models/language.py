"""The task `next_token`, and a language model's last step, from its final states to logits."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from conceptgauge.errors import InputError, count_of
from conceptgauge.models.layout import at_least_float32
from conceptgauge.models.performance import Performance
from conceptgauge.models.sites import Site, describe, first_arguments
from conceptgauge.models.tasks import Classification, Quantity
from conceptgauge.models.trial import Trial
from conceptgauge.utilities.arrays import Array


@dataclass(frozen=True, eq=False)
class Vocabulary(Sequence[str]):
    """The tokens' texts, each decoded when it is asked for. Without a tokenizer they go by their numbers."""

    size: int
    tokenizer: Any

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[token] for token in range(self.size)[index]]
        token = range(self.size)[index]
        return self.tokenizer.decode([token]) if self.tokenizer else str(token)


class NextToken(Classification):
    """A causal language model. Its targets are tokens, and a sample's outputs are the logits after its last token."""

    name = "next_token"
    label_form = None
    has_one_class = False

    @property
    def can_predict(self) -> bool:
        return False

    def index(self, target: int | str) -> int:
        tokenizer = getattr(self.names, "tokenizer", None)
        if not isinstance(target, str) or tokenizer is None:
            return super().index(target)
        ids = tokenizer(target, add_special_tokens=False)["input_ids"]
        if len(ids) != 1:
            raise InputError(
                f"A target is one token, and {target!r} is {count_of(len(ids), 'token')}: "
                f"{[self.names[token] for token in ids]}. Within a sentence, a word's token often starts with a space."
            )
        return int(ids[0])

    def require(self, user: str, quantity: Quantity | Literal["prediction"] = "logit") -> None:
        if quantity == "prediction":
            raise InputError(
                f"{user} is not defined for the task 'next_token', which has no classes. "
                "loss_recovered tells how much of a language model its concepts keep."
            )
        super().require(user)

    def performance(self, labels: Array) -> Performance:
        raise InputError("The task 'next_token' has no class labels. Its performance is the loss: use loss_recovered.")


class Unembedding:
    """The linear layer that gives each position a logit for each token.

    It is a large part of a model's work, and its output is by far the largest. So it is run only where it is needed.
    """

    def __init__(self, trial: Trial, site: Site) -> None:
        self._site = site
        returned = trial.calls[-1].output
        logits = None
        with suppress(InputError):
            logits = self._site.tensor_in(returned)
        lacks_logits = site.output is None and hasattr(returned, "last_hidden_state")
        if logits is None or lacks_logits or logits.ndim != 3 or logits.shape[:2] != (trial.samples, trial.tokens):
            raise InputError(
                "The task 'next_token' needs a model from token ids to logits as samples x tokens x vocabulary, but "
                f"this one returns {describe(returned)}. From Hugging Face, use the class that ends in ForCausalLM."
            )
        self.vocabulary: int = logits.shape[2]
        self._layer: nn.Module | None = None
        self._is_last_step = False
        linear_calls = [call for call in trial.calls if isinstance(call.module, nn.Linear)]
        if linear_calls and linear_calls[-1].output.shape == logits.shape:
            last = linear_calls[-1]
            is_used_once = sum(call.module is last.module for call in linear_calls) == 1
            self._is_last_step = torch.equal(last.output.to(logits.dtype), logits)
            # Hugging Face's models may still scale or cap each logit. Of another model's last steps nothing is known.
            if is_used_once and (self._is_last_step or hasattr(returned, "logits")):
                self._layer = last.module

    def at_positions(self, run: Callable[[], Any], positions: Tensor) -> Tensor:
        """samples x vocabulary, at one position of each sample. `run` runs the model."""
        samples = torch.arange(len(positions), device=positions.device)
        if self._layer is None:
            return self._logits_in(run())[samples, positions]
        with self._layer.register_forward_pre_hook(lambda _, inputs: inputs[0][samples, positions, None]):
            return self._logits_in(run())[:, 0]

    def states(self, run: Callable[[], Any]) -> Tensor:
        """samples x positions x anything: what `logits` takes. The model is stopped there."""
        if self._layer is None:
            return self._logits_in(run())
        states: Tensor = first_arguments([self._layer], run)[0]
        return states

    def logits(self, states: Tensor, run_on_anything: Callable[[], Any]) -> Tensor:
        """rows x vocabulary, from rows of states."""
        if self._layer is None:
            return states
        if self._is_last_step:
            return at_least_float32(self._layer(states))
        with self._layer.register_forward_pre_hook(lambda *_: states[None]):
            return self._logits_in(run_on_anything())[0]

    def direction_between(self, first: int, second: int) -> tuple[Tensor, Tensor | float] | None:
        """The weights and bias that take states to one token's logit minus another's, if that is linear."""
        layer = self._layer
        if not self._is_last_step or type(layer) is not nn.Linear:
            return None
        bias = 0.0 if layer.bias is None else layer.bias[first] - layer.bias[second]
        return layer.weight[first] - layer.weight[second], bias

    def _logits_in(self, returned: Any) -> Tensor:
        return at_least_float32(self._site.tensor_in(returned))
