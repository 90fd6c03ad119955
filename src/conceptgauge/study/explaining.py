"""A concept set's explanation as participants see it: one panel for the model, and figures for each example."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import islice

import numpy as np

from conceptgauge.core import ConceptSet, Context, Encoder, InputError, Steps
from conceptgauge.study.assembly import Draft
from conceptgauge.study.evidence import Evidence, Pole, gather_evidence
from conceptgauge.study.manifest import Condition, Figure, PanelRow
from conceptgauge.study.marking import Shown, mark_images, mark_texts
from conceptgauge.study.words import excerpt
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.seeds import generator

_PANEL_ROWS = 8
_PANEL_IMAGES = 5
_PANEL_TEXTS = 3
_REFERENCE_SAMPLES = 400


class Explainer:
    """Turns concept sets into the conditions of one study."""

    def __init__(self, context: Context, draft: Draft) -> None:
        self._context, self._draft = context, draft
        self._reference = _reference_samples(draft)
        self._reference_data = context.data.select(np.array(self._reference))
        self.warnings: list[str] = []

    def condition(self, concept_set: ConceptSet) -> Steps[Condition]:
        """The panel and the figures of one concept set."""
        context, draft = self._context, self._draft
        encoder = yield from concept_set.fitted()
        self.warnings += [f"{concept_set.name}: {warning}" for warning in encoder.warnings]
        classes = draft.selection.classes
        answers = np.array([classes.index(said) for said in draft.pool.predictions[self._reference]])
        evidence = yield from gather_evidence(context, encoder, self._reference_data, classes, answers)
        importance = evidence.importance()
        if not importance:
            raise InputError(f"No concept of {concept_set} contributes to the model's answers, so it explains nothing.")
        poles = _most_important(importance)

        examples = {pole: self._examples(evidence, pole) for pole in poles}
        shares = {sample: self._shares(evidence, sample, poles) for sample in draft.selection.training}
        wanted = {sample: list(found) for sample, found in shares.items()}
        for pole, samples in examples.items():
            for sample in samples:
                wanted.setdefault(sample, []).append(pole)
        if draft.pool.holds_texts:
            shown = mark_texts(context, encoder, wanted, draft.pool)
        else:
            shown = yield from mark_images(context, encoder, wanted, draft.pool, draft.album)

        explanations = {}
        for sample, found in shares.items():
            explanations[draft.items[sample].id] = tuple(
                replace(shown[sample, pole], caption=self._name(encoder, pole), weight=round(share, 3))
                for pole, share in found.items()
            )
        panel = tuple(
            replace(
                self._row([(sample, shown[sample, pole]) for sample in examples[pole]]),
                caption=self._name(encoder, pole),
                importance=tuple(importance[pole].round(3).tolist()),
            )
            for pole in poles
        )
        texts, legend = draft.design.texts, self._legend(poles, shown)
        return Condition(
            explanations=explanations,
            panel=panel,
            instructions="\n\n".join([texts.concept_help, *legend]),
            panel_help="\n\n".join([texts.panel_help, *legend]),
        )

    def _examples(self, evidence: Evidence, pole: Pole) -> list[int]:
        count = _PANEL_TEXTS if self._draft.pool.holds_texts else _PANEL_IMAGES
        return [self._reference[row] for row in evidence.strongest(pole, count)]

    def _shares(self, evidence: Evidence, sample: int, poles: list[Pole]) -> dict[Pole, float]:
        """Only concepts of the panel are used, so that a participant can look each one up."""
        shares = evidence.shares(self._reference.index(sample), poles)
        largest = sorted(shares, key=lambda pole: -abs(shares[pole]))[: self._draft.design.concepts_shown]
        return {pole: shares[pole] for pole in largest}

    def _row(self, examples: list[tuple[int, Figure]]) -> PanelRow:
        pool, album = self._draft.pool, self._draft.album
        if pool.holds_texts:
            return PanelRow(passages=tuple(excerpt(pool.text(sample), figure.marks) for sample, figure in examples))
        return PanelRow(pictures=tuple(figure.picture or album.add(pool.image(sample)) for sample, figure in examples))

    def _name(self, encoder: Encoder, pole: Pole) -> str:
        texts = self._draft.design.texts
        name = encoder.names[pole.concept] if encoder.given_names else f"{texts.concept} {pole.concept}"
        return name if pole.sign > 0 else f"{name} ({texts.low})"

    def _legend(self, poles: list[Pole], shown: Shown) -> list[str]:
        """A sentence for each sign that this condition uses."""
        texts, legend = self._draft.design.texts, []
        if any(figure.picture or figure.marks for figure in shown.values()):
            legend.append(texts.marks_help)
        if any(pole.sign < 0 for pole in poles):
            legend.append(texts.low_help)
        return legend


def _most_important(importance: dict[Pole, Array]) -> list[Pole]:
    """Each answer in turn names the next pole that speaks for it most, and each gets at least one turn."""
    poles = list(importance)
    turns = np.argsort(-np.stack(list(importance.values())), axis=0, kind="stable")
    return [poles[place] for place in islice(dict.fromkeys(turns.ravel().tolist()), max(_PANEL_ROWS, turns.shape[1]))]


def _reference_samples(draft: Draft) -> list[int]:
    """Distinct samples on which the model gives one of the study's answers. None is a test item or a copy of one."""
    pool, selection = draft.pool, draft.selection
    seen: set[Hashable] = set().union(*map(pool.identity, selection.test))

    def is_new(sample: int) -> bool:
        new = seen.isdisjoint(identity := pool.identity(sample))
        seen.update(identity if new else ())
        return new

    candidates = np.flatnonzero(np.isin(pool.predictions, selection.classes))
    order = generator(draft.design.seed, "reference images").permutation(candidates).tolist()
    count = max(_REFERENCE_SAMPLES, len(selection.training))
    return sorted(islice(filter(is_new, [*selection.training, *order]), count))
