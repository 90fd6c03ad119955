"""Writes reference.md from the options' own declarations and the commands' own help."""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from pydantic import TypeAdapter

import conceptgauge as cg
from conceptgauge.cli import app
from conceptgauge.engine.run_setup import Settings
from conceptgauge.job.controls import Controls
from conceptgauge.planning.catalogue import KINDS, METRICS
from conceptgauge.study.from_pictures import ReadyMade
from conceptgauge.study.from_texts import MarkedWords
from conceptgauge.study.texts import QUIZ, Texts
from conceptgauge.testing.changes import CHANGES
from conceptgauge.utilities.options import Options

COLUMNS = json.loads((Path(__file__).parents[1] / "tests/metrics/pins/columns.json").read_text())
INTRODUCTION = """\
# Config and command reference

<!-- Written by make_reference.py. Edit the docstrings, then run it. -->

A config is TOML; `conceptgauge init` writes one to start from. Paths are relative to the file, and an unknown key is an
error. Each key is also the Python argument of the same name. A function is given as `"file.py:name"`, which runs
that file.

| Table | Holds |
|---|---|
| top level | [Settings](#settings) and [controls](#controls); and `fit_data`, \
as the share of `[data]` to set apart for fitting |
| `[model]` | [The model](#model) |
| `[data]` | `format`, which is [a reader](data.md) or a function that returns a `Data`, and its options. \
`activations` for [a run without a model](models.md#saved-activations) |
| `[fit_data]` | `[data]` with some keys replaced. With another `format`, only `size` and `resize` carry over. |
| `[concepts.NAME]` | `kind`, and [that kind's options](#concept-kinds) |
| `[[metrics]]` | `name`, and [that metric's options](#metrics). Without any, [they are chosen](tutorial.md). |
| `[study]` | [A study's design](#study), for [`study create`](study.md) |
"""


def default_text(field: Any) -> str:
    default = field.get_default(call_default_factory=True)
    if field.is_required():
        return "required"
    if default in (None, (), {}, QUIZ, Texts()):
        return ""
    return f"`{json.dumps(default.kind if isinstance(default, Options) else default, ensure_ascii=False)}`"


def limit_text(field: Any) -> str:
    """The upper limit of a count."""
    if isinstance(field.default, Options):
        return ""
    schema = TypeAdapter(field.rebuild_annotation(), config={"arbitrary_types_allowed": True}).core_schema
    schema = schema.get("schema", schema)
    if schema["type"] != "int" or "le" not in schema:
        return ""
    return f" At most {schema['le']:,}."


def options_table(options: type[Options], base: type[Options] = Options) -> str:
    shared = {name: field.description for name, field in base.model_fields.items()}
    rows = [
        f"| `{name}` | {default_text(field)} | {' '.join((field.description or '').split())}{limit_text(field)} |"
        for name, field in options.model_fields.items()
        if name not in shared or shared[name] != field.description
    ]
    return (
        "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows]) if rows else "It has no options of its own."
    )


def section(title: str, options: type[Options], base: type[Options] = Options) -> str:
    summary = " ".join(inspect.cleandoc(options.__doc__ or "").split("\n\n")[0].split())
    return f"### {title}\n\n`cg.{options.__name__}`. {summary}\n\n{options_table(options, base)}\n"


def metric_section(name: str, metric: type[cg.Metric]) -> str:
    """With the changes that it depends on under its default options. A property's docstring tells of the others."""
    text = section(f"`{name}`", metric, cg.Metric)
    text += "\n| Table | Usual columns |\n|---|---|\n"
    for title, columns in COLUMNS.get(name, {}).items():
        text += f"| {f'`{title}`' if title else 'Main'} | {', '.join(f'`{column}`' for column in columns)} |\n"
    reasons = metric.model_construct().depends_on or {}
    if reasons:
        text += "\nBy its definition, it [depends on](extending.md#changes-that-must-change-nothing):\n\n"
    for change, reason in reasons.items():
        text += f"- {CHANGES[change].words.capitalize()}. {reason}\n"
    if isinstance(metric.depends_on, property) and metric.depends_on.__doc__:
        text += f"\n{' '.join(metric.depends_on.__doc__.split())}\n"
    return text


def commands(group: Any, prefix: str = "conceptgauge") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def command_section(name: str, command: Any) -> str:
    rows = []
    for parameter in command.params:
        is_option = parameter.opts[0].startswith("-")
        label = (
            f"{parameter.opts[0]} {parameter.metavar or ''}"
            if is_option
            else parameter.metavar or parameter.name.upper()
        )
        default = (
            "required" if parameter.required else "" if parameter.default in (None, False) else f"`{parameter.default}`"
        )
        rows.append(f"| `{label.strip().replace('|', ',')}` | {default} | {parameter.help or ''} |")
    summary = " ".join(command.help.split("\n\n")[0].split())
    return "\n".join([f"### `{name}`\n\n{summary}\n", "| Argument | Default | Meaning |", "|---|---|---|", *rows, ""])


def reference() -> str:
    return "\n".join(
        [
            INTRODUCTION,
            f"## Settings\n\n{options_table(Settings)}\n",
            f"## Controls\n\n{options_table(Controls)}\n",
            f"## Model\n\n{options_table(cg.Model)}\n",
            f"## Concept kinds\n\nEvery kind takes:\n\n{options_table(cg.Concepts)}\n",
            *(section(f"`{name}`", kind, cg.Concepts) for name, kind in KINDS.items()),
            f"## Metrics\n\nEvery metric takes:\n\n{options_table(cg.Metric)}\n",
            *(metric_section(name, metric) for name, metric in METRICS.items()),
            section("A robustness metric's `perturbation`", cg.Perturbation),
            section("A CaCE metric's `generator`", cg.ConditionalVAE),
            f"## Study\n\n{options_table(cg.study.Design)}\n",
            f"### `[study.texts]`\n\n{options_table(Texts)}\n",
            f"### `[pictures.conditions.NAME]`\n\n{options_table(ReadyMade)}\n",
            f"### `[passages.conditions.NAME]`\n\n{options_table(MarkedWords)}\n",
            "## Commands\n\nProgress and warnings go to stderr, and the summary to stdout. "
            "A mistake exits with status 2.\n",
            *(command_section(*entry) for entry in commands(typer.main.get_command(app))),
        ]
    )


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
