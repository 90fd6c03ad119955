"""Naming a model's outputs, and numbering the data's classes as the model does."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conceptgauge.data.dataset import Data
from conceptgauge.errors import InputError
from conceptgauge.models.tasks import Task


def names_of_outputs(task: Task, given: Sequence[str] | None, in_config: Sequence[str] | None) -> list[str] | None:
    """The names that the user gave, else those of the model's own config if their number fits."""
    if given is None:
        if in_config and len(in_config) == task.count:
            return list(in_config)
        return None
    if task.name == "binary" and len(given) == 1:
        return [f"not {given[0]}", given[0]]
    if len(given) != task.count:
        raise InputError(f"The model has {task.count} class outputs but {len(given)} class_names.")
    return list(given)


def as_the_task_reads(data: Data, task: Task, output_names: list[str] | None) -> Data:
    """The data with its labels in the task's form, and numbered as the model's outputs if their names say how."""
    if task.label_form is not None:
        data = data.with_label_form(task.label_form)
    if output_names is None and data.class_names:
        indices = [str(index) for index in range(task.count)]
        if set(data.class_names) <= set(indices):  # folders that are named by class index
            output_names = indices
    return renumbered(data, output_names)


def renumbered(data: Data, names: list[str] | None) -> Data:
    """The data with its classes numbered by their places among `names`; unchanged if one of them is not there."""
    if not names or not data.class_names or names == data.class_names:
        return data
    place_of = {name.casefold(): place for place, name in enumerate(names)}
    order = [place_of.get(name.casefold()) for name in data.class_names]
    if None in order:
        return data
    return data.with_classes(names, np.array(order))


def with_target_names(task: Task, output_names: list[str] | None, data: Data) -> Task:
    """The task with the model's names for its targets, else with the data's if their number fits."""
    for names in (output_names, data.class_names):
        if names and len(names) == task.count:
            return replace(task, names=list(names))
    return task
