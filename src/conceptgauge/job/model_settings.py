"""The settings of a model that follow from the texts that the concept sets were made on."""

from collections.abc import Mapping
from typing import Any

from conceptgauge.errors import InputError
from conceptgauge.models.model import Model
from conceptgauge.models.tokens import EVERY_POSITION, TrainingTexts
from conceptgauge.protocol.concepts import Concepts


def training_texts_of(model: Model, concepts: Mapping[str, Concepts]) -> TrainingTexts:
    """The texts that suit all the concept sets. The model's own `prepend_bos` wins."""
    texts = [kind.training_texts for kind in concepts.values()]
    starts = {own.prepend_bos for own in texts} - {None}
    if model.prepend_bos is not None:
        starts = {model.prepend_bos}
    if len(starts) > 1:
        raise InputError(
            "Some concept sets were made on texts with a BOS token and some without. "
            "Evaluate them in separate runs, or choose with the model's `prepend_bos`."
        )
    slices = [own.positions for own in texts if own.positions != EVERY_POSITION]
    if any(other != slices[0] for other in slices):
        raise InputError("The dictionaries have different values of seqpos_slice. Evaluate them in separate runs.")
    return TrainingTexts(
        prepend_bos=next(iter(starts), None),
        context_size=min((own.context_size for own in texts if own.context_size), default=None),
        positions=next(iter(slices), EVERY_POSITION),
    )


def model_for(model: Model, texts: TrainingTexts) -> Model:
    """The model, starting and ending its texts as the concepts need unless the user says otherwise."""
    changes: dict[str, Any] = {"prepend_bos": texts.prepend_bos}
    if texts.context_size is not None and "max_length" not in model.model_fields_set:
        changes["max_length"] = min(model.max_length, texts.context_size)
    return model.model_copy(update=changes)
