"""A concept set's explanation as participants see it: one panel for the model, and figures for each example."""

from collections.abc import Hashable
from itertools import islice

import numpy as np

from conceptgauge.core import (
    Array,
    Batch,
    ConceptSet,
    Context,
    Contribution,
    Encoder,
    InputError,
    Pass,
    Rows,
    Steps,
    Task,
    as_array,
    ratio,
)
from conceptgauge.metrics.importance import importance, importance_needs
from conceptgauge.metrics.top_examples import best_of
from conceptgauge.stats import generator
from conceptgauge.study.assembly import Draft
from conceptgauge.study.manifest import Condition, Figure, PanelRow
from conceptgauge.study.stimuli import marked

_PANEL_CONCEPTS = 8
_REFERENCE_IMAGES = 400


class Explainer:
    def __init__(self, context: Context, draft: Draft) -> None:
        self._task = context.task
        self._draft = draft
        self._reference = np.array(_reference_samples(draft))
        self._training = np.array(draft.selection.training)
        self._reference_data, self._training_data = map(context.data.select, (self._reference, self._training))
        self.warnings: list[str] = []

    def condition(self, concept_set: ConceptSet) -> Steps[Condition]:
        encoder = yield from concept_set.fitted()
        self.warnings += [f"{concept_set.name}: {warning}" for warning in encoder.warnings]

        def survey(batch: Batch) -> dict[str, Contribution]:
            return {
                "shares": Rows(_shares(encoder, batch, self._task)),
                "best": best_of(batch, encoder, encoder.pooling),
            }

        state = yield Pass(self._reference_data, survey, importance_needs(encoder))
        said = self._draft.pool.predictions[self._reference]
        by_class = np.stack(
            [
                ratio(state["shares"][said == c].sum(axis=0), max((said == c).sum(), 1))
                for c in self._draft.selection.classes
            ]
        )
        if not (shown := _most_important(by_class)):
            raise InputError(f"No concept of {concept_set} contributes to the model's answers, so it explains nothing.")
        samples, _, maps = state["best"]
        panel = tuple(
            PanelRow(
                caption=self._name(encoder, concept),
                pictures=tuple(map(self._draw, self._reference[samples[:, concept]], maps[:, concept])),
                importance=tuple(by_class[:, concept].round(3).tolist()),
            )
            for concept in shown
        )
        figures = yield from self._figures(encoder, shown)
        return Condition(explanations=figures, panel=panel, instructions=self._draft.design.texts.concept_help)

    def _figures(self, encoder: Encoder, shown: list[int]) -> Steps[dict[str, tuple[Figure, ...]]]:
        """Only concepts of the panel are used, so that a participant can look each one up."""

        def update(batch: Batch) -> dict[str, Contribution]:
            responses = encoder.responses(batch)
            maps = responses.maps()[:, shown]
            return {
                "shares": Rows(_shares(encoder, batch, self._task)[:, shown]),
                "scores": Rows(responses.pooled(encoder.pooling)[:, shown]),
                "maps": Rows(maps if responses.grid and responses.grid != (1, 1) else maps[..., :0]),
            }

        state = yield Pass(self._training_data, update, importance_needs(encoder))
        draft, figures = self._draft, {}
        for sample, shares, scores, maps in zip(
            self._training.tolist(), state["shares"], state["scores"], state["maps"], strict=True
        ):
            figures[draft.items[sample].id] = tuple(
                Figure(
                    picture=self._draw(sample, maps[place]) if maps.size else None,
                    # A concept can speak for an answer by its absence.
                    caption=self._name(encoder, shown[place]) + f" ({draft.design.texts.low})" * int(scores[place] < 0),
                    weight=round(float(shares[place]), 3),
                )
                for place in np.argsort(-np.abs(shares), kind="stable")[: draft.design.concepts_shown]
                if shares[place]
            )
        return figures

    def _name(self, encoder: Encoder, concept: int) -> str:
        return encoder.names[concept] if encoder.given_names else f"{self._draft.design.texts.concept} {concept}"

    def _draw(self, sample: int, heat: Array) -> str:
        image = self._draft.pool.image(int(sample))
        return self._draft.album.add(marked(image, heat) if heat.size else image)


def _shares(encoder: Encoder, batch: Batch, task: Task) -> Array:
    """Each concept's contribution to the predicted class's logit, over the sum of their sizes."""
    contributions = as_array(importance(encoder, batch, task))
    return np.nan_to_num(ratio(contributions, np.abs(contributions).sum(axis=1, keepdims=True)))


def _most_important(by_class: Array) -> list[int]:
    """Each class in turn names its next most important concept."""
    turns = np.argsort(-np.abs(by_class), axis=1, kind="stable").T.ravel().tolist()
    return [concept for concept in dict.fromkeys(turns) if by_class[:, concept].any()][:_PANEL_CONCEPTS]


def _reference_samples(draft: Draft) -> list[int]:
    """Distinct images on which the model gives one of the study's answers. None is a test item or a copy of one."""
    pool, selection = draft.pool, draft.selection
    seen: set[Hashable] = set().union(*map(pool.identity, selection.test))

    def is_new(sample: int) -> bool:
        new = seen.isdisjoint(identity := pool.identity(sample))
        seen.update(identity if new else ())
        return new

    candidates = np.flatnonzero(np.isin(pool.predictions, selection.classes))
    order = generator(draft.design.seed, "reference images").permutation(candidates).tolist()
    return sorted(islice(filter(is_new, [*selection.training, *order]), _REFERENCE_IMAGES))
