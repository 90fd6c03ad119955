"""A study's TOML config: [study], with either a run's model, data and concept sets, or [pictures]."""

from pathlib import Path
from typing import Any, TypeVar

from conceptgauge.config import load_job, read_toml
from conceptgauge.errors import InputError
from conceptgauge.files.writing import check_new_folder
from conceptgauge.options import Options, relative_to
from conceptgauge.study import from_model, from_pictures
from conceptgauge.study.design import Design

Table = TypeVar("Table", bound=Options)


def create_from_config(path: Path, out: Path) -> None:
    check_new_folder(out)
    tables = read_toml(path)
    if not isinstance(study := tables.pop("study", None), dict):
        raise InputError(f"{path} has no [study] table. It needs at least `consent` and `debrief`.")
    design = _options(Design, {"seed": tables.get("seed", 0)} | study, f"{path}, [study]")
    if "pictures" not in tables:
        if "model" not in tables:
            raise InputError(f"{path} needs [model], [data] and [concepts.NAME] tables, or else a [pictures] table.")
        with load_job(path, {"seed": design.seed} | tables) as job:
            from_model.build(job, design, out)
        return
    if others := [key for key in tables if key not in ("pictures", "seed")]:
        raise InputError(f"{path}: {others[0]!r} has no use in a study from [pictures]. Remove one of them.")
    with relative_to(path.resolve().parent):
        pictures = _options(from_pictures.Pictures, tables["pictures"], f"{path}, [pictures]")
    from_pictures.build(pictures, design, out)


def _options(kind: type[Table], table: Any, place: str) -> Table:
    if not isinstance(table, dict):
        raise InputError(f"{place}: expected a table of keys, got {table!r}.")
    try:
        return kind(**table)
    except InputError as error:
        raise InputError(f"{place}: {str(error).removeprefix(f'{kind.__name__}: ')}") from error
