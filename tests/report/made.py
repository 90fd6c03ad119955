"""Reports made by hand, with no model."""

import base64
import html
import io
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from PIL import Image

from conceptgauge.report.gallery import Gallery, Picture
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.record import Report
from conceptgauge.scores.bootstrap import Bootstrap
from conceptgauge.scores.charts import Curves, Dots, Grid
from conceptgauge.scores.metric_results import MetricResults
from conceptgauge.scores.outcome import Outcome
from conceptgauge.scores.result import Result

AWKWARD = "<b>$x_1$</b> & 50% | \\y"
CHINESE = "条纹"


def result(score="overlap", value=0.6, interval=(0.5, 0.7), baseline=0.2, **more):
    fields = {"n": 100, "better": "higher", "meaning": f"What {score} means."} | more
    return Result(score=score, value=value, interval=interval, baseline=baseline, **fields)


def mean_of(values, *, seed=0, score="overlap", **more):
    estimate = Bootstrap(len(values), seed).mean(values)
    return replace(Result.of(score, estimate, baseline=0, better="higher", meaning="A mean."), **more)


def concept_table(names=("wing", "beak"), column="value"):
    values = np.linspace(0.6, 0.3, len(names))
    return pd.DataFrame({"concept": names, column: values, "low": values - 0.1, "high": values + 0.1, "baseline": 0.2})


def outcome(*results, table=None, **more):
    return Outcome(results=results or [result()], table=concept_table() if table is None else table, **more)


def metric(outcomes, name="mine", dimension=4, id=None):
    return MetricResults.gather(outcomes, id=id or name, metric=name, dimension=dimension)


def report(*metrics, title="A model", data="d1", config=None, galleries=(), warnings=(), **more):
    prints = {"model": "m1", "data": data}
    provenance = Provenance(
        title=title, config=config or {}, seed=0, fingerprints=prints, versions={"x": "1"}, warnings=warnings
    )
    return Report({each.results[0].id: each for each in metrics}, provenance, galleries=lambda: galleries, **more)


def gallery(id, set, title, rows=1, pictures=1):
    noise, buffer = np.random.default_rng(0).integers(256, size=(144, 144, 3), dtype=np.uint8), io.BytesIO()
    Image.fromarray(noise).save(buffer, "JPEG", quality=82)
    picture = Picture(caption=title, jpeg=base64.b64encode(buffer.getvalue()).decode())
    return Gallery(id=id, set=set, rows={f"{title} {row}": [picture] * pictures for row in range(rows)})


def described(name):
    """An outcome with a chart of each kind, and one name in every place that takes one."""
    curve = pd.DataFrame({"removed": [0, 1, 2], "output": [0.9, 0.5, 0.1], "baseline": [0.9, 0.7, 0.1]})
    sharing = pd.DataFrame({"class": name, "landmark": [name, "tail"], "count": [2, 1], "concepts": [name, "c"]})
    words = {"caption": name, "baseline_name": name}
    return outcome(
        result(name, meaning=name, concept=name, finding="above"),
        table=concept_table((name, "beak")).assign(second=0.4, passed=[True, False], **{name: name}),
        extra_tables={"curve": curve, "sharing": sharing},
        warnings=[name],
        conventions={name: name},
        title=name,
        charts=[
            Dots(
                label="concept",
                value="value",
                axis=name,
                other="second",
                other_name=name,
                significant="passed",
                **words,
            ),
            Curves(table="curve", x="removed", y="output", x_axis=name, y_axis=name, **words),
            Grid(table="sharing", row="class", column="landmark", count="count", members="concepts", caption=name),
        ],
        legend={"point": name, "note": name},
        rank_by={"curve": "output"},
        fold_exhibits=False,
    )


def named_everywhere(name):
    """A report with one name in every place that takes one, and one chart of each kind."""
    return report(
        metric({name: described(name)}, id=name),
        title=name,
        config={name: name},
        warnings=(name,),
        galleries=[gallery("", name, name), Gallery(id=name, set=name, rows={name: [Picture(caption="", text=name)]})],
    )


def page_of(shown):
    return html.unescape(re.search(r'srcdoc="([^"]*)"', shown._repr_html_())[1])


def words_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def texts_in(svg):
    return [text.text for text in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")]
