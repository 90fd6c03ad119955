"""Real layers of 64 channels, and draws from them.

| Name | Layer | Sources | A source's rows | Classes | Attributes |
|---|---|---|---|---|---|
| `cnn` | ResNet-18's last block, 6 x 6 | 554 birds | 5 views | 10 species | The species' own |
| `vit` | DINOv2's last block, 7 x 7 | 554 birds | 5 views | 10 species | The species' own |
| `lm` | DistilGPT2's last block | 1,000 sentences | Its tokens | 10 tags | The tag, and the next token's |
| `scenes` | ResNet-18's last block, 6 x 6 | 200 COCO photos | 5 views | Has a person | Which of 8 masks it has |

A photo's views are the means of its whole maps and of their four corners. Birds have landmarks and a box, which is also
their one mask. Scenes have masks.
"""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

import conceptgauge as cg
from worlds.networks import exposed, fitted_head
from worlds.recordings import PICTURE_SIDE, Recording, recording

if TYPE_CHECKING:
    from worlds.trials import Trial

VIEWS = 5


@dataclass(frozen=True, eq=False)
class RealLayer:
    """All rows of a layer, each with its class, its binary attributes and its source: a photo or a sentence."""

    vectors: Tensor
    labels: np.ndarray
    attributes: np.ndarray
    sources: np.ndarray
    photos: Recording = field(default_factory=dict)
    """For each photo: `maps`, `pictures`, `masks`, and for birds `landmarks` and `boxes` as shares of its sides."""

    def draw(self, trial: "Trial", *, group_size: int = 1, missing: float = 0.0) -> tuple["Draw", "Draw"]:
        """Data and fit data from different sources, each of `trial.samples` rows, or as many as half the sources give.

        Args:
            trial: Gives the size and the random numbers.
            group_size: How many rows, up to 5, come from each source. They are declared as a group.
            missing: The share of class labels, and of concept labels, that `Draw.data` leaves unknown.
        """
        sources = trial.random.permutation(len(self._rows_by_source))
        count = min(trial.samples // group_size, len(sources) // 2)
        draws = []
        for chosen in (sources[:count], sources[count : 2 * count]):
            rows = [trial.random.choice(self._rows_by_source[source], group_size, replace=False) for source in chosen]
            draws.append(Draw(self, np.concatenate(rows), group_size, missing, trial.random))
        return draws[0], draws[1]

    def model(self, *, curved: bool = False, maps: bool = False) -> cg.Model:
        """Its layer "0" is its input, vectors or `maps`. Its head is fitted to the classes: linear, or `curved`."""
        head = self._curved_head if curved else self._linear_head
        pooling = [nn.AdaptiveAvgPool2d(1), nn.Flatten()] if maps else []
        return cg.Model(exposed(*pooling, *head), task="classification", output_scale="logits")

    @cached_property
    def unequal(self) -> Self:
        """This layer with three classes at most, of which the first has about 85% of the birds or tokens."""
        rarest = np.bincount(self.labels).argsort()[:-1][:2]
        labels = np.zeros_like(self.labels)
        for label, original in enumerate(rarest, start=1):
            labels[self.labels == original] = label
        return replace(self, labels=labels)

    @cached_property
    def _rows_by_source(self) -> list[np.ndarray]:
        return list(pd.Series(self.sources).groupby(self.sources).indices.values())

    @cached_property
    def _linear_head(self) -> list[nn.Module]:
        return fitted_head(self.vectors, torch.tensor(self.labels))

    @cached_property
    def _curved_head(self) -> list[nn.Module]:
        return fitted_head(self.vectors, torch.tensor(self.labels), curved=True)


@dataclass(frozen=True, eq=False)
class Draw:
    """Some rows of a layer. The members of a group are neighbours."""

    layer: RealLayer
    rows: np.ndarray
    group_size: int
    missing: float
    random: np.random.Generator

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def vectors(self) -> Tensor:
        """samples x channels."""
        return self.layer.vectors[self.rows]

    @property
    def labels(self) -> np.ndarray:
        """Each sample's class."""
        return self.layer.labels[self.rows]

    @property
    def attributes(self) -> np.ndarray:
        """samples x attributes, of 0 and 1."""
        return self.layer.attributes[self.rows]

    @property
    def maps(self) -> Tensor:
        """samples x channels x height x width. A group's members have the same maps."""
        return torch.tensor(self._of_photos("maps"))

    @property
    def pictures(self) -> Tensor:
        """samples x 3 x 32 x 32, as bytes."""
        return torch.tensor(self._of_photos("pictures"))

    def places(self, side: int) -> dict[str, np.ndarray]:
        """The `masks`, and any `landmarks` and `boxes`, for inputs of side x side. `data` takes them as keywords."""
        centres = ((np.arange(side) + 0.5) * PICTURE_SIDE / side).astype(int)
        places = {"masks": self._of_photos("masks")[:, :, centres][:, :, :, centres]}
        for name in ("landmarks", "boxes"):
            if name in self.layer.photos:
                places[name] = side * self._of_photos(name)
        return places

    def data(self, inputs: Any = None, **annotations: Any) -> cg.Data:
        """The vectors, or other `inputs`, with their classes and groups. Keywords of `cg.Data` add to or replace these.

        The concepts are binary unless `concept_types` says otherwise. There are none unless they are given.
        """
        annotations.setdefault("labels", np.where(self._gaps(len(self)), -1, self.labels))
        if self.group_size > 1:
            annotations.setdefault("groups", self.layer.sources[self.rows])
        if "concepts" in annotations:
            concepts = np.asarray(annotations["concepts"], float)
            annotations["concepts"] = np.where(self._gaps(*concepts.shape), np.nan, concepts)
            annotations.setdefault("concept_types", "binary")
        return cg.Data(self.vectors if inputs is None else inputs, **annotations)

    def _gaps(self, *shape: int) -> np.ndarray:
        return self.random.random(shape) < self.missing

    def _of_photos(self, name: str) -> np.ndarray:
        return self.layer.photos[name][self.layer.sources[self.rows]]


@cache
def real_layer(name: str) -> RealLayer:
    """The layer "cnn", "vit", "lm" or "scenes"."""
    if name == "lm":
        return _tokens(recording("lm_sentences"))
    if name == "scenes":
        return _scenes(recording("cnn_scenes"))
    return _birds(recording(f"{name}_birds"))


def _views(photos: Recording, labels: np.ndarray, attributes: np.ndarray) -> RealLayer:
    maps = torch.tensor(photos["maps"])
    side = maps.shape[-1]
    corners = nn.functional.avg_pool2d(maps, side - 2, stride=2).flatten(2)
    views = torch.cat([maps.mean((2, 3))[:, :, None], corners], dim=2)
    sources = np.arange(len(maps)).repeat(VIEWS)
    return RealLayer(views.transpose(1, 2).flatten(0, 1), labels[sources], attributes[sources], sources, photos)


def _birds(photos: Recording) -> RealLayer:
    centres = (np.arange(PICTURE_SIDE) + 0.5) / PICTURE_SIDE
    left, top, width, height = photos["boxes"].T[:, :, None]
    in_columns = (left <= centres) & (centres <= left + width)
    in_rows = (top <= centres) & (centres <= top + height)
    masks = in_rows[:, None, :, None] & in_columns[:, None, None, :]
    # Attributes are given for each species, so many are constant, or copies of another.
    attributes = pd.DataFrame(photos["attributes"].T).drop_duplicates().to_numpy().T
    return _views(photos | {"masks": masks}, photos["labels"], attributes[:, attributes.std(0) > 0])


def _scenes(photos: Recording) -> RealLayer:
    categories = photos["categories"]
    photo_counts = np.bincount(np.concatenate([np.unique(photo[photo > 0]) for photo in categories]))
    commonest = np.argsort(-photo_counts)[:8]
    masks = categories[:, None] == commonest[:, None, None]
    is_present = masks.any((2, 3))
    return _views(photos | {"masks": masks}, is_present[:, 0].astype(int), is_present.astype(float))


def _tokens(sentences: Recording) -> RealLayer:
    tags = sentences["tags"]
    is_tagged = tags != ""
    commonest = pd.Series(tags[is_tagged]).value_counts().index[:9].to_numpy(str)
    has_tag = tags[:, :, None] == commonest
    labels = np.where(has_tag.any(2), has_tag.argmax(2), len(commonest))
    attributes = np.concatenate([has_tag, np.roll(has_tag, -1, axis=1)], axis=2).astype(float)
    vectors = torch.tensor(sentences["rows"][is_tagged])
    return RealLayer(vectors, labels[is_tagged], attributes[is_tagged], np.nonzero(is_tagged)[0])
