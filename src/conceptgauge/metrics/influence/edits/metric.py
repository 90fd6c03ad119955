"""What the metrics that edit a layer share: their target, their refusals, and the test of one concept at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import ConceptSet, Context, Encoder, InputError, Metric, Sampling, Score, Steps, together
from conceptgauge.errors import count_of, listing, suggestion
from conceptgauge.metrics.influence.edits.confounding import Confounding, confounding_of
from conceptgauge.metrics.influence.edits.predictions import Ending, Readout
from conceptgauge.metrics.influence.edits.vectors import (
    MEANINGLESS,
    Ruler,
    concept_vectors,
    has_codes,
    labels_of,
    meaningless_vectors,
)
from conceptgauge.metrics.shared.directions import centred_if_clusters, check_directions
from conceptgauge.protocol.chance.spread import layer_spread, reference_data
from conceptgauge.protocol.positions import Positions
from conceptgauge.utilities.options import ONE_OR_MORE

_NO_LENGTH = "The concept's vector is 0 in every channel that varies."
_FEWEST_SAMPLES = 10
_FEWEST_CHANNELS = 16
_MOST_CONCEPTS = 32


class EditingMetric(Metric):
    """A metric that edits a layer along the concepts' vectors, and runs the rest of the model."""

    dimension: ClassVar[int] = 4
    needs_model: ClassVar[bool] = True
    needs_outputs: ClassVar[bool] = True
    supported_tasks: ClassVar[tuple[str, ...]] = ("classification", "binary", "next_token")

    target: int | str | None = None
    """The class whose log-odds are followed; under `next_token`, a continuation of any length. Default: with two
    classes, class 1, but for contributions each sample's top class."""
    versus: int | str | None = None
    """What the target is set against. Default: all other classes. A language model's target needs it."""

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        context.task.require(self.name, "probability")
        target, versus = self._endings(context)
        if target is None and versus is not None:
            raise InputError(f"{self.name}: `versus` needs a `target` to be set against.")
        if target is not None and target == versus:
            raise InputError(f"{self.name}: `target` and `versus` are the same, so their log-odds are always 0.")
        if context.task.name == "next_token" and target is not None and versus is None:
            raise InputError(f"{self.name}: a language model's `target` needs another continuation as `versus`.")

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        check_directions(self.name, concept_set)
        layer = concept_set.layer
        if context.task.name != "next_token":
            context.model.head(layer)
        elif layer.is_padded:
            context.model.token_head(layer)
        else:
            raise InputError(f"{self.name} edits tokens, and {layer} does not have one vector for each.")
        if concept_set.known is not None and (probed := concept_set.known.probed):
            user = f"The vector that {self.name} needs for a saved probe"
            is_missing = np.isnan(labels_of(context.require.fit_data(user), probed)).all(0)
            if is_missing.any():
                raise InputError(
                    f"{user} comes from its labels, and fit_data has none of {listing(np.array(probed)[is_missing])}."
                )

    def _check_reference(self, context: Context) -> None:
        if (count := len(reference_data(context))) < _FEWEST_SAMPLES:
            raise InputError(
                f"{self.name} measures the layer's spread on a reference of at least ten samples: fit_data, or else "
                f"the data. That has {count_of(count, 'sample')}."
            )

    def _class_labels(self, context: Context) -> tuple[bool, list[str]]:
        """Whether the data has labels that can be compared with the predictions; and a warning if it has others."""
        if not context.data.has("labels") or not context.task.has_one_class:
            return False, []
        try:
            context.require.labels(self.name)
        except InputError as error:
            return False, [f"The class labels were left out. {error}"]
        return True, []

    def _endings(self, context: Context) -> tuple[Ending | None, Ending | None]:
        """The target, and what it is set against."""
        target, versus = (self._ending(context, given) for given in (self.target, self.versus))
        if target is None and versus is not None and context.task.count == 2:
            target = (1 - versus[0],)
        return target, versus

    def _ending(self, context: Context, given: int | str | None) -> Ending | None:
        if given is None:
            return None
        tokenizer = getattr(context.task.names, "tokenizer", None)
        if tokenizer is None or isinstance(given, int):
            return (context.task.index(given),)
        ids = tuple(tokenizer(given, add_special_tokens=False)["input_ids"])
        if not 0 < len(ids) < (limit := context.model.most_tokens):
            raise InputError(f"{self.name}: a continuation has 1 to {limit - 1} tokens, and {given!r} has {len(ids)}.")
        return ids

    def _readout(self, context: Context, encoder: Encoder) -> Readout:
        positions = Positions(context, encoder.layer, class_token=True)
        return Readout(positions, *self._endings(context))

    def _conventions(self, readout: Readout) -> dict[str, Any]:
        conventions = readout.positions.conventions
        for option, ending in (("target", readout.target), ("versus", readout.versus)):
            if ending is not None:
                conventions[option] = "".join(readout.positions.context.task.names[part] for part in ending)
        return conventions

    def _check_finite(self, context: Context, rows: Tensor) -> None:
        if broken := (~rows.isfinite()).nonzero()[:1, 0].tolist():
            raise InputError(
                f"{self.name}: after an edit, the output is NaN or infinite for {context.data.id(broken[0])}."
            )


