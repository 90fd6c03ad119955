"""Finding a layer at which concepts are worth looking for, and what it costs to run the model on from there."""

from collections import Counter
from contextlib import suppress

from torch import Tensor, nn

from conceptgauge.engine.context import Context
from conceptgauge.engine.sources import LiveSource, SavedSource, Source
from conceptgauge.errors import InputError
from conceptgauge.models.layout import Layer
from conceptgauge.models.network import Network
from conceptgauge.models.trace import Gradient, Needs


def choose_layer(context: Context, source: Source) -> tuple[str, str]:
    """A layer's name, and the reason for it, as in "the last one before the outputs"."""
    if isinstance(source, SavedSource):
        names = [name for name in source.names if name != "outputs"] or source.names
        return names[-1], "the last of the saved layers"
    assert isinstance(source, LiveSource)
    network = source.network
    blocks = _repeated_blocks(network.module)
    layers = _usable_layers(context, network, blocks)
    with_positions = [name for name, layer in layers.items() if layer.positions > 1]
    own_blocks = [name for name in with_positions if name in blocks]
    if context.task.name == "next_token" and own_blocks:
        return own_blocks[(len(own_blocks) - 1) // 2], "the language model's middle block"
    for name in reversed(with_positions):
        if _positions_matter(context, layers[name]):
            return name, "the last one with positions that the output depends on"
    for name in reversed(layers):
        if _reaches_output(context, layers[name]) is not None:
            return name, "the last one before the outputs"
    raise InputError("No layer of the model can be chosen for you. Name one; `conceptgauge layers` lists them.")


def head_cost(source: Source, layer: Layer) -> float:
    """The share of the model's multiplications that come after a layer, going by the sizes of its weights."""
    if not isinstance(source, LiveSource):
        return 0.0
    calls = source.network.trial.calls
    costs = []
    for call in calls:
        weight = getattr(call.module, "weight", None)
        is_lookup = isinstance(call.module, nn.Embedding)
        if isinstance(weight, Tensor) and weight.ndim > 1 and isinstance(call.output, Tensor) and not is_lookup:
            costs.append(weight.numel() * call.output.numel() / len(weight))
        else:
            costs.append(0.0)
    end = max((place for place, call in enumerate(calls) if call.name == layer.site.layer), default=-1)
    return sum(costs[end + 1 :]) / max(sum(costs), 1)


def _repeated_blocks(model: nn.Module) -> set[str]:
    """The items of a list that are of one kind, as residual and transformer blocks are."""
    blocks = set()
    for name, container in model.named_modules():
        if isinstance(container, nn.Sequential | nn.ModuleList):
            kinds = Counter(map(type, container))
            for child_name, child in container.named_children():
                is_repeated = kinds[type(child)] > 1 or isinstance(container, nn.ModuleList)
                if is_repeated and any(True for _ in child.children()):
                    blocks.add(f"{name}.{child_name}".lstrip("."))
    return blocks


def _usable_layers(context: Context, network: Network, blocks: set[str]) -> dict[str, Layer]:
    """In the order in which they end. A residual path leads around what is inside a block, so that is left out."""
    uses = Counter(call.name for call in network.trial.calls)
    insides = tuple(f"{block}." for block in blocks)
    layers = {}
    for name in uses:
        if name and uses[name] == 1 and not name.startswith(insides):
            with suppress(InputError):
                layers[name] = context.layer(name)
    # As many channels as outputs are the classes' own scores.
    return {name: layer for name, layer in layers.items() if layer.channels not in (1, context.task.count)} or layers


def _reaches_output(context: Context, layer: Layer) -> Tensor | None:
    """samples x positions: whether each has any effect on the last output. None if the layer has none at all."""
    if context.task.obstacle:
        return context.trial(Needs([layer])).features(layer).is_valid
    gradient = Gradient(layer, context.task.count - 1)
    try:
        return context.trial(Needs(gradients=[gradient])).gradient(gradient).values.ne(0).any(2)
    except InputError:
        return None


def _positions_matter(context: Context, layer: Layer) -> bool:
    """After a transformer's last block, the classifier reads one token, and the others are never used."""
    reaches = _reaches_output(context, layer)
    return reaches is not None and int(reaches.sum(1).max()) > max(layer.layout.prefix, 1)
