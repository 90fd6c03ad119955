"""The commands that measure: evaluate, run and accuracy."""

import sys
import traceback
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from conceptgauge.cli.output import NoSamples, Out, Seed, Subgroups, is_leading, save_and_show
from conceptgauge.errors import InputError, printable
from conceptgauge.files.writing import write_atomically

if TYPE_CHECKING:
    from conceptgauge.job.job import Job
    from conceptgauge.report.record import Report

_REPEAT = "# This repeats the run beside it. Edit it, then: conceptgauge run config.toml --out NEW_FOLDER\n\n"


def _finished(job: "Job", out: Path, no_samples: bool) -> "Report":
    """If a metric fails, the others' results are saved, its error is shown, and the status is 1."""
    from conceptgauge.report.record import Report

    try:
        report = job.run()
    except Exception as error:
        partial = getattr(error, "report", None)
        if not isinstance(partial, Report):
            raise
        try:
            if is_leading():
                save_and_show(partial.without_samples() if no_samples else partial, out)
        finally:
            if isinstance(error, InputError):
                print(printable("\n".join([f"error: {error}", *error.__notes__])), file=sys.stderr)
            else:
                traceback.print_exception(error)
        raise typer.Exit(int(is_leading())) from None  # if another process failed, torchrun would stop the saving
    return report.without_samples() if no_samples else report


def evaluate(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="timm:NAME, hf:NAME, or file.py:function.")],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A folder of images, a table, or a file of texts.")],
    out: Out,
    layer: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Where to look for concepts. Repeatable. Default: a late layer."),
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="nmf, pca, kmeans, completeness or random. Repeatable. Default: nmf."),
    ] = None,
    count: Annotated[
        list[int] | None, typer.Option(metavar="NUMBER", help="How many concepts. Repeatable. Default: 10.")
    ] = None,
    fit_seed: Annotated[
        list[int] | None, typer.Option(metavar="NUMBER", help="Above 0, a fit on resampled data. Repeatable.")
    ] = None,
    sae: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="A sparse autoencoder or transcoder: its folder, hf:OWNER/NAME/FOLDER or saelens:RELEASE/ID, at a "
            "lone --layer or else its own. Repeatable. Concepts are then discovered only if other options ask "
            "for them.",
        ),
    ] = None,
    words: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Concepts as words, one on each line. Others are then discovered only if options ask for them.",
        ),
    ] = None,
    image_text_model: Annotated[
        str | None, typer.Option(metavar="hf:NAME", help="What gives the --words their meaning. Default: SigLIP.")
    ] = None,
    zero_shot: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="If MODEL is an image-text model: its class texts, as 'a photo of a {}'."),
    ] = None,
    no_rivals: Annotated[bool, typer.Option("--no-rivals", help="Score no cheap explanations beside them.")] = False,
    untrained: Annotated[bool, typer.Option("--untrained", help="Repeat the run with random weights.")] = False,
    weights: Annotated[Path | None, typer.Option(metavar="FILE", help="A checkpoint to load into the model.")] = None,
    normalize: Annotated[
        str | None, typer.Option(metavar="imagenet|none", help="For images. Default: as the model says.")
    ] = None,
    size: Annotated[int | None, typer.Option(metavar="PIXELS", help="For images. Default: as the model says.")] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar="COLUMN", help="A table's column of inputs. Repeatable.")
    ] = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="A table's column of labels.")] = None,
    tokens: Annotated[
        int | None, typer.Option(metavar="NUMBER", help="For a language model: how many tokens to evaluate.")
    ] = None,
    role: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Whose messages count. Repeatable. Default: all but system's."),
    ] = None,
    max_norm_ratio: Annotated[
        float | None,
        typer.Option(metavar="NUMBER", help="Leave norms above so many medians out of reconstruction and loss."),
    ] = None,
    subgroups: Subgroups = None,
    seed: Seed = 0,
    paper: Annotated[bool, typer.Option("--paper", help="Also write figures and LaTeX tables to DIR/paper.")] = False,
    no_samples: NoSamples = False,
) -> None:
    """Discover concepts in a model, and run every metric that it and the data allow.

    The results come with a config.toml, which repeats the run and is the place to change it.
    """
    import tomli_w

    from conceptgauge.cli.argument_tables import concept_tables, data_table, model_table, word_options
    from conceptgauge.config import load_job

    tables: dict[str, Any] = {"seed": seed, "rivals": not no_rivals, "untrained": untrained}
    tables["model"] = model_table(model, weights)
    tables["data"] = data_table(data, inputs or (), label, subgroups or (), wants_texts=bool(sae or tokens))
    if tokens is not None:
        if tables["data"]["format"] != "text":
            raise InputError(f"--tokens is for plain text and JSON Lines without labels, and {data} is neither.")
        tables["data"]["tokens"] = tokens
    if role:
        tables["model"]["roles"] = role
    if normalize:
        tables["model"]["normalize"] = normalize
    if zero_shot is not None:
        tables["model"]["zero_shot"] = zero_shot
    if size:
        tables["data"]["size"] = size
    tables["concepts"], discovery = concept_tables(sae or (), layer=layer, method=method, count=count, seed=fit_seed)
    if words is not None:
        discovery["words"] = word_options(words, image_text_model)
        if layer:  # a dictionary may have taken it
            discovery.setdefault("layer", layer[0])
    elif image_text_model is not None:
        raise InputError("--image-text-model is for --words, and there are none.")
    options = {} if max_norm_ratio is None else {"max_norm_ratio": max_norm_ratio}
    with load_job(None, tables) as job:
        report = _finished(replace(job, discovery=discovery, metric_options=options), out, no_samples)
    if is_leading():
        assert report.provenance.choices is not None
        save_and_show(report, out)
        chosen = report.provenance.choices.config
        tables |= {**chosen, "concepts": tables["concepts"] | chosen.get("concepts", {})}
        # Written one by one, the metrics are tables to which a user can add their own.
        metrics = [f"\n[[metrics]]\n{tomli_w.dumps(table)}" for table in tables.pop("metrics")]
        config = "".join([_REPEAT, tomli_w.dumps(tables), *metrics])
        write_atomically(out / "config.toml", printable(config).encode())
        print(printable(f"Config: {out / 'config.toml'}"))
        if paper:
            report.export(out / "paper")
            print(printable(f"For a paper: {out / 'paper'}"))


