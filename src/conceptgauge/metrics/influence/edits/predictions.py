"""What the rest of a model predicts from an edited layer: for a classifier, and for a text's continuations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from conceptgauge.core import Batch, Features, Needs, Pass, exact
from conceptgauge.engine.state import Contribution
from conceptgauge.models.heads import Affine
from conceptgauge.models.tokens import IS_TEMPLATE, Tokens
from conceptgauge.models.trace import Trace
from conceptgauge.protocol.positions import Positions
from conceptgauge.utilities.tensors import blocks, sums_by

Ending: TypeAlias = tuple[int, ...]
"""A class, or the tokens of a continuation."""
_LOSSES_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Prediction:
    """Each tensor starts versions x samples. For a language model, the `logits` are of the token after the text."""

    logits: Tensor
    log_odds: Tensor
    """0 without a target."""
    losses: Callable[[], Tensor] | None = None
    """For a language model: the summed loss of each text's own tokens, which is costly."""


@dataclass(frozen=True, eq=False)
class Edits:
    """Versions of a layer. In each, every counted position gains its own amount of one of the `vectors`."""

    vectors: Tensor
    amounts: Callable[[Tensor], Tensor]
    """From rows x channels to rows x versions."""


@dataclass(frozen=True, eq=False)
class View:
    """The layer in one run of the model. A sample's log-odds are the sum over its views."""

    features: Features
    is_counted: Tensor
    predict: Callable[[Tensor], Prediction]
    """From versions x samples x positions x channels."""
    predicted_tokens: Tensor | None = None
    odds_alone: Callable[[Tensor], Tensor] | None = None
    """From one version to each sample's log-odds, if those need no other logits."""

    @cached_property
    def rows(self) -> Tensor:
        """The counted positions, as rows x channels."""
        return self.features.values[self.is_counted]

    def placed(self, rows: Tensor) -> Tensor:
        """samples x positions x anything from rows x anything, with 0 at the positions that do not count."""
        return rows.new_zeros(*self.is_counted.shape, rows.shape[1]).index_put_((self.is_counted,), rows)


