"""`check_metric`: what every metric must do."""

import random
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
import torch
from torch import nn

from conceptgauge.concepts.discovered import Discovered
from conceptgauge.core import Batch, Concepts, Context, Encoder, InputError, Metric, Needs, Outcome, Pass, Steps
from conceptgauge.models.tasks import TaskName
from conceptgauge.report.record import Report
from conceptgauge.testing.case import Case, toy_case, toy_language_case
from conceptgauge.testing.changes import CHANGES
from conceptgauge.testing.invariance import require_change, try_change
from conceptgauge.testing.same_results import assert_same, is_close, require

_MOVES_NAMED = 3


def check_metric(
    metric: Metric,
    *,
    concepts: Concepts | None = None,
    cases: Sequence[Case] | None = None,
    reference: Callable[[Case], Mapping[str, float | None]] | None = None,
    tolerance: float = 1e-6,
) -> dict[str, Report]:
    """Raise an AssertionError, which says what is wrong, unless a metric behaves as the built-in ones do.

    In each case it must refuse by name, or give results that are complete and that
    - do not depend on the batch size, on the global random generators or on the run's other metrics;
    - leave the model, the global generators and the tensors that metrics share as they were;
    - have no interval on a single sample;
    - can be saved, drawn and loaded again;
    - agree with the reference, if there is one;
    - stay as they are under the changes that leave an explanation's meaning alone, but for those in its `depends_on`.
      If it has not set `depends_on`, or is built in and tries a kind of your own, this is only a warning.
      `try_change` tells why a change is skipped for a case.

    Args:
        metric: The metric. To check a concept kind, give any metric that suits it.
        concepts: The concept set of the toy cases. Default: the units of their layer `early`.
        cases: Cases of your own. Default: `toy_case` under each task.
        reference: A plain implementation: from a case to the right values of some scores, by name.
        tolerance: How far values may differ, both absolutely and relatively.

    Returns:
        The report of each case that was not refused, by its task.

    Examples:
        >>> list(cg.testing.check_metric(cg.Robustness(), cases=[cg.testing.toy_case("binary")]))
        ['binary']
    """
    has_own_cases = cases is not None
    if cases is None:
        cases = [toy_case(task, concepts=concepts) for task in get_args(TaskName)]
    elif concepts is not None:
        raise InputError("check_metric: give `concepts` or `cases`, since each case has its own concepts.")
    reports = {}
    refusals = []
    accepted: dict[Case, Report | None] = {}
    for case in cases:
        title = f"{metric.name}, under the task {case.model.task!r},"
        try:
            with _checking(f"{title} changes the model or a global random generator"):
                report = _evaluate_watched(metric, case)
        except InputError as error:
            if metric.name not in str(error) and "Concept set" not in str(error):
                raise AssertionError(f"{title} refuses without its name: {error}") from error
            refusals.append(str(error))
            continue
        _check_report(title, metric, case, report, tolerance)
        if reference is not None:
            with _checking(f"{title} differs from the reference"):
                _check_values(report, reference(case), tolerance)
        reports[report.results[0].conventions["task"]] = report
        accepted[case] = report
    if not reports:
        raise AssertionError(f"{metric.name} refuses every case: {' '.join(dict.fromkeys(refusals))}")
    if not has_own_cases and concepts is None:  # the toy's units are not signed, and it reads no texts
        accepted[toy_case(concepts=Discovered("early", method="pca", count=4))] = None
        accepted[toy_language_case()] = None
    if faults := _undeclared_dependences(metric, accepted, tolerance, on_each=has_own_cases):
        message = (
            f"{metric.name} depends on changes that leave an explanation's meaning as it is. Mend it, or give the "
            "reason for each in its `depends_on`.\n" + "\n".join(faults)
        )
        is_kind_on_trial = _is_built_in(metric) and not all(_is_built_in(case.concepts) for case in accepted)
        if metric.depends_on is not None and not is_kind_on_trial:
            raise AssertionError(message)
        warnings.warn(message, stacklevel=2)
    return reports


def _is_built_in(options: object) -> bool:
    return type(options).__module__.startswith("conceptgauge.")


def _undeclared_dependences(
    metric: Metric, cases: Mapping[Case, Report | None], tolerance: float, *, on_each: bool
) -> list[str]:
    """A line for each change that moves it: on each case, or else on the first to which the change applies."""
    declared = metric.depends_on or {}
    for name, reason in declared.items():
        require_change(name)
        require(bool(reason), f"{metric.name} gives no reason why it depends on {name}")
    faults = []
    for name, change in CHANGES.items():
        if name in declared:
            continue
        for case, report in cases.items():
            effect = try_change(metric, case, name, tolerance=tolerance, report=report)
            if effect.moved:
                moves = "; ".join(effect.moved[:_MOVES_NAMED])
                faults.append(f"- {name} ({change.words}), under the task {case.model.task!r}: {moves}.")
            if effect.moved or not (effect.skipped or on_each):
                break
    return faults


