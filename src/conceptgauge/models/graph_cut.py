"""Two ways to run a model from a layer onward: a cut of its graph, or a replay of what comes before the layer."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, fx, nn
from torch.utils._pytree import tree_map_only

from conceptgauge.models.borrowed_state import kept_attributes
from conceptgauge.models.network import Network
from conceptgauge.models.sites import INPUT, Site


def copied(value: Any) -> Any:
    """With every tensor in it cloned."""
    return tree_map_only(Tensor, Tensor.clone, value)


@dataclass(frozen=True)
class ShortCut:
    """The modules before a replaced layer that need not run: those that are `skipped`, and those `replayed`."""

    skipped: Sequence[nn.Module] = ()
    replayed: Sequence[nn.Module] = ()

    @contextmanager
    def taken(self, network: Network, recorded: dict[nn.Module, Any]) -> Iterator[None]:
        """Skipped modules give their input back. Replayed ones give their `recorded` output, and run only for that."""

        def skip(block: nn.Module, /, hidden: Tensor, *_: Any, **__: Any) -> Any:
            gives_tuple = any(isinstance(call.output, tuple) for call in network.trial.calls if call.module is block)
            return (hidden, None) if gives_tuple else hidden

        def replay(module: nn.Module, forward: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
            if module not in recorded:
                recorded[module] = forward(*arguments, **keywords)
            return copied(recorded[module])

        with ExitStack() as stack:
            for block in self.skipped:
                stack.enter_context(_with_forward(block, partial(skip, block)))
            for module in self.replayed:
                stack.enter_context(_with_forward(module, partial(replay, module, module.forward)))
            yield


@contextmanager
def _with_forward(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """A block in which the module runs this function instead of its own."""
    own = vars(module).get("forward")
    vars(module)["forward"] = forward
    try:
        yield
    finally:
        del vars(module)["forward"]
        if own is not None:
            vars(module)["forward"] = own


def stacked_blocks(network: Network, modules: list[nn.Module]) -> list[nn.Module]:
    """Those of the modules that are members of a list or a sequence, as a transformer's blocks are."""
    stacks = [part for part in network.module.modules() if isinstance(part, nn.ModuleList | nn.Sequential)]
    return [module for module in modules if any(module in list(stack) for stack in stacks)]


def modules_before(network: Network, site: Site) -> list[nn.Module]:
    """The outermost modules that run once, and are done by the time the site's output exists."""
    site = network.origin_of(site)
    calls = network.trial.calls
    times = Counter(call.module for call in calls)
    earlier = calls[: network.trial.position(network.module_at(site), site) + 1]
    if site.output == INPUT:
        within = set(network.module_at(site).modules())
        earlier = [call for call in earlier if call.module not in within]
    done = {call.name: call.module for call in earlier if times[call.module] == 1}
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


def cut_graph(network: Network, site: Site) -> fx.GraphModule:
    """The model's graph from a site onward."""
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
