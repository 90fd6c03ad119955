"""That a model's outputs are class scores, and not the features of a backbone without its classifier."""

import torch
from torch import Tensor, nn

from conceptgauge.data.dataset import Data
from conceptgauge.models.network import Network
from conceptgauge.models.sites import Site
from conceptgauge.models.trial import Trial

_CLASSIFIERS_PLACES = ("fc", "head", "heads", "classifier", "classif", "last_linear")
_NORMALISATIONS = ("layer_norm", "rms_norm", "group_norm", "normalize")
_REMEDY = "Use a model with a classifier; or if they are class scores after all, set the model's `task`."


def doubt_of_classes(network: Network, data: Data) -> str | None:
    """What shows the outputs to be features, as the end of a sentence. A weaker sign becomes a note."""
    model, trial, notes = network.model, network.trial, network.feeder.notes
    outputs = Site("").tensor_in(trial.calls[-1].output)
    makers = [call.module for call in trial.calls if call.output is outputs]
    states_no_classes = any(getattr(module, "num_classes", None) == 0 for module in makers)
    ends_in_linear = any(isinstance(module, nn.Linear) for module in makers)
    is_described = model.task != "auto" or model.output_scale != "auto" or model.class_names
    if is_described or (ends_in_linear and not states_no_classes):
        return None
    returned, lineage = network.with_lineage()
    maker, is_activated = lineage.before_activation(Site("").tensor_in(returned))
    is_sum = maker.name in ("add", "iadd") and [part.ndim for part in maker.arguments] in ([3, 3], [4, 4])
    if _ends_in_an_empty_place(trial, outputs):
        sign = "its classifier was taken out, as by num_classes=0"
    elif maker.name in _NORMALISATIONS:
        sign = "it ends in a normalisation, as an embedding does"
    elif is_sum and is_activated:
        sign = "it ends in a residual block, with no classifier after it"
    else:
        sign = None
    is_doubtful = maker.name == "batch_norm" and is_activated  # some small networks do end so
    if (sign is None and not is_doubtful) or _has_a_label_for_each(data, outputs[0].numel()):
        return None
    if sign is None:
        notes[f"The model ends as a backbone does, yet its outputs were taken for class scores. {_REMEDY}"] = None
        return None
    return f"the model's {outputs[0].numel()} outputs are features: {sign}. {_REMEDY}"


def _ends_in_an_empty_place(trial: Trial, outputs: Tensor) -> bool:
    """Whether the outputs are what an `Identity` in the place of a classifier handed on."""
    for call in trial.calls:
        is_empty = isinstance(call.module, nn.Identity) and call.name.rpartition(".")[2] in _CLASSIFIERS_PLACES
        if is_empty and isinstance(call.output, Tensor) and torch.equal(call.output.flatten(), outputs.flatten()):
            return True
    return False


def _has_a_label_for_each(data: Data, outputs: int) -> bool:
    if data.class_names:
        return len(data.class_names) == outputs
    labels = data.given_labels()
    if labels is None:
        return False
    return bool(labels.size == len(labels) * outputs or labels.max() + 1 == outputs)
