"""Trial runs that show what a model's outputs are, from which its task is found."""

from torch import Tensor

from conceptgauge.data.batches import trial_samples
from conceptgauge.data.dataset import Data
from conceptgauge.errors import InputError
from conceptgauge.models.assumptions.class_scores import doubt_of_classes
from conceptgauge.models.fast_paths import config_of
from conceptgauge.models.lineage import Maker
from conceptgauge.models.log_probabilities import LogitCatcher
from conceptgauge.models.network import Network
from conceptgauge.models.output_choice import doubt_of_first
from conceptgauge.models.sites import describe
from conceptgauge.models.task_finding import OutputSigns, find_task
from conceptgauge.models.trial import TRIAL_SAMPLES


def with_task_found(network: Network, data: Data) -> Network:
    """The network, once it has been given the task that its outputs and the data's labels show."""
    if network.unembedding is None:  # a language model's task is known from the start
        network.task, notes = find_task(network.model, _output_signs(network, data), data)
        network.feeder.notes.update(dict.fromkeys(notes))
    return network


def _output_signs(network: Network, data: Data) -> OutputSigns:
    trial, absence = _trial_outputs(network, data)

    def made_by() -> Maker | None:
        returned, lineage = network.with_lineage()
        return lineage.made_by(network.output_site.tensor_in(returned))

    def shows_logits() -> bool:
        with LogitCatcher() as catcher:
            returned = network.returned_at(trial_samples(data, TRIAL_SAMPLES))
        return catcher.behind(network.own_outputs(returned)) is not None

    return OutputSigns(
        trial,
        absence,
        at=lambda samples: network.own_outputs(network.returned_at(samples)),
        made_by=made_by,
        shows_logits=shows_logits,
        problem_type=getattr(config_of(network.module), "problem_type", None),
    )


def _trial_outputs(network: Network, data: Data) -> tuple[Tensor | None, str]:
    """The class outputs on the trial batch, or else what there is in their place."""
    returned = network.trial.calls[-1].output
    if network.model.output is not None or network.model.zero_shot is not None:
        return network.own_outputs(returned), ""
    if network.tower(network.prepared()) is not None:
        return None, "it is an image-text model, which gives embeddings and has no classes. Set its `zero_shot`."
    try:
        outputs = network.own_outputs(returned)
    except InputError:
        remedy = "Use a model with a classifier, or set the model's `output`."
        return None, f"the model returns {describe(returned)}. {remedy}"
    if doubt := doubt_of_first(network, data) or doubt_of_classes(network, data):
        return None, doubt
    return outputs, ""
