"""`conceptgauge study ...`: the human study."""

import sys
from math import isnan
from pathlib import Path
from typing import Annotated, TypeAlias

import typer

from conceptgauge.cli.output import Out, Seed, save_and_show
from conceptgauge.errors import count_of

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Test whether explanations help people predict the model."
)

Study: TypeAlias = Annotated[Path, typer.Argument(metavar="STUDY", help="A folder made by `study create`.")]


@app.command()
def create(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A TOML file with a [study] table.")], out: Out
) -> None:
    """Choose the items, draw the explanations and freeze the design."""
    from conceptgauge.study.configuration import create_from_config
    from conceptgauge.study.manifest import open_study

    create_from_config(config, out)
    study = open_study(out)
    for warning in study.manifest.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    print(f"Classes: {', '.join(study.manifest.classes)}\nConditions: {', '.join(study.manifest.conditions)}")
    print(f"SHA-256: {study.sha256}\n\nStudy: {out}")


@app.command()
def serve(
    study: Study,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="The port; 0 takes a free one.")] = 8000,
) -> None:
    """Run the study's web server, and print its link."""
    from conceptgauge.study import serving

    serving.serve(study, host=host, port=port)


@app.command()
def status(study: Study) -> None:
    """Count each condition's participants so far. It shows no accuracy, and is safe while the server runs."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from conceptgauge.study import monitoring

    counts = monitoring.status(study)
    numbers = [Column(name.replace("_", " "), justify="right") for name in counts.columns[1:]]
    table = Table(Column("condition", overflow="fold"), *numbers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for condition, *people, minutes in counts.itertuples(index=False):
        table.add_row(Text(condition), *map(str, people), "nobody finished" if isnan(minutes) else f"{minutes:.1f}")
    Console(width=140, color_system=None).print(table)


@app.command()
def export(
    study: Study,
    out: Out,
    prolific: Annotated[bool, typer.Option("--prolific", help="Also list Prolific's ids, for payment.")] = False,
) -> None:
    """Write the answers so far as pseudonymous tables."""
    from conceptgauge.study import exporting

    exporting.export(study, out=out, prolific=prolific)
    print(f"Responses: {out / 'responses.csv'}")


@app.command()
def delete(
    study: Study,
    participant: Annotated[str, typer.Argument(metavar="PARTICIPANT", help="A pseudonym or a Prolific id.")],
) -> None:
    """Erase one participant's data for good."""
    from conceptgauge.study import exporting

    exporting.delete(study, participant)
    print(f"Erased {participant}. Exports and backups made earlier still hold their answers.")


@app.command()
def score(
    responses: Annotated[
        Path,
        typer.Argument(
            metavar="RESPONSES", help="A table of participant, condition, k, item, model_prediction and answer."
        ),
    ],
    out: Out,
    baseline: Annotated[str, typer.Option(metavar="NAME", help="The condition with no explanation.")] = "baseline",
    seed: Seed = 0,
) -> None:
    """Compute utility from people's answers, with intervals and tests."""
    from conceptgauge.study import scoring

    save_and_show(scoring.score(responses, baseline=baseline, seed=seed), out)


@app.command()
def simulate(
    study: Study,
    out: Out,
    participants: Annotated[int, typer.Option(help="Simulated participants in each condition.")] = 30,
    seed: Seed = 0,
) -> None:
    """Run a simulated pilot: a simple learner stands in for people."""
    from conceptgauge.study import simulation

    save_and_show(simulation.simulate(study, participants=participants, seed=seed), out)


@app.command()
def power(
    gain: Annotated[float, typer.Option(help="The gain in accuracy worth finding, in points.")] = 10,
    sd: Annotated[float, typer.Option(help="The standard deviation between people, in points.")] = 14.5,
    power: Annotated[float, typer.Option(help="The wanted chance of finding that gain.")] = 0.8,
    alpha: Annotated[float, typer.Option(help="The two-sided significance level.")] = 0.05,
    comparisons: Annotated[
        int | None, typer.Option(help="The conditions besides the baseline, with the control. Default: 1 to 4.")
    ] = None,
) -> None:
    """Say how many people each condition needs, for Tukey's test to find a gain over the baseline."""
    from conceptgauge.metrics.usefulness.utility import participants_needed

    for count in range(1, 5) if comparisons is None else [comparisons]:
        people = participants_needed(gain=gain, sd=sd, power=power, alpha=alpha, comparisons=count)
        others = f"the control and {count_of(count - 1, 'explanation')}" if count > 1 else "one condition, no control"
        print(f"{people} people in each condition, if the baseline is compared with {others}.")
    print(
        f"That many, after exclusions, find a gain of {gain:g} points with {100 * power:g}% power "
        f"(SD {sd:g} points; Tukey's test at {alpha:g})."
    )