def run(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A TOML file.")],
    out: Out,
    weights: Annotated[Path | None, typer.Option(metavar="FILE", help="A checkpoint in place of the config's.")] = None,
    subgroups: Subgroups = None,
    no_samples: NoSamples = False,
) -> None:
    """Evaluate a model as a config describes.

    For several processes: torchrun --nproc-per-node N -m conceptgauge run CONFIG --out DIR
    """
    from conceptgauge.config import load_job
    from conceptgauge.models.model import SAVED

    changes: dict[str, Any] = {"data": {"subgroups": subgroups}} if subgroups else {}
    if weights is not None:  # a config's own paths start from its folder
        changes["model"] = {"weights": str(weights.expanduser().absolute())}
    with load_job(config, changes=changes) as job:
        if weights is not None and job.model.source == SAVED:
            raise InputError(f"--weights needs a model to load them into, and {config} has only saved activations.")
        report = _finished(job, out, no_samples)
    if is_leading():
        save_and_show(report, out)


def accuracy(
    predicted: Annotated[Path, typer.Option(metavar="FILE", help="A table of predicted concepts.")],
    truth: Annotated[Path, typer.Option(metavar="FILE", help="A table of true concepts.")],
    out: Out,
    id: Annotated[str, typer.Option(metavar="COLUMN", help="The column that names each sample.")] = "id",
    group: Annotated[str | None, typer.Option(metavar="COLUMN", help="Resample its samples together.")] = None,
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The true and predicted class, for task accuracy and leakage.")
    ] = None,
    subgroups: Subgroups = None,
    categorical: Annotated[
        list[str] | None, typer.Option(metavar="CONCEPT", help="Its numbers are categories.")
    ] = None,
    continuous: Annotated[list[str] | None, typer.Option(metavar="CONCEPT", help="Its numbers are amounts.")] = None,
    missing: Annotated[
        list[str] | None, typer.Option(metavar="VALUE", help="A further label that means unknown, such as -1.")
    ] = None,
    scale: Annotated[str, typer.Option(metavar="auto|probability|logit", help="Of binary concepts' scores.")] = "auto",
    seed: Annotated[int, typer.Option(help="For the intervals.")] = 0,
) -> None:
    """Score saved concept predictions against true labels."""
    from conceptgauge.tables import evaluate_tables

    types = dict.fromkeys(categorical or (), "categorical") | dict.fromkeys(continuous or (), "continuous")
    options: dict[str, Any] = {"id": id, "group": group, "types": types, "scale": scale, "seed": seed}
    options |= {"label": label, "subgroups": subgroups or ()}
    save_and_show(evaluate_tables(predicted, truth, missing=missing or (), **options), out)
