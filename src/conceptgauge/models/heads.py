"""The rest of the model: running it from a layer onward."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_map_only

from conceptgauge.data.inputs import Inputs
from conceptgauge.errors import InputError
from conceptgauge.models.borrowing import kept_attributes
from conceptgauge.models.network import TRIAL_SAMPLES, Network
from conceptgauge.models.sites import Site, hooked
from conceptgauge.models.trace import Needs

Rest: TypeAlias = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Affine:
    """A head that is `mean over positions @ weight + bias`, such as global pooling and a linear layer."""

    weight: Tensor
    bias: Tensor


class Head:
    """Maps a layer's features (samples x positions x channels) to logits.

    It is the user's function if there is one, else a cut of the `torch.fx` graph, else the whole model with a hook
    at the layer. The hook replays what the layers before it gave, so they run once for each batch. Whichever is
    used must first reproduce the model on the trial batch.
    """

    def __init__(self, network: Network, site: Site) -> None:
        self._network, self._site, self._layout = network, site, network.layout(site)
        self._inputs = network.sample(TRIAL_SAMPLES)
        trace = network.trace(network.feeder.prepare(self._inputs), Needs((site,), outputs=True))
        self._features = trace.features(site)
        self._function: Callable[[Tensor], Any] | None = None
        self._replayed: list[nn.Module] = []
        self.method: Literal["user", "graph", "hook"] = "hook"
        # Changed features expose a path around the layer, which the layer's own output would hide.
        changed = self._features.values.flip(0) * 1.25
        self._expected = [(self._features.values, trace.outputs), (changed, self.bind(self._inputs)(changed))]
        if site.layer in network.model.heads:
            self._use_users(network.model.heads[site.layer])
        else:
            self._use_cheapest()

    @property
    def needs_inputs(self) -> bool:
        return self._function is None

    def bind(self, inputs: Inputs | None) -> Rest:
        """The head for one batch. `inputs` may be None unless `needs_inputs`."""
        network, function = self._network, self._function
        if function is not None:

            def run_function(values: Tensor) -> Tensor:
                with network.autocast():
                    output = function(self._layout.raw(values).clone())
                return network.logits(output)

            return run_function
        assert inputs is not None
        prepared, recorded = network.feeder.prepare(inputs), dict[nn.Module, Any]()

        def run_model(values: Tensor) -> Tensor:
            replacement = self._layout.raw(values).clone()
            with ExitStack() as stack:
                for module in self._replayed:
                    stack.enter_context(_replaying(module, recorded))
                stack.enter_context(hooked(network.module_at(self._site), self._site, lambda _: replacement))
                return network.logits(network.call(_copied(prepared)))

        return run_model

    def on_versions(self, rest: Rest, versions: Tensor) -> Tensor:
        """versions x samples x classes, for several versions of one batch's features."""
        if self.needs_inputs:
            return torch.stack([rest(values) for values in versions])
        logits: Tensor = rest(versions.flatten(0, 1)).unflatten(0, versions.shape[:2])
        return logits

    @cached_property
    def affine(self) -> Affine | None:
        """The head's weights if, on small and large random features, it acts as an affine map of their mean."""
        rest, like = self.bind(self._inputs), self._features.values
        generator = torch.Generator().manual_seed(0)
        zero = rest(torch.zeros_like(like))
        probes = [
            (torch.randn(like.shape, generator=generator) + torch.randn(like[:, :1].shape, generator=generator)).to(
                like
            )
            * scale
            for scale in (1, 300)
        ]
        means = [self._features.with_values(probe).mean() for probe in probes]
        outputs = [rest(probe) for probe in probes]
        pooled = rest(means[0][:, None].expand_as(like))
        if not (
            _close(zero[:1].expand_as(zero), zero)
            and _close(pooled, outputs[0])
            and _close(rest(-probes[0]), 2 * zero - outputs[0])
        ):
            return None
        weight = self._response_to_each_channel(rest, zero[0])
        fits = all(_close(mean @ weight + zero[0], output) for mean, output in zip(means, outputs, strict=True))
        return Affine(weight, zero[0]) if fits else None

    def _response_to_each_channel(self, rest: Rest, bias: Tensor) -> Tensor:
        like, scale = self._features.values, 1024  # a large step keeps the bias's rounding out of the difference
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
            found = self.bind(None)(values)
        except Exception as error:
            raise InputError(f"The head given for {self._site} failed on that layer's output: {error}") from error
        if not _close(found, expected, self._tolerance):
            raise InputError(
                f"The head given for {self._site} does not reproduce the model's outputs on a trial batch."
            )

    def _use_cheapest(self) -> None:
        with suppress(Exception):  # tracing fails in many ways, and the hook always works
            self._function = _cut_graph(self._network, self._site)
            if self._reproduces_model():
                self.method = "graph"
                return
        self._function = None
        with suppress(Exception):
            self._replayed = _modules_before(self._network, self._site)
            if self._reproduces_model():
                return
        self._replayed = []

    def _reproduces_model(self) -> bool:
        rest = self.bind(self._inputs)
        return all(_close(rest(values), expected, self._tolerance) for values, expected in self._expected)

    @property
    def _tolerance(self) -> float:
        return (
            1e-4 if self._layout.dtype in (torch.float32, torch.float64) and self._network.precision == "full" else 3e-2
        )


