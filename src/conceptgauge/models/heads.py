"""The rest of the model: running it from a layer onward."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

from conceptgauge.data.inputs import Inputs, batch_size_of
from conceptgauge.errors import InputError
from conceptgauge.models.graph_cut import ShortCut, copied, cut_graph, modules_before, stacked_blocks
from conceptgauge.models.layout import Features, Layer
from conceptgauge.models.model_inputs import Prepared
from conceptgauge.models.network import Network, doubled
from conceptgauge.models.trace import Needs
from conceptgauge.models.trial import TRIAL_SAMPLES
from conceptgauge.utilities.tensors import is_out_of_memory

Rest: TypeAlias = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Affine:
    """A head that is `mean over positions @ weight + bias`, such as global pooling and a linear layer."""

    weight: Tensor
    bias: Tensor


class Head:
    """The rest of the model, from a layer's features to the outputs. A metric gets it from `model.head(layer)`.

    It is the user's function if there is one, else a cut of the `torch.fx` graph, else the whole model with a hook
    at the layer. The hook skips the blocks before it if nothing leads around the layer, and replays what the other
    earlier layers gave, so they run once for each batch. Whichever is used must first reproduce the model on the
    trial batch. A layer that has no effect on the outputs is refused.

    The model gets at most `most_rows` samples or versions at once, and fewer once memory has run out.
    """

    def __init__(self, network: Network, layer: Layer, most_rows: int | None = None) -> None:
        self._network, self._layer = network, layer
        self._most_rows = most_rows or sys.maxsize
        self._inputs = network.sample(TRIAL_SAMPLES)
        trace = network.trace(network.feeder.prepare(self._inputs), Needs([layer], outputs=True))
        self._features = trace.features(layer)
        self._function: Callable[[Tensor], Any] | None = None
        self._short_cut = ShortCut()
        self.method: Literal["user", "graph", "hook"] = "hook"
        # Changed features expose a path around the layer, which the layer's own output would hide.
        changed = self._features.values.flip(0) * 1.25
        self._expected = [(self._features.values, trace.outputs), (changed, self._rest(self._inputs)(changed))]
        if layer.site.layer in network.model.heads:
            self._use_users(network.model.heads[layer.site.layer])
        else:
            self._check_path()
            self._use_cheapest()

    @property
    def needs_inputs(self) -> bool:
        """Whether `bind` needs the batch's inputs. Give this as `inputs` to the `Pass`."""
        return self._function is None

    def bind(self, features: Features, inputs: Inputs | None) -> Rest:
        """For one batch: a function from changed values of its `features` to the outputs.

        It takes samples x positions x channels and gives samples x targets. Both may have a first axis of versions.
        Padding keeps its own activations. `inputs` may be None unless `needs_inputs`.
        """
        rest = self._rest(inputs)

        def outputs(values: Tensor) -> Tensor:
            if features.mask is not None:
                values = torch.where(features.mask[..., None], values, features.values)
            if values.ndim == 3:
                return rest(values)
            if self.needs_inputs:
                return torch.stack([rest(version) for version in values])
            stacked: Tensor = rest(values.flatten(0, 1)).unflatten(0, values.shape[:2])
            return stacked

        return outputs

    @cached_property
    def affine(self) -> Affine | None:
        """The head's `weight` (channels x targets) and `bias`, if it is an affine map of the mean over positions.

        That is tried on small and on large random features.
        """
        rest, like = self._rest(self._inputs), self._features.values
        generator = torch.Generator().manual_seed(0)
        probes = []
        for scale in (1, 300):
            noise = torch.randn(like.shape, generator=generator) + torch.randn(like[:, :1].shape, generator=generator)
            probes.append(noise.to(like) * scale)
        means = [self._features.with_values(probe).mean() for probe in probes]
        outputs = [rest(probe) for probe in probes]

        at_zero = rest(torch.zeros_like(like))
        ignores_inputs = _close(at_zero[:1].expand_as(at_zero), at_zero)
        sees_only_mean = _close(rest(means[0][:, None].expand_as(like)), outputs[0], self._tolerance)
        is_odd = _close(rest(-probes[0]), 2 * at_zero - outputs[0], self._tolerance)
        if not (ignores_inputs and sees_only_mean and is_odd):
            return None
        bias = at_zero[0]
        weight = self._response_to_each_channel(rest, bias)
        for mean, output in zip(means, outputs, strict=True):
            if not _close(mean @ weight + bias, output, self._tolerance):
                return None
        return Affine(weight, bias)

    def _rest(self, inputs: Inputs | None) -> Rest:
        if self._function is not None:
            return partial(self._in_parts, lambda start, stop: self._through_function)
        if inputs is None:
            raise InputError("This head runs the whole model, so set inputs=head.needs_inputs in the Pass.")
        prepared = self._network.feeder.prepare(inputs)

        @cache  # each part records its own earlier layers, to replay them
        def rest_of(start: int, stop: int) -> Rest:
            return self._through_model(tree_map_only(Tensor, lambda tensor: tensor[start:stop], prepared))

        return partial(self._in_parts, rest_of)

    def _in_parts(self, rest_of: Callable[[int, int], Rest], values: Tensor) -> Tensor:
        """`rest_of` gives the function for the rows from a start to a stop."""
        outputs: list[Tensor] = []
        start = 0
        while start < len(values) or not outputs:
            part = values[start : start + self._most_rows]
            rest = rest_of(start, start + len(part))
            try:
                if part.requires_grad and len(part) < len(values):  # or all parts' graphs would be held together
                    outputs.append(checkpoint(rest, part, use_reentrant=False, preserve_rng_state=False))
                else:
                    outputs.append(rest(part))
                start += len(part)
            except Exception as error:
                if len(part) <= 1 or not is_out_of_memory(error):
                    raise
                self._most_rows = (len(part) + 1) // 2
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    def _through_function(self, values: Tensor) -> Tensor:
        network, function = self._network, self._function
        assert function is not None
        if network.needs_company(len(values)):
            return self._through_function(doubled(values))[:1]
        with network.autocast():
            return network.logits(lambda: function(self._layer.layout.raw(values).clone()))

    def _through_model(self, prepared: Prepared) -> Rest:
        network, site, layout = self._network, self._layer.site, self._layer.layout
        if network.needs_company(batch_size_of(prepared)):
            of_pair = self._through_model(doubled(prepared))
            return lambda values: of_pair(doubled(values))[:1]
        recorded: dict[nn.Module, Any] = {}

        def run(values: Tensor) -> Tensor:
            with self._short_cut.taken(network, recorded), network.replacing(site, layout.raw(values).clone()):
                return network.outputs(copied(prepared))

        return run

    def _check_path(self) -> None:
        """Refuse a layer that the outputs do not depend on, and warn if they also depend on something beside it."""
        (values, outputs), (_, changed_outputs) = self._expected
        prepared = self._network.feeder.prepare(self._inputs)
        if torch.equal(outputs, changed_outputs) and self._has_no_effect(self._through_model(prepared)):
            raise InputError(
                f"Replacing {self._layer} has no effect on the model's outputs, so any concepts there would seem to "
                "explain them. It is not on the path to the classifier, as a side branch is not, or the steps of an "
                "LSTM whose hidden state is read. Choose another layer or item (`output`), or give a head in `heads`."
            )
        try:
            on_other_inputs = self._through_model(_other_content(prepared))(values)
        except (RuntimeError, IndexError, ValueError):  # a model can reject inputs that were mixed up
            return
        if not _close(on_other_inputs, outputs, self._tolerance):
            self._network.feeder.notes[
                f"A path leads around {self._layer}: with its values held fixed, the outputs still change with the "
                "input. Scores that replace the layer credit its concepts with what that path carries."
            ] = None

    def _has_no_effect(self, rest: Rest) -> bool:
        values, outputs = self._expected[0]
        noise = torch.randn(values.shape, generator=torch.Generator().manual_seed(0)).to(values)
        size = values.abs().max().clamp(min=1)
        # Small and large, and of both signs, to get past thresholds and dead units.
        if not all(torch.equal(rest(noise * size * scale), outputs) for scale in (1, -1, 30, -30)):
            return False
        if not torch.equal(outputs[0], outputs[1]):
            return True
        with torch.enable_grad():  # the model may be constant, which the metrics have their own words for
            return not rest(noise.requires_grad_()).requires_grad

    def _response_to_each_channel(self, rest: Rest, bias: Tensor) -> Tensor:
        like = self._features.values
        scale = 1024  # a large step keeps the bias's rounding out of the difference
        channels = like.shape[2]
        step = len(like) if self.needs_inputs else 32
        rows = []
        for start in range(0, channels, step):
            units = nn.functional.one_hot(torch.arange(start, start + step) % channels, channels).to(like) * scale
            rows.append((rest(units[:, None].expand(-1, like.shape[1], -1)) - bias) / scale)
        return torch.cat(rows)[:channels]

    def _use_users(self, function: Callable[[Tensor], Any]) -> None:
        self._function, self.method = function, "user"
        values, expected = self._expected[0]
        try:
            outputs = self._rest(None)(values)
        except Exception as error:
            raise InputError(f"The head given for {self._layer} failed on that layer's output: {error}") from error
        if not _close(outputs, expected, self._tolerance):
            raise InputError(
                f"The head given for {self._layer} does not reproduce the model's outputs on a trial batch."
            )

    def _use_cheapest(self) -> None:
        with suppress(Exception):  # tracing fails in many ways, and the hook always works
            self._function = cut_graph(self._network, self._layer.site)
            if self._network.unembedding is None and self._reproduces_model():
                self.method = "graph"
                return
        self._function = None
        earlier = modules_before(self._network, self._layer.site)
        blocks = stacked_blocks(self._network, earlier)
        changed, expected = self._expected[1]
        with suppress(Exception):  # a block of unknown form fails in many ways
            self._short_cut = ShortCut(blocks, [module for module in earlier if module not in blocks])
            if blocks and torch.equal(self._rest(self._inputs)(changed), expected):  # even a faint path shows
                return
        with suppress(Exception):
            self._short_cut = ShortCut(replayed=earlier)
            if self._reproduces_model():
                return
        self._short_cut = ShortCut()

    def _reproduces_model(self) -> bool:
        rest = self._rest(self._inputs)
        return all(_close(rest(values), expected, self._tolerance) for values, expected in self._expected)

    @property
    def _tolerance(self) -> float:
        is_exact = self._layer.layout.dtype in (torch.float32, torch.float64) and self._network.precision == "full"
        return 1e-4 if is_exact else 3e-2


def _other_content(prepared: Prepared) -> Prepared:
    """Other inputs with the same padding and lengths."""
    if isinstance(prepared, Tensor):
        return prepared.flip(0) if prepared.is_floating_point() else _other_tokens(prepared, prepared != 0)
    other = {key: value.flip(0) if value.is_floating_point() else value for key, value in prepared.items()}
    if "attention_mask" in prepared:
        other["attention_mask"] = prepared["attention_mask"]
    if "input_ids" in prepared:
        tokens = prepared["input_ids"]
        other["input_ids"] = _other_tokens(tokens, prepared.get("attention_mask", tokens) != 0)
    return other


def _other_tokens(tokens: Tensor, is_real: Tensor) -> Tensor:
    """The tokens in reverse order across the batch. Each text's first and last stay, since models look for those."""
    place = is_real.cumsum(-1)
    is_inner = is_real & (place > 1) & (place < place[..., -1:])
    return tokens.masked_scatter(is_inner, tokens[is_inner].flip(0))


def _close(found: Tensor, expected: Tensor, tolerance: float = 1e-4) -> bool:
    return found.shape == expected.shape and bool((found - expected).abs().max() <= tolerance * expected.abs().max())
