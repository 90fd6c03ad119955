"""Checking a reader's arguments against its signature."""

import functools
import inspect
from collections.abc import Callable
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from pydantic import ValidationError, validate_call

from conceptgauge.data.dataset import Data
from conceptgauge.errors import InputError
from conceptgauge.files.text import noting_encodings
from conceptgauge.utilities.options import ONE_OR_MORE, explain, relative_to

Names: TypeAlias = Annotated[tuple[str, ...] | list[str] | str, ONE_OR_MORE]

_LIMIT = inspect.Parameter("limit", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=int | None)
_LIMIT_HELP = "    limit: Keep only the first this many samples.\n"


def reader(function: Callable[..., Data]) -> Callable[..., Data]:
    """Give calls from Python the checks and the messages that a config's [data] table gets.

    Every reader gets the option `limit` here, and one that lists it can stop reading there. The encodings that were
    assumed while reading go into the data's notes.
    """
    validated = functools.cache(lambda: validate_call(function))  # built on first use, to keep imports quick

    own = inspect.signature(function)
    stops_early = "limit" in own.parameters
    signature = own if stops_early else own.replace(parameters=[*own.parameters.values(), _LIMIT])

    @functools.wraps(function)
    def checked(*values: Any, limit: int | None = None, **named: Any) -> Data:
        name = function.__name__
        if len(values) + ("path" in named) > 1:
            raise InputError(f"{name} takes one path, and its options by keyword: {name}(path, option=value).")
        if stops_early:
            named["limit"] = _checked(limit)
        try:
            # A config has resolved its paths by now; they must not get its folder a second time.
            with relative_to(Path()), noting_encodings() as encoding_notes:
                call: Callable[..., Data] = validated()
                data = call(**dict(zip(["path"], values, strict=False)), **named)
        except ValidationError as error:
            raise InputError(f"{name}: {explain(error, signature.parameters)}") from None
        return limited(data.noting(encoding_notes), limit)

    vars(checked)["__signature__"] = signature
    arguments, heading, example = inspect.cleandoc(function.__doc__ or "").partition("\nExamples:")
    checked.__doc__ = arguments + _LIMIT_HELP + heading + example
    return checked


def limited(data: Data, limit: Any) -> Data:
    """The first `limit` samples, or all if that is None."""
    if limit is None:
        return data
    return data.select(slice(_checked(limit)))


def _checked(limit: Any) -> Any:
    if limit is not None and (not isinstance(limit, Integral) or isinstance(limit, bool) or int(limit) < 1):
        raise InputError(f"limit should be a whole number of at least 1, got {limit!r}.")
    return limit
