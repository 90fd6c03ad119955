"""The findings in a terminal, and as the opening of the sound model's page."""

import base64
import io
from collections.abc import Mapping, Sequence
from importlib.resources import files

from PIL import Image
from rich import box
from rich.console import Console
from rich.table import Table

from conceptgauge.data.dataset import Data
from conceptgauge.demo.dataset import CONCEPTS, creatures
from conceptgauge.demo.findings import Finding, findings
from conceptgauge.demo.models import FAULTY, SOUND
from conceptgauge.report.page import page_templates
from conceptgauge.report.plots import Dot, Scale
from conceptgauge.report.record import Report
from conceptgauge.report.summary import number, summary_text
from conceptgauge.results import Result


def summary(reports: Mapping[str, Sequence[Report]]) -> str:
    sound = reports[SOUND.name][0]
    headlines = sorted((sound[id].results[0] for id in sound), key=lambda result: result.dimension)
    table = Table("metric", *reports, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for check, row in findings(reports).items():
        table.add_row(check.title, *map(_cell, row.values()))
    buffer = io.StringIO()
    Console(file=buffer, width=140, force_jupyter=False, color_system=None).print(table)
    lines = [
        "The sound model, in all seven dimensions. The seventh has simulated participants, not people.\n",
        summary_text(headlines),
        "\nWhich metric catches which fault, with 95% intervals. A mark means worse than the sound model,",
        f"by more than its {len(reports[SOUND.name])} trainings differ. Its column is their mean.\n",
        *(line.rstrip() for line in buffer.getvalue().splitlines()),
        "",
        *(f"{recipe.name}: {recipe.story}" for recipe in FAULTY),
    ]
    return "\n".join(lines)


def _cell(finding: Finding) -> str:
    interval = " to ".join(map(number, finding.result.interval or ())) or "no interval"
    verdict = finding.verdict.upper() if finding.verdict in ("caught", "missed") else finding.verdict
    return f"{number(finding.result.value)} {verdict}\n({interval})"


def with_findings(page: str, reports: Mapping[str, Sequence[Report]]) -> str:
    """A run's page, with the findings ahead of its first section."""
    start = page.index("<section")
    return page[:start] + _section(reports) + page[start:]


def _section(reports: Mapping[str, Sequence[Report]]) -> str:
    template = page_templates().from_string((files(__package__) / "faults.html").read_text(encoding="utf-8"))
    data = creatures(1, counterfactuals=True)
    captions = ["a creature", *(f"{name} flipped" for name in CONCEPTS)]
    return template.render(
        recipes=(SOUND, *FAULTY),
        accuracies={name: runs[0]["intervention"].table["accuracy"].iloc[0] for name, runs in reports.items()},
        rows=[(check, row, _scale(row)) for check, row in findings(reports).items()],
        trainings=len(reports[SOUND.name]),
        dot=_dot,
        pictures={caption: _png(data, sample) for sample, caption in enumerate(captions)},
    )


def _dot(result: Result) -> Dot:
    return Dot.of(result, "")


def _scale(row: Mapping[str, Finding]) -> Scale:
    return Scale.around([0, *(value for finding in row.values() for value in _dot(finding.result).numbers)])


def _png(data: Data, sample: int) -> str:
    picture, buffer = data.item(sample), io.BytesIO()
    assert isinstance(picture, Image.Image)
    picture.save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()