@dataclass(frozen=True, eq=False)
class Subjects:
    """The concepts that are edited one at a time, and what they are held against."""

    concepts: list[int]
    names: list[str]
    vectors: Tensor
    ruler: Ruler
    confounding: Confounding
    meaningless: Tensor
    """Their steps."""
    warnings: list[str]

    @property
    def steps(self) -> Tensor:
        """Those of the concepts, and then those within classes of the confounded ones."""
        return self.ruler.steps(torch.cat([self.vectors.to(self.meaningless), self.confounding.vectors]))

    def defined(self, values: Tensor) -> Tensor:
        """... x concepts, with NaN for a vector that has no length."""
        return values.where(self.ruler.lengths(self.vectors) > 0, torch.nan)

    def each(self, name: str, draws: Tensor, sampling: Sampling, **details: Any) -> Score:
        """A score with a row for each concept, of which the largest leads."""
        draws = self.defined(draws)
        details.setdefault("undefined", _NO_LENGTH)
        return Score(name, draws, sampling, better="neither", for_each=self.names, rank=[draws[0].abs()], **details)

    def score(self, context: Context, name: str, values: Tensor, **details: Any) -> Score:
        """The same for the mean of samples x `steps`, with the veto of the steps within classes."""
        count = len(self.names)
        draws = context.resamples.means(values)
        score = self.each(name, draws[:, :count], context.resamples.among(), **details)
        if not self.confounding.is_confounded.any():
            return score
        labels = [""] * (draws.shape[1] - count)
        return self.confounding.vetoed(score, replace(score, draws=draws[:, count:], for_each=labels, rank=()))


class OneAtATime(EditingMetric):
    """Each concept is edited on its own, and so are 20 meaningless vectors."""

    only: Annotated[Sequence[int | str] | int | str, ONE_OR_MORE] | None = None
    """The concepts to edit, by name or index. Default: all, if they are at most 32."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        super().check_set(context, concept_set)
        self._check_reference(context)
        if not self.only and concept_set.count > _MOST_CONCEPTS:
            raise InputError(
                f"{self.name} runs the rest of the model for each concept, and {concept_set} has "
                f"{concept_set.count:,}. With more than {_MOST_CONCEPTS}, list those to edit in `only`."
            )
        self._chosen(concept_set.given_names or list(map(str, range(concept_set.count))))

    def _endings(self, context: Context) -> tuple[Ending | None, Ending | None]:
        target, versus = super()._endings(context)
        if target is None and context.task.count == 2:
            target = (1,)
        return target, versus

    def _chosen(self, names: Sequence[str]) -> list[int]:
        only: Any = self.only
        chosen = []
        for given in only or range(len(names)):
            if isinstance(given, str) and given not in names:
                raise InputError(f"{self.name}: `only` lists the unknown concept {given!r}. {suggestion(given, names)}")
            if isinstance(given, int) and not 0 <= given < len(names):
                raise InputError(f"{self.name}: `only` lists {given}, and the concepts are 0 to {len(names) - 1}.")
            chosen.append(names.index(given) if isinstance(given, str) else given)
        return list(dict.fromkeys(chosen))

    def _subjects(self, positions: Positions, encoder: Encoder, *, as_directions: bool = False) -> Steps[Subjects]:
        """All in one pass over the reference data. `as_directions`, a cluster's centre is seen from the mean."""
        concepts = self._chosen(encoder.names)
        has_decoder = has_codes(encoder.coder)

        def chosen_vectors() -> Steps[Tensor]:
            vectors = yield from concept_vectors(self.name, positions, encoder)
            if as_directions and has_decoder and not encoder.coder.is_sparse:
                vectors = yield from centred_if_clusters(positions, encoder, vectors)
            return vectors[concepts]

        parts: list[Steps[Any]] = [layer_spread(positions), chosen_vectors(), meaningless_vectors(positions, encoder)]
        spread, vectors, meaningless = yield from together(parts)
        ruler = positions.context.work.remembered(("ruler", spread), lambda: Ruler.of(spread))
        confounding = Confounding(np.zeros(len(concepts), bool), spread.covariance[:0])
        if not has_decoder:
            confounding = yield from confounding_of(positions, encoder, concepts)
        warnings = list(confounding.warnings)
        if encoder.probed:
            warnings += positions.context.overlap_warnings()
        if (channels := int(ruler.varies.sum())) < _FEWEST_CHANNELS:
            warnings.append(
                f"The layer is too narrow to beat chance reliably: it varies in {count_of(channels, 'channel')}, so "
                "a meaningless vector often lies close to a concept's."
            )
        names = [encoder.names[concept] for concept in concepts]
        if not encoder.needs_chance:
            meaningless = meaningless[:0]
        return Subjects(concepts, names, vectors, ruler, confounding, ruler.steps(meaningless), warnings)

    def _conventions(self, readout: Readout) -> dict[str, Any]:
        return super()._conventions(readout) | {"baseline": f"{MEANINGLESS} meaningless vectors, edited alike"}
