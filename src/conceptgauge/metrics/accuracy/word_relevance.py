"""Whether words describe the images better than unrelated words do, and how well the layer expresses them."""

from dataclasses import replace
from itertools import compress
from typing import Any, ClassVar

import torch

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Contribution,
    Dots,
    Encoder,
    InputError,
    Metric,
    Outcome,
    Pass,
    Rows,
    Score,
    Steps,
    Sum,
    exact,
    shuffles,
    together,
)
from conceptgauge.errors import listing
from conceptgauge.metrics.shared.formulas import correlation
from conceptgauge.protocol.word_encoder import WORDS, WordEncoder

_LISTS = 100
_WELL_EXPRESSED = 0.45


class WordRelevance(Metric):
    """The mean over images of the highest word score, against lists of as many unrelated words. It needs no labels.

    It judges the words against the images, and not the classifier. `mean_correlation` says how well the layer
    expresses them: it is of each word's score with the image's own cosine with that word.

    Examples:
        >>> metric = cg.WordRelevance()
    """

    name: ClassVar[str] = "word_relevance"
    dimension: ClassVar[int] = 1
    depends_on: ClassVar = {"concept_scale": "The words' scores are compared with each other, as parts of one cosine."}

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        if concept_set.concepts.kind != WORDS:
            raise InputError(f"{self.name} is for concepts of the kind 'words', and {concept_set} is not.")
        if concept_set.count < 2:
            raise InputError(f"{self.name} compares each image's words, and {concept_set} has only one.")

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        assert isinstance(encoder, WordEncoder)
        unrelated = encoder.meaningless
        assert unrelated is not None
        lists = shuffles(context.random.each(_LISTS, "lists"), len(unrelated.vectors), context.device)
        lists = lists[:, : encoder.count]

        def update(batch: Batch) -> dict[str, Contribution]:
            of_unrelated = unrelated.encode(batch.features(encoder.layer).pooled("mean"))
            return {"scores": Rows(encoder.scores(batch)), "lists": Sum(exact(of_unrelated[:, lists].amax(2)).sum(0))}

        def read() -> Steps[Any]:
            return (yield Pass(context.data, update, encoder.needs)).tensors

        parts: list[Steps[Any]] = [read(), encoder.embedder.photos(context.work, context.data)]
        state, photos = yield from together(parts)
        resamples, scores = context.resamples, exact(state["scores"])
        highest, best_words = scores.max(1)
        relevance = Score(
            "relevance",
            resamples.means(highest),
            resamples.among(),
            chance=replace(Chance.from_draws(state["lists"] / len(scores)), only_above=True),
            better="higher",
            meaning="The score of the word that suits an image best, on average.",
        )

        cosines = exact(photos) @ torch.stack([encoder.meanings[name] for name in encoder.names]).T
        x, y = scores - scores.mean(0), cosines - cosines.mean(0)
        of_each = Score(
            "correlation",
            correlation(*map(resamples.sums, (torch.ones_like(x[:, :1]), x, y, x**2, y**2, x * y))),
            resamples.among(),
            for_each=encoder.names,
            bounds=(-1, 1),
            better="higher",
            meaning="",
            undefined="The words' scores, or the images' embeddings, do not vary.",
            no_baseline="There is no chance level, since the layer expresses unrelated words too.",
        )
        meaning = "How well a word's score follows the image-text model's own cosine, as a correlation, on average."
        warnings = []
        if unexpressed := list(compress(encoder.names, of_each.value < _WELL_EXPRESSED)):
            warnings.append(
                f"The layer hardly expresses {listing(map(repr, unexpressed))}: the correlation is below "
                f"{_WELL_EXPRESSED}. Try a later layer, or more fit_data that shows them."
            )
        shares = exact(best_words.bincount(minlength=encoder.count)) / len(scores)
        return Outcome(
            title="Relevance of the words",
            scores=[relevance, of_each.mean("mean_correlation", meaning)],
            columns={"concept": encoder.names, "correlation": of_each, "best_share": shares},
            charts=[Dots(label="concept", value="correlation", axis="correlation with the image-text model")],
            warnings=warnings,
            conventions={"unrelated": len(unrelated.vectors), "baseline": "lists of as many unrelated words"},
        )
