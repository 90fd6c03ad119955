"""A study's TOML config: [study], with a run's model, data and concept sets, or [pictures], or [passages]."""

from pathlib import Path
from typing import Any, TypeVar

from conceptgauge.config import load_job, read_toml
from conceptgauge.errors import InputError
from conceptgauge.study.assembly import Draft, create_study
from conceptgauge.study.design import Design
from conceptgauge.study.from_model import draft_from_job
from conceptgauge.study.from_pictures import Pictures
from conceptgauge.study.from_texts import Passages
from conceptgauge.utilities.options import Options, relative_to

AnyOptions = TypeVar("AnyOptions", bound=Options)


def create_from_config(path: Path, out: Path) -> None:
    """Write the study folder that a TOML file describes."""
    create_study(out, lambda: _draft(path))


def _draft(path: Path) -> Draft:
    tables = read_toml(path)
    if not isinstance(study := tables.pop("study", None), dict):
        raise InputError(f"{path} has no [study] table. It needs at least `consent` and `debrief`.")
    design = _options(Design, {"seed": tables.get("seed", 0)} | study, f"{path}, [study]")
    ready_made = next((name for name in ("pictures", "passages") if name in tables), None)
    if ready_made is None:
        if "model" not in tables:
            raise InputError(
                f"{path} needs [model], [data] and [concepts.NAME] tables, "
                "or else a [pictures] table, or a [passages] table for texts."
            )
        with load_job(path, {"seed": design.seed} | tables) as job:
            return draft_from_job(job, design)
    if others := [key for key in tables if key not in (ready_made, "seed")]:
        raise InputError(f"{path}: {others[0]!r} has no use in a study from [{ready_made}]. Remove one of them.")
    table, place = tables[ready_made], f"{path}, [{ready_made}]"
    with relative_to(path.resolve().parent):
        if ready_made == "pictures":
            return _options(Pictures, table, place).draft(design)
        return _options(Passages, table, place).draft(design)


def _options(kind: type[AnyOptions], table: Any, place: str) -> AnyOptions:
    if not isinstance(table, dict):
        raise InputError(f"{place}: expected a table of keys, got {table!r}.")
    try:
        return kind(**table)
    except InputError as error:
        raise InputError(f"{place}: {str(error).removeprefix(f'{kind.__name__}: ')}") from error
