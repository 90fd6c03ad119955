"""`SAE`: a sparse autoencoder from its files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field, PositiveFloat

from conceptgauge.concepts.sae.files import HUB, Stored, find_dictionary
from conceptgauge.concepts.sae.layouts import Settings
from conceptgauge.concepts.sae.published import Published
from conceptgauge.concepts.sae.readings import encoder_of
from conceptgauge.core import Context, Encoder, InputError, Layer
from conceptgauge.data.checkpoints import read_checkpoint
from conceptgauge.utilities.options import existing_path


def _on_the_hub_or_existing(path: Path | str) -> Path | str:
    if str(path).startswith(HUB):
        return str(path)
    return existing_path(path)


class SAE(Published):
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
    Default: what its files say; if nothing, then only where that clearly reconstructs the trial batch better."""
    scale: PositiveFloat | Literal["constant_norm_rescale"] | None = None
    """The constant that activations are multiplied by first, which `expected_average_only_in` needs. Or
    `constant_norm_rescale`, which scales each position to the root of the width, and is tried as `center` is."""

    @property
    def _settings(self) -> Settings:
        return self._stored.settings

    def find_layer(self, context: Context) -> Layer:
        if self.layer is not None:
            return super().find_layer(context)
        hook = self._settings.hook
        remedy = "Give `layer`; `conceptgauge layers` lists them."
        if hook is None or not context.has_model:
            raise InputError(f"{self.path} does not name a layer of this run. {remedy}")
        try:
            return self._layer_at(hook, context)
        except InputError as error:
            raise InputError(f"{self.path} is for {hook!r}, which the model does not have. {remedy} {error}") from error

    def prepare_concepts(self, context: Context, layer: Layer) -> Encoder:
        warnings = self._checked_fit(context, layer)
        settings = self._settings
        tensors = read_checkpoint(self._stored.weights)
        with self._naming_itself():
            encoder = encoder_of(settings, tensors, context, layer, center=self.center, scale=self.scale)
        return replace(encoder, warnings=[*warnings, *encoder.warnings])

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
