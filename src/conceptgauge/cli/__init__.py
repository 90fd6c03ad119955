"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from conceptgauge.cli import check, demo, report, run_commands, setup_commands, study
from conceptgauge.errors import InputError
from conceptgauge.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"conceptgauge {__version__}")
        raise typer.Exit


@app.callback()
def _conceptgauge(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Measure how good a concept-based explanation of a neural network is."""


for command in (
    run_commands.evaluate,
    demo.demo,
    run_commands.run,
    run_commands.accuracy,
    report.report,
    check.check,
    setup_commands.init,
    setup_commands.layers,
    setup_commands.cache,
):
    app.command()(command)
app.add_typer(study.app, name="study")


def main() -> None:
    """Run a command. A user's mistake ends with a message and status 2."""
    try:
        app(prog_name="conceptgauge")
    except (InputError, OSError) as error:  # the latter for a missing folder, a full disk, a file without permission
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
