"""Everything that a metric or a concept kind is written with. The built-in ones import nothing else.

Start at `Metric` and `Concepts`. The manual's page on extending conceptgauge shows how the parts fit.
"""

from typing import TYPE_CHECKING

from conceptgauge.lazy import lazy_exports, listed_homes

if TYPE_CHECKING:
    from conceptgauge.arrays import (
        Array as Array,
        as_array as as_array,
        as_floats as as_floats,
        defined_mean as defined_mean,
        ratio as ratio,
    )
    from conceptgauge.charts import Curves as Curves, Dots as Dots, Grid as Grid
    from conceptgauge.data.checkpoints import read_checkpoint as read_checkpoint
    from conceptgauge.data.dataset import Data as Data
    from conceptgauge.data.examples import read_examples as read_examples
    from conceptgauge.data.inputs import Inputs as Inputs, Pixels as Pixels
    from conceptgauge.data.masks import SampleMasks as SampleMasks
    from conceptgauge.engine.context import Context as Context
    from conceptgauge.engine.live import LiveModel as LiveModel
    from conceptgauge.engine.passes import Batch as Batch, Pass as Pass, Steps as Steps
    from conceptgauge.engine.randomness import Randomness as Randomness
    from conceptgauge.engine.requirements import Requirements as Requirements
    from conceptgauge.engine.scheduler import together as together
    from conceptgauge.engine.spool import Spool as Spool
    from conceptgauge.engine.state import (
        Best as Best,
        Contribution as Contribution,
        Largest as Largest,
        Rows as Rows,
        Spooled as Spooled,
        State as State,
        Sum as Sum,
    )
    from conceptgauge.engine.work import Work as Work
    from conceptgauge.errors import (
        InputError as InputError,
        count_of as count_of,
        import_extra as import_extra,
        listing as listing,
        suggestion as suggestion,
    )
    from conceptgauge.files.text import read_text as read_text
    from conceptgauge.labels import ConceptLabels as ConceptLabels
    from conceptgauge.models.feeding import Prepared as Prepared
    from conceptgauge.models.heads import Head as Head
    from conceptgauge.models.layout import Features as Features, Layer as Layer
    from conceptgauge.models.tasks import Task as Task
    from conceptgauge.models.trace import Gradient as Gradient, Needs as Needs, Trace as Trace
    from conceptgauge.options import (
        ONE_OR_MORE as ONE_OR_MORE,
        ExistingPath as ExistingPath,
        Function as Function,
        Options as Options,
        existing_path as existing_path,
        load_object as load_object,
    )
    from conceptgauge.performance import Performance as Performance
    from conceptgauge.protocol.coders import Coder as Coder, LinearCoder as LinearCoder, LinearDecoder as LinearDecoder
    from conceptgauge.protocol.concept_set import ConceptSet as ConceptSet
    from conceptgauge.protocol.encoder import Encoder as Encoder, Examples as Examples
    from conceptgauge.protocol.kinds import Concepts as Concepts, Outline as Outline
    from conceptgauge.protocol.metric import Metric as Metric
    from conceptgauge.protocol.tensors import model_attribute as model_attribute, to_tensor as to_tensor
    from conceptgauge.protocol.training import (
        DecoderTraining as DecoderTraining,
        TrainedDecoder as TrainedDecoder,
        gated_scores as gated_scores,
    )
    from conceptgauge.results import Exhibit as Exhibit, Outcome as Outcome, Result as Result, corrected as corrected
    from conceptgauge.stats import (
        Bootstrap as Bootstrap,
        Estimate as Estimate,
        Widening as Widening,
        holm as holm,
        interval as interval,
    )
    from conceptgauge.verdicts import Chance as Chance, chance_band as chance_band

_HOMES = listed_homes(__file__)
if not TYPE_CHECKING:  # type checkers would take any misspelt name for valid
    __all__ = sorted(_HOMES)
    __getattr__ = lazy_exports(__name__, _HOMES, within="conceptgauge")


def __dir__() -> list[str]:
    return sorted(_HOMES)
