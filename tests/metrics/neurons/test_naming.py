"""Naming concepts with an image-text model."""

import numpy as np
import pytest
import torch
from torch import nn
from toys import measure

import conceptgauge as cg


def test_namings_known_answer_and_its_split_without_fit_data():
    class Known:
        def embed_images(self, images):
            cosines = np.array(
                [{0: 0.1, 1: 0.3, 2: 0.2, 7: 0.0, 8: 0.5, 9: 0.9}[image.getpixel((0, 0))[0]] for image in images]
            )
            return np.column_stack([cosines, np.sqrt(1 - cosines**2)])

        def embed_texts(self, texts):
            return np.eye(2)

    pixels = torch.tensor([[7, 9, 0], [0, 0, 0], [8, 8, 0], [1, 1, 0], [9, 7, 0], [2, 3, 0]], dtype=torch.uint8)
    metric = cg.Naming(image_text_model=Known(), words=["first", "second"], top=1)
    model = cg.Model(nn.Sequential(nn.Flatten()), normalize="none")
    table = measure(model, pixels[:, :, None, None], cg.Units("0"), metric).table
    assert table["name"].fillna("").tolist() == ["first", "second", ""]
    assert table["correlation"][0] == pytest.approx(0.5)
    with pytest.raises(cg.InputError, match="top is 3, and must be fewer than the 3 images"):
        measure(model, pixels[:, :, None, None], cg.Units("0"), metric.model_copy(update={"top": 3}))
