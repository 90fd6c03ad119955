"""Which metrics a run allows at a modest cost.

Each metric's own checks say whether it can run. What is added here is whether it would mean anything, and its cost.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from conceptgauge.engine.context import Context
from conceptgauge.engine.sources import Source
from conceptgauge.errors import InputError
from conceptgauge.planning.catalogue import METRICS
from conceptgauge.planning.layers import head_cost
from conceptgauge.protocol.concept_set import ConceptSet
from conceptgauge.protocol.metric import Metric
from conceptgauge.protocol.word_encoder import WORDS

MetricOptions: TypeAlias = dict[str, Any]
"""A metric's `name` and options, as in a config."""

_CHEAP_HEAD = 0.01
_FEW_CONCEPTS = 32
_EXACT_SHAPLEY = 10
_FEW_LABELS = 8
_MOST_DECODED = 512


@dataclass(frozen=True)
class _Case:
    """A run, with the one concept set in question; or with none, for a metric of the model itself."""

    context: Context
    source: Source
    sets: Sequence[ConceptSet]

    @property
    def concepts(self) -> ConceptSet:
        return self.sets[0]

    @property
    def has_linear_head(self) -> bool:
        return self.context.model.head(self.concepts.layer).affine is not None


Objection: TypeAlias = Callable[[_Case], str | None]
"""Why a metric is not run."""


def _unnamed(case: _Case) -> str | None:
    if case.concepts.given_names is None and case.concepts.concepts.kind != "units":
        return "It needs concepts that are named as the data's concept labels are, such as a bottleneck's or a probe's."
    return None


def _plain_units(case: _Case) -> str | None:
    if case.concepts.known is not None and case.concepts.known.coder.is_identity:
        return "A layer's own units keep all of it, so there is nothing to measure."
    return None


def _costly_head(case: _Case) -> str | None:
    cost = head_cost(case.source, case.concepts.layer)
    if cost > _CHEAP_HEAD and not case.has_linear_head:
        return f"It runs the last {cost:.0%} of the model dozens of times for each sample. List it to run it anyway."
    return None


def _more_than(most: int) -> Objection:
    def objection(case: _Case) -> str | None:
        if case.concepts.count > most:
            return f"It is slow for more than {most} concepts. List it to run it anyway."
        return None

    return objection


def _constant_gradient(case: _Case) -> str | None:
    if not case.concepts.has_examples and case.has_linear_head:
        return "The model is linear after this layer, so every score would be 0 or 1."
    return None


def _mirrors_deletion(case: _Case) -> str | None:
    if case.has_linear_head:
        return "The model is linear after this layer, so it would repeat deletion's result."
    return None


def _not_prototypes(case: _Case) -> str | None:
    return None if case.concepts.concepts.kind == "prototypes" else "It is for the prototypes of a prototype network."


def _no_predictor(case: _Case) -> str | None:
    if case.concepts.known is None and case.concepts.concepts.predictor is None:
        return "It needs the explanation's own linear `predictor`."
    return None


def _many_labels(case: _Case) -> str | None:
    if len(case.context.data.concepts.names) > _FEW_LABELS:
        return "It is for a few suspected confounders, and the data has many concept labels."
    return None


_ON_THE_HEAD = (_more_than(_FEW_CONCEPTS), _costly_head)
_CANDIDATES: Mapping[str, tuple[Objection, ...]] = {
    "task_accuracy": (),
    "word_relevance": (),
    "concept_accuracy": (_unnamed,),
    "intervention": (_unnamed, _costly_head),
    "leakage": (_unnamed,),
    "sparse_probing": (),
    "part_distance": (),
    "part_consistency": (_not_prototypes,),
    "part_purity": (_not_prototypes,),
    "locality": (_not_prototypes,),
    "redundancy": (),
    "duplicates": (_plain_units,),
    "explanation_size": (_no_predictor,),
    "fidelity": (_plain_units, _more_than(_MOST_DECODED)),
    "completeness": (_plain_units, _more_than(_MOST_DECODED)),
    "reconstruction": (_plain_units,),
    "loss_recovered": (_plain_units,),
    "concept_shap": (_more_than(_EXACT_SHAPLEY), _costly_head),
    "sobol": _ON_THE_HEAD,
    "deletion": _ON_THE_HEAD,
    "insertion": (*_ON_THE_HEAD, _mirrors_deletion),
    "tcav": (_more_than(_MOST_DECODED), _constant_gradient),
    "cace": (),
    "group_accuracy": (_many_labels,),
    "unit_iou": (),
    "unit_agreement": (),
    "robustness": (),
    "dictionary_stability": (),
}


def choose_metrics(
    context: Context, source: Source, sets: Mapping[str, ConceptSet]
) -> tuple[list[MetricOptions], dict[str, str]]:
    """The metrics to run; and by name, why each of the others is left out."""
    chosen = []
    left_out = {}
    for table in _tables(context, sets):
        groups = {name: [sets[name]] for name in sets} if as_metric(table).needs_concepts else {"": []}
        reasons = {name: _reason_against(table, _Case(context, source, own)) for name, own in groups.items()}
        suited = [name for name, reason in reasons.items() if reason is None]
        if not suited:
            left_out[table["name"]] = str(next(iter(reasons.values())))
        elif len(suited) < len(reasons):
            chosen.append(table | {"concepts": suited})
        else:
            chosen.append(table)
    if not chosen:
        raise InputError(f"No metric suits this model and data. {left_out['robustness']}")
    return chosen, left_out


def _tables(context: Context, sets: Mapping[str, ConceptSet]) -> Iterator[MetricOptions]:
    has_words = any(concept_set.concepts.kind == WORDS for concept_set in sets.values())
    for name in _CANDIDATES:
        if name == "word_relevance" and not has_words:
            continue
        if name == "robustness" and context.has_model and isinstance(context.data.item(0), str):
            yield {"name": name, "perturbation": "typos"}
        else:
            yield {"name": name}


def as_metric(table: MetricOptions) -> Metric:
    """The metric that a config's table describes."""
    options = dict(table)
    return METRICS[options.pop("name")](**options)


def _reason_against(table: MetricOptions, case: _Case) -> str | None:
    try:
        as_metric(table).check_needs(case.context, case.sets)
        for objection in _CANDIDATES[table["name"]]:
            if reason := objection(case):
                return reason
    except InputError as error:
        return str(error)
    return None
