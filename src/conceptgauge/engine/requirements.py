"""`Requirements`: refusals, worded alike for every metric."""

from dataclasses import dataclass

from conceptgauge.data.batches import reads_at_random
from conceptgauge.data.dataset import Data
from conceptgauge.engine.live_model import LiveModel
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.models.tasks import Task

_HOW_TO_GET = {
    "labels": "class labels: give `labels`, or use a folder with a subfolder for each class",
    "concepts": "concept labels: give `concepts`, or use a format that has them, such as cub",
    "landmarks": "landmarks: give `landmarks`, or use a format that has them, such as cub or COCO keypoints",
    "masks": "masks: give `masks`, or use a format that has them, such as coco or broden",
    "boxes": "boxes: give `boxes`, or use a format that has them, such as cub",
}


@dataclass(frozen=True, eq=False, repr=False)
class Requirements:
    """Checks of what a run has, as `context.require`. Each refuses in the name of its `user`, such as a metric."""

    _data: Data
    _fit_data: Data | None
    _task: Task
    _model: LiveModel | None

    def model(self, user: str) -> LiveModel:
        """The model, which a run on saved activations lacks."""
        if self._model is None:
            raise InputError(f"{user} needs the model itself, and this run has only saved activations.")
        return self._model

    def fit_data(self, user: str) -> Data:
        """The fit data."""
        if self._fit_data is None:
            raise InputError(f"{user} is fitted on separate data. Give fit_data (a [fit_data] table in a config).")
        return self._fit_data

    def annotation(self, user: str, name: str) -> None:
        """That the data has `labels`, `concepts`, `landmarks`, `masks` or `boxes`."""
        if not self._data.has(name):
            raise InputError(f"{user} needs what the data lacks, {_HOW_TO_GET.get(name, name)}.")
        if name in ("landmarks", "masks", "boxes") and reads_at_random(self._data):
            raise InputError(
                f"{user} needs the {name} to fit the pictures, and the data gives a different input each time it is "
                "read. Turn its random augmentation off."
            )
        if name == "masks":
            self._data.check_masks()

    def labels(self, user: str, data: Data | None = None) -> None:
        """That the labels of the evaluated data, or of `data`, can be compared with the model's predictions."""
        if data is None:
            data = self._data
        self._task.require(user, "prediction")
        where = "data" if data is self._data else "fit_data"
        if not data.has("labels"):
            raise InputError(f"{user} needs class labels, and the {where} has none.")
        if data.class_names and len(data.class_names) != self._task.count:
            raise InputError(
                f"{user} compares labels with predictions, but the {where} has "
                f"{count_of(len(data.class_names), 'class')} and the model has {self._task.count} outputs. "
                + _how_to_match(data, self._task.count)
            )
        if not data.is_dataset:  # reading a Dataset's labels would load all its items
            self._task.check_labels(data.labels)


def _how_to_match(data: Data, outputs: int) -> str:
    """Advice for data that has another number of classes than the model has outputs."""
    if len(data.class_names or ()) < outputs or data.is_dataset or data.labels.ndim != 1:
        return "Give the model class_names that include the data's."
    present = [data.class_name(label) for label in sorted(set(data.labels.tolist())) if label >= 0]
    advice = "give the model class_names, in the order of its outputs and spelled as the data's"
    if len(present) > outputs:
        return f"Keep only the samples of the model's classes, with data.select or CUB's `classes`, and {advice}."
    return f"Only {len(present)} of them have samples, so {advice}: {listing(present, 20)}."
