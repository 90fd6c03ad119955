"""The settings of a model that follow from the concept sets."""

from collections.abc import Mapping

from conceptgauge.errors import InputError
from conceptgauge.models.model import Model
from conceptgauge.protocol.concepts import Concepts


def model_for(model: Model, concepts: Mapping[str, Concepts]) -> Model:
    """The model, starting its texts as the concepts need unless the user says otherwise."""
    stated = {kind.prepend_bos for kind in concepts.values()} - {None}
    if model.prepend_bos is not None or not stated:
        return model
    if len(stated) > 1:
        raise InputError(
            "Some concept sets were made on texts with a BOS token and some without. "
            "Evaluate them in separate runs, or choose with the model's `prepend_bos`."
        )
    return model.model_copy(update={"prepend_bos": stated.pop()})
