"""Naming a model's outputs, and numbering the data's classes as the model does."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conceptgauge.data.dataset import Data
from conceptgauge.errors import InputError, listing
from conceptgauge.models.tasks import Task


def names_of_outputs(task: Task, given: Sequence[str] | None, in_config: Sequence[str] | None) -> list[str] | None:
    """The names that the user gave, else those of the model's own config if their number fits."""
    if given is None:
        if in_config and len(in_config) == task.count:
            return list(in_config)
        return None
    if task.name == "binary" and len(given) == 1:
        return [f"not {given[0]}", given[0]]
    if task.obstacle:
        raise InputError(f"The model has class_names, which need class outputs, but {task.obstacle}")
    if len(given) != task.count:
        raise InputError(f"The model has {task.count} class outputs but {len(given)} class_names.")
    return list(given)


def as_the_task_reads(data: Data, task: Task, output_names: list[str] | None) -> Data:
    """The data with its labels in the task's form, and numbered as the model's outputs if their names say how."""
    if task.label_form is not None:
        data = data.with_label_form(task.label_form)
    if not data.class_names or data.class_names == output_names or task.name == "next_token":
        return data
    places = _places(data.class_names, output_names or [])
    if output_names and None not in places:
        return data.with_classes(output_names, np.array(places))
    if output_names and _only_named_ones_occur(data, places, task):
        return data.with_classes(output_names, np.array([-1 if place is None else place for place in places]))
    indices = [int(name) for name in data.class_names if name.isdecimal() and int(name) < task.count]
    if len(set(indices)) == len(data.class_names) and not _has_numbers(output_names):  # folders named by class index
        names = [str(index) for index in range(task.count)]
        for index, name in zip(indices, data.class_names, strict=True):
            names[index] = name
        return data.with_classes(output_names or names, np.array(indices))
    if len(data.class_names) == task.count:
        return _in_order(data, output_names, places)
    return data


def renumbered(data: Data, names: list[str] | None) -> Data:
    """The data with its classes numbered by their places among `names`; unchanged if one of them is not there."""
    if not names or not data.class_names or names == data.class_names:
        return data
    places = _places(data.class_names, names)
    if None in places:
        return data
    return data.with_classes(names, np.array(places))


def with_target_names(task: Task, output_names: list[str] | None, data: Data) -> Task:
    """The task with the model's names for its targets, else with the data's if their number fits."""
    for names in (output_names, data.class_names):
        if names and len(names) == task.count:
            return replace(task, names=_told_apart(names))
    return task


def _only_named_ones_occur(data: Data, places: list[int | None], task: Task) -> bool:
    """Whether the data lists more classes than the model, but has no sample of the others, as a part of CUB does."""
    if len(places) <= task.count or task.label_form != "classes" or data.is_dataset or not data.has("labels"):
        return False
    labels = data.labels
    return all(places[label] is not None for label in np.unique(labels[labels >= 0]))


def _told_apart(names: Sequence[str]) -> list[str]:
    """A name that several outputs share gets each one's index, as ImageNet's two cranes do."""
    uses = Counter(names)
    return [f"{name} ({place})" if uses[name] > 1 else name for place, name in enumerate(names)]


def _places(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Where each wanted name is among `names`. Case counts only where it tells two of them apart."""
    distinct = _told_apart(names)
    exact = {name: place for place, name in enumerate(distinct)}
    alike: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        alike.setdefault(name.casefold(), []).append(place)
    places: list[int | None] = []
    for name in wanted:
        fitting = [exact[name]] if name in exact else alike.get(name.casefold(), [])
        if len(fitting) > 1:
            choices = " or ".join(repr(distinct[place]) for place in fitting)
            raise InputError(
                f"The data's class {name!r} could be any of the outputs {listing(fitting)}, which share that name. "
                f"Call it {choices}, or give the model class_names that differ."
            )
        places.append(fitting[0] if fitting else None)
    return places


def _has_numbers(names: Sequence[str] | None) -> bool:
    """Whether the model's names are numbers other than their indices, so that a folder's number may be a name."""
    return any(name.isdecimal() and int(name) != place for place, name in enumerate(names or ()))


def _in_order(data: Data, output_names: list[str] | None, places: list[int | None]) -> Data:
    """The data's classes stand for the outputs in order. That is refused or stated if their names speak against it."""
    assert data.class_names is not None
    for own_place, (name, place) in enumerate(zip(data.class_names, places, strict=True)):
        if place not in (None, own_place):
            unknown = [repr(other) for other, at in zip(data.class_names, places, strict=True) if at is None]
            raise InputError(
                f"The model has no class {listing(unknown)}, and the classes cannot be taken in order: {name!r} is "
                f"class {own_place} of the data and output {place} of the model. Give the model the data's class_names."
            )
    if output_names is None and not _has_numbers(data.class_names):
        return data
    stated = copy.copy(data)
    stated.notes = [
        *data.notes,
        f"The data's classes ({listing(data.class_names, 4)}) were taken as the model's outputs in that order, "
        "since their names do not say which is which. Set the model's class_names if that is wrong.",
    ]
    return stated