def _close(found: Tensor, expected: Tensor, tolerance: float = 1e-4) -> bool:
    return found.shape == expected.shape and bool((found - expected).abs().max() <= tolerance * expected.abs().max())


def _copied(value: Any) -> Any:
    return tree_map_only(Tensor, Tensor.clone, value)


@contextmanager
def _replaying(module: nn.Module, recorded: dict[nn.Module, Any]) -> Iterator[None]:
    own, forward = vars(module).get("forward"), module.forward

    def replay(*arguments: Any, **keywords: Any) -> Any:
        if module not in recorded:
            recorded[module] = forward(*arguments, **keywords)
        return _copied(recorded[module])

    vars(module)["forward"] = replay
    try:
        yield
    finally:
        del vars(module)["forward"]
        if own is not None:
            vars(module)["forward"] = own


def _modules_before(network: Network, site: Site) -> list[nn.Module]:
    """The outermost modules that run once, and are done by the time the site's output exists."""
    calls = network.trial.calls
    times = Counter(call.module for call in calls)
    done = {
        c.name: c.module
        for c in calls[: network.trial.position(network.module_at(site), site) + 1]
        if times[c.module] == 1
    }
    return [module for name, module in done.items() if not any(name.startswith(f"{other}.") for other in done)]


class _Wrapper(nn.Module):
    """Leaves the model's optional arguments at their defaults, where tracing would make them symbols."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Any) -> Any:
        return self.model(inputs)


class _Tracer(fx.Tracer):
    """Opens only the modules that contain the layer, so control flow in the others does no harm."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self._layer = layer

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return m is self._layer or all(part is not self._layer for part in m.modules())

    def call_module(
        self, m: nn.Module, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        return super().call_module(m, m.forward, args, kwargs)  # not the user's hooks, which expect tensors


def _cut_graph(network: Network, site: Site) -> fx.GraphModule:
    wrapper, layer = _Wrapper(network.module), network.module_at(site)
    if not isinstance(network.trial.calls[network.trial.position(layer, site)].output, Tensor):
        raise ValueError("the layer gives more than one tensor")
    with kept_attributes(network.module):
        graph = _Tracer(layer).trace(wrapper)
    cut = [n for n in graph.nodes if n.op == "call_module" and wrapper.get_submodule(n.target) is layer][site.call or 0]
    needed, waiting = set(), [graph.output_node()]
    while waiting:
        node = waiting.pop()
        if node.op == "placeholder":
            raise ValueError("a path leads around the layer")
        if node is not cut and node not in needed:
            needed.add(node)
            waiting.extend(node.all_input_nodes)
    rest = fx.Graph()
    copies = {cut: rest.placeholder("layer_output")}
    for node in graph.nodes:
        if node in needed:
            copies[node] = rest.node_copy(node, copies.__getitem__)
    return fx.GraphModule(wrapper, rest)
