"""Running a metric on the rivals of its concept sets, and the second verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from conceptgauge.concepts.rivals import Contender, from_activations, is_the_layer_itself, on_object
from conceptgauge.core import Concepts, ConceptSet, Context, Encoder, Layer, Metric, Outcome, Steps, together
from conceptgauge.protocol.positions import Positions
from conceptgauge.report.differences import against_rivals
from conceptgauge.report.dimensions import KEEPING, MEANING
from conceptgauge.scores.result import Result

_DRAWS, _COSTLY_DRAWS = 20, 5
_FEW_CONCEPTS = 64


class _Ready(Concepts):
    """A rival's encoder as a concept kind, so that a metric runs on it as on any other."""

    encoder: Any

    def find_layer(self, context: Context) -> Layer:
        return self.prepare_concepts(context, self.encoder.layer).layer

    def prepare_concepts(self, context: Context, layer: Layer) -> Encoder:
        encoder: Encoder = self.encoder
        return encoder


def outcomes_with_rivals(metric: Metric, context: Context, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
    """The metric's outcomes, with a second verdict if it is one of keeping or of meaning."""
    if metric.name not in (*KEEPING, *MEANING):
        return (yield from metric.outcomes_of(context, sets))

    def of_rivals() -> Steps[Any]:
        faced = yield from together(_faced(metric, context, concept_set) for concept_set in sets)
        encoders = dict.fromkeys(draw for contenders, _ in faced for own in contenders for draw in own.draws)
        rival_sets = {encoder: _as_set(context, encoder) for encoder in encoders}
        outcomes = (yield from metric.outcomes_of(context, list(rival_sets.values()))) if rival_sets else {}
        return faced, {encoder: outcomes[own.name] for encoder, own in rival_sets.items()}

    outcomes, (faced, theirs) = yield from together([metric.outcomes_of(context, sets), of_rivals()])
    return {
        own.name: _judged(outcomes[own.name], contenders, theirs, warnings)
        for own, (contenders, warnings) in zip(sets, faced, strict=True)
    }


def _as_set(context: Context, encoder: Encoder) -> ConceptSet:
    """One for all metrics, so that they share its codes."""
    kind = _Ready(encoder.layer.site.layer, encoder=encoder)
    return context.work.remembered(("rival", encoder), lambda: ConceptSet(f"rival {id(encoder)}", kind, context))


def _faced(metric: Metric, context: Context, concept_set: ConceptSet) -> Steps[tuple[list[Contender], list[str]]]:
    """The rivals that a set faces in this metric, and a warning for any that could not be made."""
    encoder = yield from concept_set.fitted()
    is_costly = encoder.count > _FEW_CONCEPTS
    decoder = getattr(metric, "decoder", None)
    contenders: list[Contender] = []
    warnings: list[str] = []
    if encoder.target is not None and metric.name in KEEPING:  # no rival predicts another layer
        return contenders, warnings
    if not is_the_layer_itself(encoder) and not (decoder == "own" and encoder.predictor is not None):
        if metric.name in KEEPING and metric.name != "reconstruction":
            is_affine = context.task.name != "next_token" and context.model.head(encoder.layer).affine is not None
            is_costly |= decoder == "mlp" or not is_affine
        positions = Positions(context, encoder.layer, class_token=getattr(metric, "class_token", False))
        positions = yield from positions.without_outliers(getattr(metric, "max_norm_ratio", None))
        draws = _COSTLY_DRAWS if is_costly else _DRAWS
        contenders, warnings = yield from from_activations(
            positions, encoder, draws, for_keeping=metric.name in KEEPING
        )
    if metric.name.startswith("part_"):
        draws = _COSTLY_DRAWS if is_costly else _DRAWS
        contenders.append(context.work.remembered(("on object", encoder), lambda: on_object(context, encoder, draws)))
    return contenders, warnings


def _judged(
    outcome: Outcome, contenders: Sequence[Contender], theirs: Mapping[Encoder, Outcome], warnings: list[str]
) -> Outcome:
    """With a second verdict for each score of the whole set that has a first one, and with the table `rivals`."""
    results = []
    rows = []
    for result in outcome.results:
        judged: dict[str, list[Result]] = {}
        for contender in contenders if result.concept is None and result.verdict not in (None, "cannot tell") else ():
            for draw, encoder in enumerate(contender.draws):
                other = next(other for other in theirs[encoder].results if other.score == result.score)
                rows.append((result.score, contender.name, draw, other.value, contender.is_judged))
                if contender.is_judged and other.value is not None:
                    judged.setdefault(contender.name, []).append(other)
        results.append(replace(result, rival=against_rivals(result, judged)))
    tables = dict(outcome.extra_tables)
    if rows:
        table = pd.DataFrame(rows, columns=["score", "rival", "draw", "value", "judged"])
        tables["rivals"] = table.astype({"value": float})
    return replace(outcome, results=results, extra_tables=tables, warnings=[*outcome.warnings, *warnings])
