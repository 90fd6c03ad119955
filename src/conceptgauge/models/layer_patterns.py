"""A layer that is spread over several modules, or over the calls of one: `heads.*`, or `sigmoid[*]`."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from conceptgauge.errors import InputError
from conceptgauge.models.layout import Layout
from conceptgauge.models.sites import Site, all_of, hooked
from conceptgauge.models.trial import Trial

EVERY_CALL = "[*]"


def is_spread(site: Site) -> bool:
    """Whether a site names several modules or calls."""
    return "*" in site.layer


@dataclass(frozen=True, eq=False)
class Part:
    """One call of one module, with its `place` in the trial's calls and its `output` there."""

    module: nn.Module
    site: Site
    place: int
    output: Tensor

    @property
    def channels(self) -> int:
        """How many values it gives for each sample."""
        return self.output[0].numel()


@dataclass(frozen=True, eq=False)
class Spread:
    """The `parts` side by side, as one vector: in the model's order of modules, and then in the order of calls."""

    site: Site
    parts: list[Part]

    @classmethod
    def find(cls, site: Site, model: nn.Module, trial: Trial) -> Self:
        """A `*` stands for one step of a module's name, or a piece of one."""
        pattern = site.layer.removesuffix(EVERY_CALL)
        takes_every_call = site.layer.endswith(EVERY_CALL)
        if takes_every_call and site.call is not None:
            raise InputError(f"{site} stands for every call, so it takes no `call`.")
        names = [pattern]
        if "*" in pattern:
            expression = re.compile(re.escape(pattern).replace(r"\*", "[^.]+"))
            names = [name for name, _ in model.named_modules() if expression.fullmatch(name)]
        if not names:
            raise InputError(f"No layer of the model matches {pattern!r}. `conceptgauge layers` lists them all.")
        times_called = Counter(call.module for call in trial.calls)
        parts = []
        for name in names:
            single = replace(site, layer=name)
            module = single.module_in(model)
            if takes_every_call and times_called[module]:
                parts += [_part(module, replace(single, call=call), trial) for call in range(times_called[module])]
            else:
                parts.append(_part(module, single, trial))
        return cls(site, parts)

    @property
    def layout(self) -> Layout:
        """That of the parts, joined into one vector."""
        return Layout("channels_last", sum(part.channels for part in self.parts), (), self.parts[0].output.dtype)

    @property
    def origin(self) -> Site:
        """The part that the model computes first."""
        return min(self.parts, key=lambda part: part.place).site

    def visiting(self, visit: Callable[[Any], Any]) -> AbstractContextManager[None]:
        """For one forward pass, call `visit` once all parts exist, with what a single layer would give."""
        seen: dict[Part, Tensor] = {}

        def read(part: Part, output: Any) -> None:
            tensor = part.site.tensor_in(output)
            seen[part] = tensor.reshape(-1, part.channels).clone()
            if len(seen) == len(self.parts):
                joined = torch.cat([seen[each] for each in self.parts], dim=1)
                visit(joined if self.site.output is None else {self.site.output: joined})

        return self._hooked(read)

    def writing(self, values: Tensor) -> AbstractContextManager[None]:
        """For one forward pass, replace each part by its columns of `values`."""
        columns = dict(zip(self.parts, values.split([part.channels for part in self.parts], dim=1), strict=True))
        return self._hooked(lambda part, output: columns[part].reshape_as(part.site.tensor_in(output)).clone())

    def _hooked(self, visit: Callable[[Part, Any], Tensor | None]) -> AbstractContextManager[None]:
        return all_of(hooked(part.module, part.site, partial(visit, part)) for part in self.parts)


def _part(module: nn.Module, site: Site, trial: Trial) -> Part:
    place = trial.position(module, site)
    output = site.tensor_in(trial.calls[place].output)
    if output.shape[:1] != (trial.samples,) or sum(length > 1 for length in output.shape[1:]) > 1:
        raise InputError(
            f"{site} gives shape {tuple(output.shape)} for {trial.samples} samples. "
            "Only layers that give a number or a vector for each sample can be joined with `*`."
        )
    return Part(module, site, place, output)
