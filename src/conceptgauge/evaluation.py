"""`evaluate`: a model, data, concept sets and metrics in; a report out."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from conceptgauge.engine.distributed import Sharing
from conceptgauge.engine.run_setup import Settings, as_model
from conceptgauge.files.cache import DEFAULT_GIGABYTES
from conceptgauge.job.controls import Controls
from conceptgauge.job.job import Job
from conceptgauge.models.model import Model
from conceptgauge.models.network import Precision
from conceptgauge.protocol.concepts import Concepts
from conceptgauge.protocol.metric import Metric
from conceptgauge.report.record import Report


def evaluate(
    model: Model | nn.Module | str | None,
    data: Any,
    *,
    metrics: Sequence[Metric] | Metric | None = None,
    concepts: Mapping[str, Concepts] | Concepts | None = None,
    fit_data: Any = None,
    rivals: bool | None = None,
    untrained: bool = False,
    intervals: bool = True,
    seed: int = 0,
    device: str = "auto",
    batch_size: int | None = None,
    precision: Precision = "full",
    cache: bool | str | Path = False,
    cache_gb: float = DEFAULT_GIGABYTES,
    progress: bool = True,
    workers: int = 0,
    processes: Sharing = "auto",
) -> Report:
    """Measure concept-based explanations of a model. Each sample goes through the model once, for all metrics.

    Args:
        model: A module, a source such as `"timm:resnet18.a1_in1k"`, or a `Model`. It is left as it was found.
            With None, the data brings saved activations, and the metrics that need no model run on those.
        data: A `Data`, or anything that `Data` takes as inputs.
        metrics: What to measure. Each runs on every concept set, unless it lists some. Default: all that the model
            and the data allow at a modest cost. The report then says what was chosen.
        concepts: Concept sets by name. A lone one is named after its layer. Without `metrics`, the default is ten
            that are discovered at a late layer.
        fit_data: Separate samples, for concepts and decoders that are fitted; or the share of `data` to set apart for
            that, which keeps groups whole and classes balanced. Without `metrics`, the default is a share of 0.4, or
            2,000 samples if that is less.
        rivals: Also score cheap explanations at the same layer, for a second verdict. It needs `fit_data`. Default:
            only if `metrics` is left out.
        untrained: Repeat the run on a copy of the model with new, random weights, for `Result.untrained`.
        intervals: False gives the same values sooner, as for a training loop: without intervals, chance, verdicts,
            rivals or examples.
        seed: All randomness comes from this and from each sample's index.
        device: `cpu`, `cuda`, `cuda:1` or `mps`. `auto` takes an accelerator if there is one.
        batch_size: Results do not depend on it. Default: 64 to 256 on an accelerator; on a CPU 16, or 8 for large
            layers; and 256 for tables of features.
        precision: `bfloat16` or `float16` run the model under autocast.
        cache: Keep the model's work on disk for later runs: True, or a folder.
        cache_gb: The cache's size cap.
        progress: Show progress bars in a terminal or notebook, and how long a long run will take.
        workers: Processes that read the inputs ahead of the model. With 0, a `Dataset` is read in the main thread.
        processes: Under `torchrun`, or in a process group: `shared` divides the work among the ranks, and `alone`
            does not. `auto` divides it if all ranks ask for the same job within five seconds.

    Raises:
        InputError: For anything that cannot be measured as asked, wherever possible before the long pass.
        Exception: Whatever a metric raises. If other metrics finished, its `report` has their results.

    Examples:
        >>> model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(2, 3))
        >>> truth = torch.rand(100, 2) > 0.5
        >>> data = cg.Data(truth.float(), concepts=truth)
        >>> report = cg.evaluate(model, data, concepts=cg.Units("0"), metrics=[cg.ConceptAccuracy()])
        >>> report["concept_accuracy"]["error"].value
        0.0
    """
    if isinstance(concepts, Concepts):
        has_one_layer = concepts.layer and isinstance(concepts.layer, str)
        concepts = {concepts.layer if has_one_layer else concepts.kind: concepts}
    settings = Settings(
        seed=seed,
        intervals=intervals,
        device=str(device),
        batch_size=batch_size,
        precision=precision,
        cache=cache,
        cache_gb=cache_gb,
        progress=progress,
        workers=workers,
        processes=processes,
    )
    if isinstance(metrics, Metric | type | str):
        metrics = [metrics]
    listed = None if metrics is None else list(metrics)
    controls = Controls(rivals=rivals, untrained=untrained)
    return Job(as_model(model), data, fit_data, concepts or {}, listed, settings, controls=controls).run()
