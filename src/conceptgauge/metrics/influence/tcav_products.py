"""The dot products from which every concept vector's derivatives follow, without forming the vectors."""

import numpy as np
import torch

from conceptgauge.core import as_floats
from conceptgauge.engine.spool import Spool
from conceptgauge.protocol.encoder import Examples
from conceptgauge.utilities.arrays import Array


class ExampleSpace:
    """A concept vector is a weighted sum of example activations whose weights add up to 0.

    Centring the examples therefore changes nothing, and keeps float32 products precise.
    """

    def __init__(self, examples: Examples, device: torch.device) -> None:
        self._spool, self._keys, self._device = examples.spool, range(examples.count), device
        self._centre = self._tensor(next(self._spool.blocks(self._keys[:8]))[1]).mean(0)
        self._gram: Array | None = None

    def products(self, gradients: Spool, samples: Array) -> Array:
        """samples x examples: each gradient's dot product with each example."""
        products = np.empty((len(samples), len(self._keys)), self._centre.cpu().numpy().dtype)
        for rows, block in gradients.blocks(samples.tolist()):
            slopes = self._tensor(block)
            for columns, examples in self._spool.blocks(self._keys):
                products[rows, columns] = (slopes @ self._centred(examples).T).cpu().numpy()
        return products

    def gram(self) -> Array:
        """examples x examples."""
        if self._gram is None and len(self._centre) <= len(self._keys):
            # With more examples than dimensions the matrix is singular, and float32 rounding would matter.
            rows64 = np.stack([as_floats(self._spool.get(key)).ravel() for key in self._keys]) - as_floats(self._centre)
            self._gram = rows64 @ rows64.T
        if self._gram is None:
            self._gram = np.empty((len(self._keys),) * 2, self._centre.cpu().numpy().dtype)
            for rows, block in self._spool.blocks(self._keys):
                first = self._centred(block)
                self._gram[rows, rows] = (first @ first.T).cpu().numpy()
                for columns, other in self._spool.blocks(self._keys[: rows.start]):
                    self._gram[rows, columns] = (first @ self._centred(other).T).cpu().numpy()
                    self._gram[columns, rows] = self._gram[rows, columns].T
        return self._gram

    def _centred(self, block: torch.Tensor) -> torch.Tensor:
        return self._tensor(block).sub_(self._centre)

    def _tensor(self, block: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(block).to(self._device)


def gradient_is_constant(gradients: Spool, samples: Array) -> bool:
    first = as_floats(gradients.get(int(samples[0])))
    same = (
        np.abs(as_floats(gradients.get(sample)) - first).max() <= 1e-5 * np.abs(first).max()
        for sample in samples[1:].tolist()
    )
    return len(samples) > 1 and bool(first.any()) and all(same)
