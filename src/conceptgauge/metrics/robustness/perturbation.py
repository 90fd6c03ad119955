"""`Perturbation`: what is changed, and by how much."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field, NonNegativeFloat, model_validator
from torch import nn

from conceptgauge.utilities.options import ONE_OR_MORE, ExistingPath, Function, Options

Kind: TypeAlias = Literal[
    "gaussian_noise", "uniform_noise", "blur", "brightness", "contrast", "jpeg", "flip", "shift", "rotation",
    "worst_case", "typos", "edit", "checkpoints", "refit", "weight_noise", "dropout", "precision",
]  # fmt: skip

_DEFAULT_STRENGTHS = {
    "gaussian_noise": 0.05, "uniform_noise": 0.1, "blur": 1.0, "brightness": 0.2, "contrast": 0.3, "jpeg": 50.0,
    "shift": 0.05, "rotation": 10.0, "worst_case": 2 / 255, "weight_noise": 0.05, "typos": 0.1,
}  # fmt: skip
_STRENGTH_LIMITS = {"blur": 256, "contrast": 1, "jpeg": 99, "shift": 0.9, "dropout": 0.99, "typos": 1}
_CAUSES = {
    "checkpoints": "model",
    "refit": "model",
    "weight_noise": "model",
    "dropout": "inference",
    "precision": "inference",
}


class Perturbation(Options):
    """A change of the input, of the model, or of the way it is run. Strength 0 changes nothing.

    Examples:
        >>> metric = cg.Robustness(perturbation=cg.Perturbation("blur", strength=[0.5, 1, 2]))
    """

    kind: Kind = Field(kw_only=False)
    """The robustness page lists each kind, with the unit and default of its strength."""
    strength: Annotated[Sequence[NonNegativeFloat] | NonNegativeFloat, ONE_OR_MORE] | None = None
    """A number, or several for a curve."""
    repeats: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Draws of a random change. Default: 3 for `refit` and `weight_noise`, else 1."""
    steps: Annotated[int, Field(ge=1, le=10_000)] = 10
    """For `worst_case`: steps of projected gradient descent."""
    function: Function | None = None
    """For `edit`: from one input (a text, a Pillow image or a tensor) to a changed one. Any strength is its second
    argument."""
    checkpoints: Annotated[Sequence[nn.Module | ExistingPath], ONE_OR_MORE] = ()
    """For `checkpoints`: retrained modules, or files with their state dicts."""
    dtype: Literal["bfloat16", "float16"] = "bfloat16"
    """For `precision`."""

    @model_validator(mode="after")
    def _complete(self) -> Any:
        for option, kind in (("function", "edit"), ("checkpoints", "checkpoints")):
            if bool(getattr(self, option)) != (self.kind == kind):
                raise ValueError(f"the kind {kind!r} and the option `{option}` go together.")
        if self.strength is not None and self.kind in ("flip", "checkpoints", "refit", "precision"):
            raise ValueError(f"{self.kind} has no strength.")
        limit = _STRENGTH_LIMITS.get(self.kind, float("inf"))
        if not self._strengths or any((strength or 0) > limit for strength in self._strengths):
            raise ValueError(f"{self.kind} needs strengths from 0 to {limit}.")
        return self

    @property
    def _cause(self) -> str:
        return _CAUSES.get(self.kind, "input")

    @property
    def _strengths(self) -> list[float | None]:
        given: Any = self.strength
        if given is None:
            return [_DEFAULT_STRENGTHS.get(self.kind)]
        return sorted(set(given))

    @property
    def _draws(self) -> int:
        return len(self.checkpoints) or self.repeats or (3 if self.kind in ("refit", "weight_noise") else 1)


def as_perturbation(given: Any) -> Any:
    """From a kind, or from a config's table of options."""
    if isinstance(given, str):
        given = {"kind": given}
    if isinstance(given, Mapping):
        return Perturbation(**given)
    return given
