"""The public surface is a promise. After adding to it, run this file to write public_surface.txt again."""

import inspect
from pathlib import Path

import typer

import conceptgauge as cg
from conceptgauge.catalogue import KINDS, METRICS
from conceptgauge.cli import app
from conceptgauge.engine.opening import Settings
from conceptgauge.metrics.base import Context, Scored
from conceptgauge.options import Options
from conceptgauge.report.comparison import Comparison
from conceptgauge.results import MetricResults
from conceptgauge.stats import Bootstrap

PINNED = Path(__file__).with_name("public_surface.txt")
# The documented members of public classes, and of those that users are handed.
MEMBERS = {
    cg.Data: ["select", "item", "id", "has", "labels", "concepts", "groups"],
    cg.Report: ["save", "load", "export", "results", "warnings", "to_frame"],
    cg.Result: ["of", "beats_baseline"],
    cg.Metric: ["update", "compute"],
    MetricResults: ["__init__"],
    Comparison: ["save", "export"],
    Scored: ["scores", "maps", "outputs", "labels"],
    Context: ["random"],
    Bootstrap: ["weights", "mean", "share", "estimate"],
}


def signature(thing):
    def default(parameter):
        value = parameter.default
        return getattr(value, "kind", type(value).__name__) if isinstance(value, Options) else value

    parameters = inspect.signature(thing).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty, default=default(p)) for p in parameters]))


def commands(group, prefix):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name} " + " ".join("/".join(parameter.opts) for parameter in command.params)


def surface():
    lines = []
    for prefix, package in [
        ("cg", cg),
        *((f"cg.{name}", getattr(cg, name)) for name in ("data", "demo", "functional", "study")),
    ]:
        for name in package.__all__:
            thing = getattr(package, name)
            lines.append(f"{prefix}.{name}{signature(thing) if callable(thing) and thing is not cg.InputError else ''}")
    for owner, names in MEMBERS.items():
        members = {name: getattr(owner, name) for name in names}
        lines += [f"{owner.__name__}.{name}{signature(m) if callable(m) else ''}" for name, m in members.items()]
    lines += [f"config: settings {signature(Settings)}"]
    lines += [f"config: kind = {name} is cg.{kind.__name__}" for name, kind in KINDS.items()]
    lines += [f"config: name = {name} is cg.{metric.__name__}" for name, metric in METRICS.items()]
    return sorted([*lines, *commands(typer.main.get_command(app), "conceptgauge")])


def test_the_public_surface_is_as_pinned():
    assert surface() == PINNED.read_text().splitlines()


def test_no_public_signature_takes_arbitrary_keywords():
    assert not [line for line in surface() if "**" in line]


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")
