"""The public surface is a promise. After adding to it, run this file to write public_surface.txt again."""

import inspect
from functools import cache
from pathlib import Path

import pandas as pd
import typer
from toys import net, squares

import conceptgauge as cg
from conceptgauge.catalogue import KINDS, METRICS
from conceptgauge.cli import app
from conceptgauge.engine.opening import Settings
from conceptgauge.options import Options

PINNED = Path(__file__).with_name("public_surface.txt")
# The documented members of public classes, and of the objects that users are handed, whose classes have no public name.
MEMBERS = {
    "Data": "select item id has labels concepts groups notes class_names landmark_names",
    "ConceptLabels": "names score_names values",
    "Report": "save load export results warnings to_frame provenance",
    "Provenance": "title config seed fingerprints versions warnings",
    "Result": "of beats_baseline",
    "Estimate": "value low high n",
    "Metric": "update compute name dimension annotations needs_outputs",
    "Concepts": "kind",
    "MetricResults": "__init__ results table extra_tables",
    "Comparison": "save export table warnings",
    "Scored": "scores maps outputs labels samples",
    "Context": "random data names bootstrap",
    "Bootstrap": "weights mean share estimate",
}


def handed_objects():
    """One of each, from a real run, so that a member that only instances have is pinned too."""
    objects = {}

    class Spy(cg.Metric):
        name = "spy"
        dimension = 3
        needs_outputs = True

        def update(self, batch):
            objects["Scored"] = batch
            return {"first": cg.Rows(batch.scores[:, 0])}

        def compute(self, state, context):
            estimate = context.bootstrap.mean(state["first"])
            objects.update(Context=context, Bootstrap=context.bootstrap, Estimate=estimate)
            result = cg.Result.of("first", estimate, baseline=0, better="neither", meaning="The first score.")
            return cg.Outcome(results=[result], table=pd.DataFrame())

    data, concepts = squares(4), {"a": cg.Units("early"), "b": cg.Units("late")}
    report = cg.evaluate(net(), data, concepts=concepts, metrics=[Spy()])
    return objects | {
        "Data": data,
        "ConceptLabels": data.concepts,
        "Report": report,
        "Provenance": report.provenance,
        "Result": report.results[0],
        "Metric": Spy(),
        "Concepts": concepts["a"],
        "MetricResults": report["spy"],
        "Comparison": cg.compare({"run": report}),
    }


def member_line(owner, instance, name):
    member = getattr(instance, name)
    if not inspect.ismethod(member):
        return f"{owner}.{name}"
    return f"{owner}.{name}{signature(getattr(type(instance), name))}"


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


@cache
def surface():
    lines = []
    for prefix, package in [
        ("cg", cg),
        *((f"cg.{name}", getattr(cg, name)) for name in ("data", "demo", "functional", "study")),
    ]:
        for name in package.__all__:
            thing = getattr(package, name)
            lines.append(f"{prefix}.{name}{signature(thing) if callable(thing) and thing is not cg.InputError else ''}")
    for owner, instance in handed_objects().items():
        lines += [member_line(owner, instance, name) for name in MEMBERS[owner].split()]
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
