"""Checking a reader's arguments against its signature."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ParamSpec, TypeAlias

from pydantic import ValidationError, validate_call

from conceptgauge.data.dataset import Data
from conceptgauge.errors import InputError
from conceptgauge.files.text import noting_encodings
from conceptgauge.options import ONE_OR_MORE, explain, relative_to

Names: TypeAlias = Annotated[tuple[str, ...] | list[str] | str, ONE_OR_MORE]

_Parameters = ParamSpec("_Parameters")


def reader(function: Callable[_Parameters, Data]) -> Callable[_Parameters, Data]:
    """Give calls from Python the checks and the messages that a config's [data] table gets.

    The encodings that were assumed while reading go into the data's notes.
    """
    validated = functools.cache(lambda: validate_call(function))  # built on first use, to keep imports quick

    @functools.wraps(function)
    def checked(*values: Any, **named: Any) -> Data:
        name = function.__name__
        if len(values) + ("path" in named) > 1:
            raise InputError(f"{name} takes one path, and its options by keyword: {name}(path, option=value).")
        try:
            # A config has resolved its paths by now; they must not get its folder a second time.
            with relative_to(Path()), noting_encodings() as encoding_notes:
                call: Callable[..., Data] = validated()
                data = call(**dict(zip(["path"], values, strict=False)), **named)
        except ValidationError as error:
            raise InputError(f"{name}: {explain(error, inspect.signature(function).parameters)}") from None
        return data.noting(encoding_notes)

    return checked
