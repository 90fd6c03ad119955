"""`Checks`: a network's outputs and layers, once they have passed the tests."""

from contextlib import suppress
from dataclasses import replace

from torch import Tensor

from conceptgauge.errors import InputError
from conceptgauge.models.assumptions.faults import Faults
from conceptgauge.models.assumptions.token_order import TokenOrder
from conceptgauge.models.layer_patterns import is_spread
from conceptgauge.models.layout import Layer
from conceptgauge.models.network import Network
from conceptgauge.models.sites import Site
from conceptgauge.models.tasks import Task


class Checks:
    """Make it while no metric has hooked or altered the model."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._faults = Faults(network)
        self._token_order = TokenOrder(network)
        self._layers: dict[Site, Layer] = {}

    def task(self) -> Task:
        """The network's task; or one without outputs, if those cannot be trusted."""
        network = self._network
        objection = None
        with suppress(InputError):  # the model returns no such tensor
            outputs = network.output_site.tensor_in(network.trial.calls[-1].output)
            objection = self._faults.objection_to(outputs)
        if objection is None or network.task.obstacle:
            return network.task
        return replace(network.task, names=(), obstacle=f"the model gives {objection}")

    def layer(self, site: Site) -> Layer:
        """The layer, with its tokens in the image's order. One whose values cannot be trusted is refused."""
        if site not in self._layers:
            self._layers[site] = self._checked(self._network.layer(site))
        return self._layers[site]

    def _checked(self, layer: Layer) -> Layer:
        tensors = self._tensors_of(layer.site)
        for tensor in tensors:
            if objection := self._faults.objection_to(tensor):
                raise InputError(f"{layer} gives {objection}")
        return replace(layer, layout=self._token_order.checked(layer.layout, layer.site, tensors[0]))

    def _tensors_of(self, site: Site) -> list[Tensor]:
        network = self._network
        if is_spread(site):
            return [part.output for part in network.spread_at(site).parts]
        origin = network.origin_of(site)
        return [network.trial.tensor_at(network.module_at(origin), origin)]
