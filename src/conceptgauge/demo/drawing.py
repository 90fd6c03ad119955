"""One creature's picture, masks and landmarks. They come from one drawing, so they agree exactly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image, ImageDraw

from conceptgauge.utilities.arrays import Array

SIDE = 64
MASKS = ("meadow", "water", "body", "stripes", "head", "horns", "thin tail", "fan tail", "legs", "rock")
LANDMARKS = {"head": (15.0, -8.0), "body": (0.0, 2.0), "tail": (-18.0, -4.0), "feet": (0.0, 17.0)}
"""In the creature's own frame, which faces right."""

_COATS = ((236, 140, 52), (176, 110, 214))
_PAINTS = {
    "meadow": (132, 186, 106),
    "water": (96, 164, 214),
    "horns": (250, 244, 220),
    "thin tail": (112, 58, 44),
    "fan tail": (200, 48, 62),
    "legs": (70, 50, 46),
    "rock": (128, 126, 124),
}
_EYE = len(MASKS)
_ROCK_RADIUS = 13.5
_GRAIN = 5


@dataclass(frozen=True, eq=False)
class Scene:
    """All about a picture that is not a concept. Counterfactuals share it."""

    centre: Array
    axes: Array
    tints: Array
    grain: Array
    hidden: str | None

    @classmethod
    def drawn(cls, random: np.random.Generator, hidden: str | None) -> Self:
        """A scene with a random pose."""
        angle, scale, facing = random.uniform(-0.35, 0.35), random.uniform(0.85, 1.0), random.choice([-1, 1])
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        swell = Image.fromarray(random.normal(0, 9, (6, 6)).astype(np.float32))
        shading = np.asarray(swell.resize((SIDE, SIDE), Image.Resampling.BICUBIC))[..., None]
        return cls(
            centre=SIDE / 2 + random.uniform(-1, 1, 2) * (4, 8),
            axes=scale * np.diag([facing, 1]) @ turn,
            tints=random.normal(0, 10, (2, 3)),
            grain=shading + random.normal(0, _GRAIN, (SIDE, SIDE, 3)),
            hidden=hidden,
        )

    def place(self, points: Sequence[tuple[float, float]] | Array) -> Array:
        """Points in the creature's own coordinates, as pixels."""
        return np.asarray(np.asarray(points) @ self.axes + self.centre)


def draw(scene: Scene, has: Mapping[str, bool]) -> tuple[Image.Image, Array, Array]:
    """The picture, each pixel's index into `MASKS`, and the landmarks (NaN behind a rock)."""
    regions = _regions(scene, has)
    coat = np.array(_COATS[int(has["purple"])]) + scene.tints[0]
    paints = {name: np.array(paint) + scene.tints[1] for name, paint in _PAINTS.items()}
    paints |= {"body": coat, "head": coat, "stripes": coat * 0.55}
    palette = np.array([*(paints[name] for name in MASKS), (20, 20, 20)])
    pixels = (palette[regions] + scene.grain).clip(0, 255).astype(np.uint8)
    landmarks = scene.place(list(LANDMARKS.values()))
    landmarks[[name == scene.hidden for name in LANDMARKS]] = np.nan
    return Image.fromarray(pixels), np.where(regions == _EYE, MASKS.index("head"), regions).astype(np.int8), landmarks


def _regions(scene: Scene, has: Mapping[str, bool]) -> Array:
    canvas = Image.new("L", (SIDE, SIDE), MASKS.index("water" if has["water"] else "meadow"))
    pen = ImageDraw.Draw(canvas)

    def fill(region: str, outline: Sequence[tuple[float, float]] | Array) -> None:
        # Pillow puts a pixel's centre at whole numbers, and landmarks put it at halves.
        corners = (scene.place(outline) - 0.5).round().ravel().tolist()
        pen.polygon(corners, fill=_EYE if region == "eye" else MASKS.index(region))

    for x in (-4, 4):
        fill("legs", [(x - 0.6, 8), (x + 0.6, 8), (x + 0.6, 16), (x + 3, 17.5), (x - 0.6, 17.5)])
    if has["fan_tail"]:
        fill("fan tail", [(-10, 1), (-17, -12), (-19, -7), (-23, -8), (-22, -3), (-25, 1)])
    else:
        fill("thin tail", [(-10, 3), (-10, -0.5), (-18, -5.2), (-22, -10), (-19, -3)])
    fill("body", _oval(LANDMARKS["body"], 12, 8))
    for x, reach in ((-5, 6), (0, 7), (5, 6)) if has["striped"] else ():
        fill("stripes", [(x - 0.6, 2 - reach), (x + 0.6, 2 - reach), (x + 0.6, 2 + reach), (x - 0.6, 2 + reach)])
    for x, lean in ((12, -2), (18, 2)) if has["horned"] else ():
        fill("horns", [(x - 1.8, -11), (x + 1.8, -11), (x + lean, -18.5)])
    fill("head", _oval(LANDMARKS["head"], 6.5, 5.5))
    fill("head", [(7, -3), (11, -9), (15, -4), (10, 2)])
    fill("eye", _oval((17.5, -8.5), 0.9, 0.9))
    if scene.hidden:
        fill("rock", _oval(LANDMARKS[scene.hidden], _ROCK_RADIUS, _ROCK_RADIUS, corners=9))
    return np.asarray(canvas)


def _oval(centre: tuple[float, float], across: float, down: float, corners: int = 20) -> Array:
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    return np.column_stack([centre[0] + across * np.cos(angles), centre[1] + down * np.sin(angles)])
