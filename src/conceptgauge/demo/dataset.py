"""The creatures as `Data`."""

from typing import Annotated

import numpy as np
from pydantic import Field

from conceptgauge.data.dataset import Data
from conceptgauge.demo.drawing import LANDMARKS, MASKS, Scene, draw
from conceptgauge.utilities.options import Options
from conceptgauge.utilities.seeds import generator

TRAITS = {"horned": "head", "striped": "body", "fan_tail": "tail"}
"""The concepts that decide the species, and where each is seen."""
CONCEPTS = (*TRAITS, "purple", "water")
SPECIES = ("pip", "rook", "zib", "tarn", "fen", "mab", "lum", "quill")
"""Species i has the traits whose bits are set in i, the first trait being the lowest bit."""


class Creatures(Options):
    """The arguments of `creatures`, checked."""

    count: Annotated[int, Field(ge=1, le=100_000)]
    counterfactuals: bool
    shortcut: Annotated[float, Field(ge=0, le=1)]
    occlusion: Annotated[float, Field(ge=0, le=1)]
    seed: int


def creatures(
    count: int = 200, *, counterfactuals: bool = False, shortcut: float = 0.0, occlusion: float = 0.0, seed: int = 0
) -> Data:
    """Drawn creatures of 64 x 64 pixels, with labels, concepts, landmarks and masks that are exact.

    `horned`, `striped` and `fan_tail` decide which of eight species a creature is. `purple` (its coat) and `water`
    (the background) do not. Each is a fair coin.

    Args:
        count: How many creatures. A longer set starts with the shorter one of the same seed.
        counterfactuals: Follow each creature by five copies that differ from it in one concept each, as one group.
        shortcut: The chance that a creature is put on water exactly if it is striped, instead of by its own coin.
        occlusion: The chance that a rock hides the head, the body or the tail. That landmark is then not visible.
        seed: Use different ones for training and for testing.

    Examples:
        >>> cg.demo.creatures(10)
        Data(10 samples; labels, concepts, landmarks, masks)
        >>> len(cg.demo.creatures(10, counterfactuals=True))
        60
    """
    asked = Creatures(count=count, counterfactuals=counterfactuals, shortcut=shortcut, occlusion=occlusion, seed=seed)
    drawings, rows, ids = [], [], []
    for index in range(asked.count):
        random = generator(asked.seed, "creature", index)
        has = dict(zip(CONCEPTS, (random.random(len(CONCEPTS)) < 0.5).tolist(), strict=True))
        if random.random() < asked.shortcut:
            has["water"] = has["striped"]
        part = str(random.choice(list(TRAITS.values())))
        scene = Scene.drawn(random, hidden=part if random.random() < asked.occlusion else None)
        versions = {"": has}
        if asked.counterfactuals:
            versions |= {f", {name} flipped": has | {name: not has[name]} for name in CONCEPTS}
        for change, version in versions.items():
            drawings.append(draw(scene, version))
            rows.append(list(version.values()))
            ids.append(f"creature {index}{change}")
    pictures, masks, landmarks = zip(*drawings, strict=True)
    table = np.array(rows, dtype=np.int64)
    return Data(
        list(pictures),
        labels=table[:, : len(TRAITS)] @ 2 ** np.arange(len(TRAITS)),
        class_names=SPECIES,
        concepts=table,
        concept_names=CONCEPTS,
        concept_types="binary",
        landmarks=np.stack(landmarks),
        landmark_names=list(LANDMARKS),
        masks=np.stack(masks),
        mask_names=MASKS,
        groups=np.arange(asked.count).repeat(1 + len(CONCEPTS)) if asked.counterfactuals else None,
        ids=ids,
    )