def _check_report(title: str, metric: Metric, case: Case, report: Report, tolerance: float) -> None:
    with _checking(f"{title} gives incomplete results"):
        _check_complete(report)
    with _checking(f"{title} gives other results in a second run, so take random numbers from `context.random`"):
        assert_same(report, case.evaluate(metric), tolerance=0)
    with _checking(f"{title} depends on the batch size"):
        assert_same(report, case.evaluate(metric, batch_size=1), tolerance)
    with _checking(f"{title} depends on the run's other metrics, or disturbs them"):
        _check_in_company(metric, case, report, tolerance)
    with _checking(f"{title} mishandles a single sample"):
        _check_single_sample(metric, case)
    with _checking(f"{title} does not survive saving and loading"), tempfile.TemporaryDirectory() as folder:
        report.save(Path(folder) / "run")
        assert_same(report, Report.load(Path(folder) / "run"), tolerance=1e-7)


@contextmanager
def _checking(fault: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{fault}: {error}") from None


def _evaluate_watched(metric: Metric, case: Case) -> Report:
    def states() -> dict[str, Any]:
        numpy_state: Any = np.random.get_state()  # noqa: NPY002
        return {
            "the model": _state_of(case.model.source),
            "Python's generator": random.getstate(),
            "NumPy's generator": (numpy_state[1].tobytes(), *numpy_state[2:]),
            "torch's generator": torch.get_rng_state().numpy().tobytes(),
        }

    before = states()
    report = case.evaluate(metric)
    for name, state in states().items():
        require(state == before[name], f"{name} is different afterwards")
    return report


def _state_of(module: nn.Module | str) -> Any:
    if isinstance(module, str):
        return module
    parts = [(part.training, sorted(vars(part)), dict(part._forward_hooks)) for part in module.modules()]
    flags = [(id(weight), weight.requires_grad, weight.grad is None) for weight in module.parameters()]
    tensors = {name: tensor.detach().cpu().double().numpy().tobytes() for name, tensor in module.state_dict().items()}
    return parts, flags, tensors


def _check_complete(report: Report) -> None:
    scores = [(result.set, result.score) for result in report.results]
    require(len(scores) > 0, "it has none")
    require(len(set(scores)) == len(scores), "two results have one name")
    for result in report.results:
        name = repr(result.score)
        require(bool(result.meaning), f"{name} has no meaning")
        is_whole = result.value is not None and result.interval is not None and result.baseline is not None
        require(is_whole or bool(result.reason), f"{name} lacks a value, an interval or a baseline, with no reason")
        if result.value is not None and result.interval is not None:
            low, high = result.interval
            require(low - 1e-9 <= result.value <= high + 1e-9, f"{name} is outside its own interval")
        for warning in result.warnings:
            require(not warning.startswith("A chart is not drawn"), warning)


class _Bystander(Metric):
    """Reads all that metrics share, draws from the global generators, and keeps what it saw."""

    name = "bystander"
    dimension = 1

    seen: Any

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        needs = encoder.needs | Needs(outputs=context.task.count > 0)

        def update(batch: Batch) -> dict[str, Any]:
            _ = random.random(), np.random.random(), torch.rand(1)  # noqa: NPY002
            shared = [batch.features(encoder.layer).values, encoder.codes(batch).values, encoder.scores(batch)]
            if needs.outputs:
                shared.append(batch.outputs)
            self.seen.extend((tensor, tensor.clone()) for tensor in shared)
            return {}

        yield Pass(context.data, update, needs)
        return Outcome(results=[], table=pd.DataFrame())


def _check_in_company(metric: Metric, case: Case, report: Report, tolerance: float) -> None:
    bystander = _Bystander(seen=[])
    accompanied = case.evaluate(bystander, metric)
    for tensor, original in bystander.seen:
        require(torch.equal(tensor, original), "it changed a batch's tensor in place")
    assert_same(report, {metric.result_id: accompanied[metric.result_id]}, tolerance)


def _check_single_sample(metric: Metric, case: Case) -> None:
    try:
        report = replace(case, data=case.data.select([0])).evaluate(metric)
    except InputError:
        return
    for result in report.results:
        require(result.interval is None, f"{result.score!r} has an interval")
        require(bool(result.reason), f"{result.score!r} does not say why it has no interval")


def _check_values(report: Report, expected: Mapping[str, float | None], tolerance: float) -> None:
    values = {result.score: result.value for result in report.results}
    require(len(expected) > 0, "the reference gives no value")
    for score, right in expected.items():
        require(score in values, f"there is no score {score!r}")
        require(is_close(values[score], right, tolerance), f"{score!r} is {values[score]}, and should be {right}")
