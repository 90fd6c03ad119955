"""Any object that encodes activations."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field
from torch import nn

from conceptgauge.core import Concepts, Context, Encoder, InputError, Layer, load_object


def _loaded(given: Any) -> Any:
    if isinstance(given, str):
        return load_object(given)
    return given


class Autoencoder(Concepts):
    """The codes of an object with `encode` and `decode`, such as a sparse autoencoder.

    Example:
        >>> class Sparse(torch.nn.Linear):
        ...     def encode(self, activations):
        ...         return self(activations).relu()
        >>> concepts = cg.Autoencoder("layer4", Sparse(512, 2048))
    """

    kind: ClassVar[str] = "autoencoder"

    coder: Annotated[Any, BeforeValidator(_loaded)] = Field(kw_only=False)
    """Has `encode` from rows x channels to rows x concepts, and perhaps `decode`. Or `file.py:function`, which makes
    one."""

    def prepare_concepts(self, context: Context, layer: Layer) -> Encoder:
        coder = self.coder
        is_function = callable(coder) and not isinstance(coder, nn.Module) and not hasattr(coder, "encode")
        if is_function or isinstance(coder, type):
            coder = coder()
        if not hasattr(coder, "encode"):
            raise InputError(f"coder needs an encode method, and {type(coder).__name__} has none.")
        if isinstance(coder, nn.Module):
            context.work.borrow(coder)
        return Encoder.wrapping(coder, context, layer)
