"""`SAE`: a sparse autoencoder from its files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar

import torch
from pydantic import AfterValidator, Field, PositiveFloat

from conceptgauge.concepts.sae.files import HUB, Stored, find_dictionary
from conceptgauge.concepts.sae.hooks import place_of
from conceptgauge.concepts.sae.tensors import sparse_coder
from conceptgauge.core import Concepts, Context, Encoder, InputError, Layer, Needs
from conceptgauge.data.checkpoints import read_checkpoint
from conceptgauge.utilities.options import existing_path


def _on_the_hub_or_existing(path: Path | str) -> Path | str:
    if str(path).startswith(HUB):
        return str(path)
    return existing_path(path)


class SAE(Concepts):
    """The latents of a sparse autoencoder, as SAELens, sparsify or Gemma Scope saved it. None of them is imported.

    It runs in float32, whatever its files hold, and its codes are kept sparse.

    Examples:
        >>> concepts = cg.SAE("hf:EleutherAI/sae-pythia-70m-32k/layers.3")
    """

    kind: ClassVar[str] = "sae"

    layer: str | None = None  # type: ignore[assignment]
    """Default: the layer that its files name."""
    path: Annotated[Path | str, AfterValidator(_on_the_hub_or_existing)] = Field(kw_only=False)
    """Its folder, or `hf:OWNER/NAME/FOLDER` for a folder in a hub repository."""
    revision: str | None = None
    """For the hub: a branch, tag or commit."""
    center: bool | None = None
    """Subtract each position's mean over channels first, as TransformerLens's `center_writing_weights` does.
    Default: what its files say. Those of gpt2-small-res-jb need true, and do not say so."""
    scale: PositiveFloat | None = None
    """The constant that activations are multiplied by first. `expected_average_only_in` needs it."""

    @property
    def prepend_bos(self) -> bool | None:
        return self._stored.settings.prepend_bos

    def find_layer(self, context: Context) -> Layer:
        if self.layer is not None:
            return super().find_layer(context)
        layer = self._own_layer(context)
        if layer is None:
            hook = self._stored.settings.hook
            problem = "does not name its layer" if hook is None else f"is for {hook!r}, which the model does not have"
            raise InputError(f"{self.path} {problem}. Give `layer`; `conceptgauge layers` lists them.")
        return layer

    def prepare_concepts(self, context: Context, layer: Layer) -> Encoder:
        settings = self._stored.settings
        if self.center is not None:
            settings = replace(settings, center=self.center)
        tensors = read_checkpoint(self._stored.weights)
        with self._naming_itself():
            coder = sparse_coder(settings, tensors, layer, self.scale)
        return Encoder(layer=layer, coder=coder, count=len(coder.W_dec), warnings=self._layer_warnings(context, layer))

    @cached_property
    def _stored(self) -> Stored:
        with self._naming_itself():
            return find_dictionary(self.path, self.revision)

    @contextmanager
    def _naming_itself(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"The dictionary at {self.path}: {error}") from error

    def _own_layer(self, context: Context) -> Layer | None:
        hook = self._stored.settings.hook
        if hook is None or not context.has_model:
            return None
        place = place_of(hook, context.model.module)
        if place is None:
            return None
        return context.layer(
            place[0], call=self.call, output=place[1] or self.output, layout=self.layout, grid=self.grid
        )

    def _layer_warnings(self, context: Context, layer: Layer) -> list[str]:
        own_layer = self._own_layer(context)
        if own_layer is None or own_layer == layer:
            return []
        # One block's output is the next one's input, so the values decide and not the names.
        trial = context.trial(Needs([layer, own_layer]))
        if torch.equal(trial.features(layer).values, trial.features(own_layer).values):
            return []
        return [f"The dictionary's files say that it is for {own_layer}, but it is evaluated at {layer}."]
