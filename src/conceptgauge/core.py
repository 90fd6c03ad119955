"""What an author of a metric or of a concept kind needs.

Start at `Metric` and `Concepts`. The manual's page on extending conceptgauge shows how the parts fit.
"""

from conceptgauge.data.dataset import Data
from conceptgauge.engine.context import Context
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.resamples import Resamples
from conceptgauge.engine.scheduler import together
from conceptgauge.engine.state import Best, Contribution, Rows, State, Sum
from conceptgauge.errors import InputError
from conceptgauge.models.layout import Features, Layer
from conceptgauge.models.trace import Gradient, Needs
from conceptgauge.protocol.chance.samples import shuffles
from conceptgauge.protocol.coders import Coder, LinearCoder, LinearDecoder
from conceptgauge.protocol.concept_set import ConceptSet
from conceptgauge.protocol.concepts import Concepts, Outline
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.protocol.metric import Metric
from conceptgauge.scores.bootstrap import Bootstrap, Estimate, Sampling
from conceptgauge.scores.chance import Chance
from conceptgauge.scores.charts import Curves, Dots, Grid
from conceptgauge.scores.intervals import Widening, interval
from conceptgauge.scores.outcome import Exhibit, Formula, Outcome
from conceptgauge.scores.result import Result
from conceptgauge.scores.score import Score, table_of
from conceptgauge.utilities.arrays import as_floats
from conceptgauge.utilities.tensors import exact, ratio

__all__ = [
    "Batch",
    "Best",
    "Bootstrap",
    "Chance",
    "Coder",
    "ConceptSet",
    "Concepts",
    "Context",
    "Contribution",
    "Curves",
    "Data",
    "Dots",
    "Encoder",
    "Estimate",
    "Exhibit",
    "Features",
    "Formula",
    "Gradient",
    "Grid",
    "InputError",
    "Layer",
    "LinearCoder",
    "LinearDecoder",
    "Metric",
    "Needs",
    "Outcome",
    "Outline",
    "Pass",
    "Resamples",
    "Result",
    "Rows",
    "Sampling",
    "Score",
    "State",
    "Steps",
    "Sum",
    "Widening",
    "as_floats",
    "exact",
    "interval",
    "ratio",
    "shuffles",
    "table_of",
    "together",
]
