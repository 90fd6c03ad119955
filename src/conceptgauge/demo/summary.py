"""The findings in a terminal, and as the opening of the sound model's page."""

import base64
import io
from collections.abc import Mapping, Sequence

from PIL import Image
from rich import box
from rich.console import Console
from rich.table import Table

from conceptgauge.data.dataset import Data
from conceptgauge.demo import repair
from conceptgauge.demo.dataset import CONCEPTS, creatures
from conceptgauge.demo.findings import findings
from conceptgauge.demo.models import FAULTY, SOUND
from conceptgauge.report.overview import Column, Overview, OverviewRow, Reading
from conceptgauge.report.record import Report
from conceptgauge.report.summary import number, summary_text

_LEAD = (
    "Horns, stripes and tail decide a creature's species; its coat and the background do not. Four small models were "
    "trained on such drawings, three of them with a planted fault, and all were measured on the same pictures."
)
_NOTE = (
    "A framed cell is the metric meant to catch that fault. A cell is marked where it is worse than the sound model's "
    "and the 95% interval of that difference excludes 0. That interval covers the choice of pictures and training "
    "noise: the sound model was trained {trainings} times, and its column is their mean. The rest of this page is the "
    "sound model's report."
)


def summary(reports: Mapping[str, Sequence[Report]]) -> str:
    """The findings as text for a terminal."""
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


def _cell(reading: Reading) -> str:
    interval = " to ".join(map(number, reading.result.interval or ())) or "no interval"
    verdict = reading.verdict.upper() if reading.is_framed else reading.verdict
    return f"{number(reading.result.value)} {verdict}\n({interval})"


def overview(reports: Mapping[str, Sequence[Report]], audit: Report) -> Overview:
    """The findings, as the table with which the sound model's page opens."""
    columns = []
    for recipe in (SOUND, *FAULTY):
        accuracy = reports[recipe.name][0]["intervention"].table["accuracy"].iloc[0]
        link = "#scorecard" if recipe is SOUND else f"{recipe.name}/report.html"
        columns.append(
            Column(title=recipe.name.capitalize(), note=f"{recipe.story} Accuracy: {accuracy:.0%}.", link=link)
        )
    scores = []
    for check, row in findings(reports).items():
        note = "a fault raises it" if check.fault_raises_it else "a fault lowers it"
        scores.append(OverviewRow(title=check.title, note=note, readings=list(row.values())))
    data = creatures(1, counterfactuals=True)
    captions = ["a creature", *(f"{name} flipped" for name in CONCEPTS)]
    return Overview(
        title="Which metric catches which fault",
        lead=f"{_LEAD} {repair.story(audit)}",
        columns=columns,
        scores=scores,
        note=_NOTE.format(trainings=len(reports[SOUND.name])),
        pictures={caption: _png(data, sample) for sample, caption in enumerate(captions)},
        links={
            "All scores side by side": "comparison/report.html",
            "The shortcut, traced and erased": f"{repair.FOLDER}/report.html",
        },
    )


def _png(data: Data, sample: int) -> str:
    picture, buffer = data.item(sample), io.BytesIO()
    assert isinstance(picture, Image.Image)
    picture.save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()
