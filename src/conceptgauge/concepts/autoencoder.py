"""Any object that encodes activations."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field
from torch import nn

from conceptgauge.concepts.base import Concepts
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.run import Run
from conceptgauge.errors import InputError
from conceptgauge.options import load_reference


class Autoencoder(Concepts):
    """The codes of an object with `encode` and `decode`, such as a sparse autoencoder."""

    kind: ClassVar[str] = "autoencoder"

    coder: Annotated[Any, BeforeValidator(load_reference)] = Field(kw_only=False)
    """Has `encode` from rows x channels to rows x concepts, and perhaps `decode`. Or `file.py:function`, which makes
    one."""

    def _build(self, run: Run) -> Encoder:
        is_factory = isinstance(self.coder, type) or (callable(self.coder) and not hasattr(self.coder, "encode"))
        coder = self.coder() if is_factory and not isinstance(self.coder, nn.Module) else self.coder
        if not hasattr(coder, "encode"):
            raise InputError(f"coder needs an encode method, and {type(coder).__name__} has none.")
        if isinstance(coder, nn.Module):
            run.borrow(coder)
        return self._wrap(run, coder)
