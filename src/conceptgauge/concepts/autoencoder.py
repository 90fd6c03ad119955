"""Any object that encodes activations."""

from functools import cached_property
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field
from torch import nn

from conceptgauge.concepts.sae.layouts import Settings
from conceptgauge.concepts.sae.live import overcomplete_coder, settings_of, tensors_of
from conceptgauge.concepts.sae.published import Published
from conceptgauge.concepts.sae.readings import encoder_of
from conceptgauge.core import Context, Encoder, InputError, Layer
from conceptgauge.utilities.options import load_reference


class Autoencoder(Published):
    """The codes of an object with `encode` and `decode`, such as a sparse autoencoder.

    The live objects of SAELens, sparsify and overcomplete work as they are.

    Examples:
        >>> class Sparse(torch.nn.Linear):
        ...     def encode(self, activations):
        ...         return self(activations).relu()
        >>> concepts = cg.Autoencoder("layer4", Sparse(512, 2048))
    """

    kind: ClassVar[str] = "autoencoder"

    coder: Annotated[Any, BeforeValidator(load_reference)] = Field(kw_only=False)
    """Has `encode` from rows x channels to rows x concepts, and perhaps `decode`. Or `file.py:function`, which makes
    one."""

    @property
    def _settings(self) -> Settings | None:
        return settings_of(self._source)

    def prepare_concepts(self, context: Context, layer: Layer) -> Encoder:
        source = self._source
        if not hasattr(source, "encode"):
            raise InputError(f"coder needs an encode method, and {type(source).__name__} has none.")
        if isinstance(source, nn.Module):
            context.work.borrow(source)
        if (settings := self._settings) is not None:
            if settings.is_transcoder:
                raise InputError("a transcoder has two layers. Save it, and give `SAE` its folder, which names both.")
            warnings = self._checked_fit(settings, context, layer)
            return encoder_of(settings, tensors_of(source), context, layer, layer, warnings)
        if coder := overcomplete_coder(source, layer):
            return Encoder(layer=layer, coder=coder, count=len(coder.vectors))
        return Encoder.wrapping(source, context, layer)

    @cached_property
    def _source(self) -> Any:
        coder = self.coder
        is_function = callable(coder) and not isinstance(coder, nn.Module) and not hasattr(coder, "encode")
        if is_function or isinstance(coder, type):
            return coder()
        return coder
