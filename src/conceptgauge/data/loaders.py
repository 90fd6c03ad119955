"""The samples behind a `DataLoader`."""

from collections.abc import Callable, Mapping
from typing import Any

from torch.utils.data import (
    BatchSampler,
    DataLoader,
    RandomSampler,
    SequentialSampler,
    Subset,
    SubsetRandomSampler,
    default_collate,
)

from conceptgauge.errors import InputError
from conceptgauge.utilities.arrays import as_array


def dataset_of(loader: DataLoader[Any]) -> Any:
    """Each sample that the loader draws from, once and unshuffled, as its `collate_fn` gives it."""
    if type(loader.batch_sampler) is not BatchSampler:
        raise InputError(
            "This DataLoader does not make its batches by `batch_size`, so its samples cannot be told apart. "
            "Pass its .dataset, or a Subset of that."
        )
    dataset: Any = loader.dataset
    sampler = loader.batch_sampler.sampler
    if isinstance(sampler, SubsetRandomSampler):
        dataset = Subset(dataset, sorted(as_array(sampler.indices).tolist()))
    elif isinstance(sampler, list | tuple | range) or hasattr(sampler, "tolist"):
        dataset = Subset(dataset, as_array(sampler).tolist())
    elif type(sampler) not in (SequentialSampler, RandomSampler) or len(sampler) != len(dataset):  # type: ignore[arg-type]
        raise InputError(
            f"This DataLoader's {type(sampler).__name__} repeats or leaves out samples, which would change every "
            "score. Pass its .dataset, or a Subset of that."
        )
    return dataset if loader.collate_fn is default_collate else _Collated(dataset, loader.collate_fn)


class _Collated:
    """Items that went through a `collate_fn` one by one, since that is often where texts are tokenised."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any]) -> None:
        self._dataset, self._collate = dataset, collate

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        batch = self._collate([self._dataset[index]])
        return tuple(map(_only_sample, batch)) if isinstance(batch, tuple | list) else _only_sample(batch)


def _only_sample(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _only_sample(part) for key, part in batch.items()}
    if getattr(batch, "ndim", 1) == 0 or not hasattr(batch, "__len__") or len(batch) != 1:
        raise InputError(
            "The DataLoader's collate_fn must give tensors or lists with the samples first. "
            "Otherwise pass a Dataset whose items are ready for the model."
        )
    return batch[0]
