"""Reports made by hand, with no model."""

import base64
import io
from dataclasses import replace

import numpy as np
import pandas as pd
from PIL import Image

from conceptgauge.report.gallery import Gallery, Picture
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.record import Report
from conceptgauge.results import MetricResults, Outcome, Result
from conceptgauge.stats import Bootstrap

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


def named_everywhere(name):
    """A report with one name in every place that takes one, and one chart of each kind."""
    curve = pd.DataFrame({"concepts": [0, 1, 2], "output": [0.9, 0.5, 0.1], "baseline": [0.9, 0.7, 0.1]})
    sharing = pd.DataFrame({"class": name, "landmark": [name, "tail"], "count": [2, 1], "concepts": [name, "c"]})
    own = outcome(
        result(name, meaning=name),
        table=concept_table((name, "beak")).assign(**{name: name}),
        warnings=[name],
        conventions={name: name},
    )
    return report(
        metric({name: own}, id=name),
        metric({name: outcome(table=curve)}, "deletion"),
        metric({name: outcome(table=pd.DataFrame({"n": [1]}), extra_tables={"landmarks": sharing})}, "redundancy", 3),
        title=name,
        config={name: name},
        warnings=(name,),
        galleries=[gallery("", name, name), Gallery(id=name, set=name, rows={name: [Picture(caption="", text=name)]})],
    )
