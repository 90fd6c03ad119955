"""The public surface is a promise. After adding to it, run this file to write public_surface.txt again.

Nothing writes released_surface.txt. A release adds its new lines there, and a line leaves only with a changelog entry.
"""

import ast
import inspect
import re
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
import typer
from test_docstrings import HANDED_TO_USERS
from toys import net, squares

import conceptgauge as cg
from conceptgauge.cli import app
from conceptgauge.engine.run_setup import Settings
from conceptgauge.planning.catalogue import KINDS, METRICS
from conceptgauge.utilities.options import Options

PINNED = Path(__file__).with_name("public_surface.txt")
RELEASED = Path(__file__).with_name("released_surface.txt")
# The documented members of public classes, and of the objects that users are handed, whose classes have no public name.
MEMBERS = {
    "Data": "select item id has labels concepts groups notes class_names landmark_names with_activations in_classes",
    "ConceptLabels": "names score_names values",
    "Report": "save load export results warnings to_frame provenance",
    "Provenance": "title config seed fingerprints versions warnings",
    "Result": "of beats_baseline verdict",
    "Estimate": "value low high n",
    "Metric": "update compute name dimension annotations needs_outputs needs_model needs_concepts "
    "supported_tasks ranks_concepts uses_fit_data result_id check_run check_set measure_run measure_set "
    "check_needs outcome_of",
    "Concepts": "kind find_layer prepare_concepts fit_concepts",
    "MetricResults": "__init__ results table extra_tables",
    "Comparison": "save export table warnings",
    "Scored": "scores maps mask outputs labels samples",
    "Context": "random data task names bootstrap",
    "Bootstrap": "weights means mean share estimate units units_in groups folds",
    "core.Score": "value limits result mean paired thinned columns",
    "core.Resamples": "weights sums means among",
    "core.Chance": "around from_draws from_resamples band tested_by",
    "core.Context": "device resamples data fit_data task labels bootstrap random require work model has_model "
    "metrics layer trial digests overlap_warnings with_model",
    "core.Task": "name names count has_one_class has_probabilities can_predict index require "
    "require_explained scaled followed explained predict performance agreement loss",
    "core.Randomness": "seed each torch seed_for globals resampled",
    "core.Requirements": "model fit_data annotation labels",
    "core.Work": "once remembered finish progress split borrow",
    "core.LiveModel": "module image_size max_length sample prepare trace trace_prepared head cell_geometry "
    "token_grid altered",
    "core.Head": "needs_inputs bind affine",
    "core.Layer": "channels positions grid is_padded dtype device",
    "core.Encoder": "wrapping names needs codes responses scores maps",
    "core.Coder": "encode response decoder directions to",
    "core.ConceptSet": "name concepts layer count given_names known has_decoder has_examples has_fixed_order "
    "fitted within require_maps",
    "core.Batch": "data samples inputs loaded_inputs extra labels outputs mask features gradient remembered "
    "input_of edited check_finite",
    "core.Features": "with_values mapped valid total mean pooled maps",
    "core.Performance": "known widening step credit value draws estimate",
    "testing.Case": "evaluate opened",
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


def is_called_by_users(thing):
    is_code = inspect.isfunction(thing) or inspect.isclass(thing)
    return is_code and thing not in (cg.InputError, Options) and thing.__name__ not in HANDED_TO_USERS


def core_objects(context, encoder):
    batch = context.trial(encoder.needs | cg.core.Needs(outputs=True))
    return {
        "core.Chance": cg.core.Chance(level=0),
        "core.Score": cg.core.Score("a", 0, cg.core.Sampling.exact(1), better="higher", meaning=""),
        "core.Resamples": context.resamples,
        "core.Context": context,
        "core.Task": context.task,
        "core.Randomness": context.random,
        "core.Requirements": context.require,
        "core.Work": context.work,
        "core.LiveModel": context.model,
        "core.Head": context.model.head(encoder.layer),
        "core.Layer": encoder.layer,
        "core.Encoder": encoder,
        "core.Coder": encoder.coder,
        "core.ConceptSet": cg.core.ConceptSet("units", cg.Units("early"), context),
        "core.Batch": batch,
        "core.Features": batch.features(encoder.layer),
        "core.Performance": context.task.performance(context.labels),
        "testing.Case": cg.testing.toy_case(),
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
        *((f"cg.{name}", getattr(cg, name)) for name in ("core", "data", "demo", "functional", "study", "testing")),
    ]:
        for name in package.__all__:
            thing = getattr(package, name)
            lines.append(f"{prefix}.{name}{signature(thing) if is_called_by_users(thing) else ''}")
    with cg.testing.toy_case().opened() as (context, encoder):
        for owner, instance in core_objects(context, encoder).items():
            lines += [member_line(owner, instance, name) for name in MEMBERS[owner].split()]
    for owner, instance in handed_objects().items():
        lines += [member_line(owner, instance, name) for name in MEMBERS[owner].split()]
    lines += [f"config: settings {signature(Settings)}"]
    lines += [f"config: kind = {name} is cg.{kind.__name__}" for name, kind in KINDS.items()]
    lines += [f"config: name = {name} is cg.{metric.__name__}" for name, metric in METRICS.items()]
    return sorted([*lines, *commands(typer.main.get_command(app), "conceptgauge")])


def test_the_public_surface_is_as_pinned():
    assert surface() == PINNED.read_text().splitlines()


def promises(lines):
    """Each name, each flag, each parameter with its default, and the place of each positional one."""
    found = set()
    for line in lines:
        if command := re.match(r"(conceptgauge (?:study )?\w+)(.*)", line):
            found |= {(command[1], flag) for flag in ["", *re.split("[ /]", command[2])]}
            continue
        name, _, parameters = line.partition("(")
        found.add((name, ""))
        if parameters:
            arguments = ast.parse(f"def f({re.sub('<[^<>]*>', '...', parameters)}: pass").body[0].args
            names = [argument.arg for argument in arguments.args]
            defaults = [None] * (len(names) - len(arguments.defaults)) + arguments.defaults + arguments.kw_defaults
            found |= {(name, f"{own} at {place}") for place, own in enumerate(names)}
            for argument, default in zip(arguments.args + arguments.kwonlyargs, defaults, strict=True):
                found |= {(name, argument.arg), (name, (default and f"{argument.arg}={ast.unparse(default)}") or "")}
    return found


def test_nothing_that_was_released_is_gone():
    assert not promises(RELEASED.read_text().splitlines()) - promises(surface())


@pytest.mark.parametrize("changed", ["", "f(a, *, c=2)", "f(b, a=1, *, c=2)", "f(a, b=0, *, c=2)", "f(a, *, b=1, c=2)"])
def test_a_removal_is_noticed_and_an_addition_is_not(changed):
    released = promises(["f(a, b=1, *, c=2)"])
    assert released - promises([changed])
    assert not released - promises(["f(a, b=1, d=3, *, c=2, e=4)", "g"])


def test_no_public_signature_takes_arbitrary_keywords():
    assert not [line for line in surface() if "**" in line]


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")
