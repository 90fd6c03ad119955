"""`SAE`: a sparse autoencoder or a transcoder, from its files or by its name."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field, PositiveFloat

from conceptgauge.concepts.sae.files import CATALOGUE, HUB, Stored, find_dictionary
from conceptgauge.concepts.sae.layouts import Settings
from conceptgauge.concepts.sae.published import Published
from conceptgauge.concepts.sae.readings import encoder_of
from conceptgauge.core import Context, Encoder, InputError, Layer
from conceptgauge.models.sites import INPUT
from conceptgauge.utilities.options import existing_path


def _on_the_hub_or_existing(path: Path | str) -> Path | str:
    if str(path).startswith((HUB, CATALOGUE)):
        return str(path)
    return existing_path(path)


class SAE(Published):
    """The latents of a sparse autoencoder or a transcoder, from SAELens, sparsify or Gemma Scope.

    It runs in float32, whatever its files hold, and its codes are kept sparse.

    Examples:
        >>> concepts = cg.SAE("hf:EleutherAI/sae-pythia-70m-32k/layers.3")
    """

    kind: ClassVar[str] = "sae"

    layer: str | None = None  # type: ignore[assignment]
    """Default: the layer that its files name. A transcoder is always at its own."""
    path: Annotated[Path | str, AfterValidator(_on_the_hub_or_existing)] = Field(kw_only=False)
    """Its folder, `hf:OWNER/NAME/FOLDER` for a folder in a hub repository, or `saelens:RELEASE/ID` for a dictionary
    in SAELens's catalogue, which needs the extra `saelens`."""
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
        settings = self._settings
        if settings.is_transcoder and (self.layer is not None or self.output is not None):
            raise InputError(f"{self.path} is a transcoder, whose files name both its layers. Leave `layer` out.")
        if self.layer is not None:
            return super().find_layer(context)
        reads_input = settings.is_transcoder and settings.hook_out is None
        return self._named_layer(settings.hook, context, INPUT if reads_input else None)

    def prepare_concepts(self, context: Context, layer: Layer) -> Encoder:
        settings = self._settings
        warnings = self._checked_fit(settings, context, layer)
        written = self._named_layer(settings.hook_out or settings.hook, context) if settings.is_transcoder else layer
        tensors = self._stored.read()
        with self._naming_itself():
            return encoder_of(settings, tensors, context, layer, written, warnings, self.center, self.scale)

    def _named_layer(self, hook: str | None, context: Context, side: str | None = None) -> Layer:
        remedy = "Give `layer`; `conceptgauge layers` lists them."
        if self._settings.is_transcoder:
            remedy = "A transcoder needs the model that it was trained on."
        if hook is None or not context.has_model:
            raise InputError(f"{self.path} does not name a layer of this run. {remedy}")
        try:
            return self._layer_at(hook, context, side)
        except InputError as error:
            raise InputError(f"{self.path} is for {hook!r}, which the model does not have. {remedy} {error}") from error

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