@dataclass(frozen=True, eq=False)
class Readout:
    """Runs the rest of the model after a layer, and takes the log-odds of `target` against `versus` or all others."""

    positions: Positions
    target: Ending | None
    versus: Ending | None

    @property
    def reads_tokens(self) -> bool:
        """Whether the model is a language model."""
        return self.positions.context.task.name == "next_token"

    @property
    def affine(self) -> Affine | None:
        """The rest of the model, if it is linear and so need not be run."""
        return None if self.reads_tokens else self.positions.context.model.head(self.positions.layer).affine

    def visit(self, update: Callable[[Batch], dict[str, Contribution]]) -> Pass:
        """A pass over the data, whose `update` may use this object. The engine stops the model at the layer."""
        context, layer = self.positions.context, self.positions.layer
        request = self.positions.visit(context.data, update)
        return replace(request, inputs=request.inputs or context.model.head(layer).needs_inputs)

    def views(self, batch: Batch) -> list[View]:
        """One; or one for each continuation, unless they differ only in their last token."""
        if self.reads_tokens:
            starts = dict.fromkeys(ending[:-1] for ending, _ in self._signed_endings)
            return [self._view_of_texts(batch, start) for start in starts or [()]]
        features = batch.features(self.positions.layer)
        rest = self.positions.context.model.head(self.positions.layer).bind(features, batch.loaded_inputs)
        return [View(features, self.positions.mask(batch), lambda values: self.of_logits(rest(values)))]

    def of_logits(self, logits: Tensor) -> Prediction:
        """A classifier's prediction."""
        if self.target is None:
            return Prediction(logits, torch.zeros_like(logits[..., 0]))
        versus = None if self.versus is None else self.versus[0]
        return Prediction(logits, self.positions.context.task.log_odds(logits, self.target[0], versus))

    def unedited(self, views: Sequence[View]) -> Prediction:
        """One version. It is made as the edited ones are, so that an edit of nothing changes no rounding either."""
        if self.affine is not None:
            return self.of_logits((views[0].features.mean() @ self.affine.weight + self.affine.bias)[None])
        return joined([view.predict(view.features.values[None]) for view in views])

    def measured(
        self, views: Sequence[View], unedited: Prediction, edits: Edits, measure: Callable[[Prediction], Tensor]
    ) -> Tensor:
        """samples x versions x anything, from a `measure` that gives versions x samples x anything."""
        first = views[0].features
        vectors = edits.vectors.to(first.values.dtype)
        amounts = [view.placed(edits.amounts(view.rows)) for view in views]
        parts = []
        if self.affine is not None:
            means, slopes = first.with_values(amounts[0]).mean().T, vectors @ self.affine.weight
            for block in blocks(len(vectors), unedited.logits.numel(), vectors.device):
                parts.append(measure(self.of_logits(unedited.logits + means[block, :, None] * slopes[block, None])))
            return torch.cat(parts).transpose(0, 1)
        for block in blocks(len(vectors), max(first.values.numel(), unedited.logits.numel()), vectors.device):
            predictions = []
            for view, own in zip(views, amounts, strict=True):
                by_version = own.movedim(2, 0)[block, :, :, None]
                predictions.append(view.predict(view.features.values.addcmul(by_version, vectors[block, None, None])))
            parts.append(measure(joined(predictions)))
        return torch.cat(parts).transpose(0, 1)

    @property
    def _signed_endings(self) -> list[tuple[Ending, int]]:
        return [(ending, sign) for ending, sign in ((self.target, 1), (self.versus, -1)) if ending is not None]

    def _view_of_texts(self, batch: Batch, start: Ending) -> View:
        """With the `start` of a continuation after each text. Its last token is only predicted, and never read."""
        model, layer = self.positions.context.model, self.positions.layer
        head = model.token_head(layer)
        inputs = batch.inputs
        trace: Trace = batch
        tokens = model.tokens(inputs)
        assert tokens is not None
        if room := max((len(ending) - 1 for ending, _ in self._signed_endings), default=0):
            inputs = _continued(tokens, start, model.most_tokens - room)
            trace = model.trace_prepared(model.prepare(inputs), Needs([layer]))
            tokens = model.tokens(inputs)
            assert tokens is not None
        device = tokens.ids.device
        samples = torch.arange(len(tokens.ids), device=device)[:, None]
        offsets = torch.arange(len(start) + 1, device=device)
        text_ends = tokens.last[:, None] - len(start)
        predicts = tokens.predicts & (torch.arange(tokens.ids.shape[1], device=device) < text_ends)
        next_tokens = tokens.ids.roll(-1, dims=1)[predicts]
        rest = head.bind(inputs)

        def summed_loss(states: Tensor) -> Tensor:
            pairs = zip(states[predicts].split(_LOSSES_AT_ONCE), next_tokens.split(_LOSSES_AT_ONCE), strict=True)
            losses = [cross_entropy(head.logits(rows), truth, reduction="none") for rows, truth in pairs]
            return sums_by(predicts.nonzero()[:, 0], exact(torch.cat(losses)), len(states))

        def predict(values: Tensor) -> Prediction:
            versions = [rest(version) for version in values]
            at_the_end = torch.stack([states[samples, text_ends + offsets] for states in versions])
            logits = head.logits(at_the_end.flatten(0, 2)).unflatten(0, at_the_end.shape[:3])
            log_odds = torch.zeros_like(logits[:, :, 0, 0])
            for ending, sign in self._signed_endings:
                if ending[:-1] == start:
                    log_odds = log_odds + sign * logits.log_softmax(3)[:, :, offsets, list(ending)].sum(2)
            return Prediction(logits[:, :, 0], log_odds, lambda: torch.stack(list(map(summed_loss, versions))))

        def odds_alone(weights: Tensor, bias: Tensor | float, values: Tensor) -> Tensor:
            return rest(values)[samples, text_ends][:, 0] @ weights + bias

        direction = None
        if self.target and self.versus and len(self.target) == len(self.versus) == 1:
            direction = head.direction_between(self.target[0], self.versus[0])
        features = trace.features(layer)
        return View(
            features, features.is_valid, predict, predicts.sum(1), direction and partial(odds_alone, *direction)
        )


def joined(of_views: Sequence[Prediction]) -> Prediction:
    """The prediction that all views make together."""
    return replace(of_views[0], log_odds=torch.stack([prediction.log_odds for prediction in of_views]).sum(0))


def _continued(tokens: Tokens, start: Ending, longest: int) -> dict[str, Tensor]:
    """Each text with more tokens. One that is longer than `longest` loses those after its first to make room."""
    texts = []
    added = tokens.ids.new_tensor([(token, True, False) for token in start]).view(-1, 3)
    for own in torch.stack([tokens.ids, tokens.is_real.long(), tokens.is_left_out.long()], dim=2):
        real = own[own[:, 1] > 0]
        texts.append(torch.cat([real[:1], real[1 + max(len(real) - longest, 0) :], added]))
    ids, is_real, is_left_out = pad_sequence(texts, batch_first=True).unbind(2)
    return {"input_ids": ids, "attention_mask": is_real, IS_TEMPLATE: is_left_out > 0}
