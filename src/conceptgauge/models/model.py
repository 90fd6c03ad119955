"""`Model`: a network and how to feed and read it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, model_validator
from torch import nn

from conceptgauge.models.tasks import TaskName
from conceptgauge.utilities.options import ONE_OR_MORE, ExistingPath, Frame, Function, Options

SAVED = "saved"


class Normalization(Options):
    """What pixels from 0 to 1 are shifted and divided by, for each channel."""

    mean: Annotated[Sequence[float], Field(min_length=1)]
    std: Annotated[Sequence[PositiveFloat], Field(min_length=1)]


class Model(Options):
    """A network, and how to feed and read it. Where the defaults suit, pass the module or source itself.

    Examples:
        >>> model = cg.Model(torch.nn.Linear(8, 3), task="multilabel", class_names=["cat", "dog", "sofa"])
    """

    source: nn.Module | str = Field(kw_only=False)
    """A module, `timm:NAME`, `hf:NAME` (a hub name or a folder), or `file.py:function`, which runs that file.
    `saved` stands for no model: the data then brings its saved activations."""
    task: Literal["auto", "next_token"] | TaskName = "auto"
    """`classification`, `binary`, `multilabel`, `regression`, or `next_token` for a causal language model. `auto` goes
    by the model's own config and by the labels, and is classification if they show nothing else."""
    arguments: Mapping[str, Any] = Field(default_factory=dict)
    """Keyword arguments for `timm.create_model`, `from_pretrained` or the function."""
    weights: ExistingPath | None = None
    """A state dict (safetensors, or a file from `torch.save`) to load into a model built from a source."""
    normalize: Literal["imagenet", "none"] | Normalization | Mapping[str, Sequence[float]] | None = None
    """For pixels in [0, 1]: `imagenet`, `none`, or a `mean` and a `std`. Default: the model's own."""
    transform: Function | None = None
    """Your own function from a Pillow image to the model's float tensor, such as a torchvision `Compose`. It takes the
    place of `normalize` and of the data's `size` and `resize`."""
    tokenizer: Any = None
    """For texts: a Hugging Face tokenizer, `hf:NAME`, or a function from texts to inputs. Default: the model's own."""
    max_length: Annotated[int, Field(ge=1, le=2**24)] = 512
    """The most tokens of one sample, within the model's and the tokenizer's limits. Unless it is given, a dictionary's
    `context_size` lowers it. Longer texts become windows under `next_token`, and are cut otherwise."""
    prepend_bos: bool | None = None
    """For `next_token`: whether each text runs after a BOS token. Default: yes, unless a dictionary's files say no."""
    roles: Annotated[Sequence[str], ONE_OR_MORE, Field(min_length=1)] | None = None
    """In conversations: the roles whose messages count. Default: all but `system`."""
    output: int | str | None = None
    """Which item of a tuple or dict holds the class outputs. Default: the first, or `logits`."""
    output_scale: Literal["auto", "logits", "probabilities"] = "auto"
    """What the outputs are. `auto` takes rows that sum to 1, and what a sigmoid gives under the tasks `binary` and
    `multilabel`, as probabilities."""
    class_names: Sequence[str] | None = None
    """A name for each output. Default: the model's own, else the data's."""
    zero_shot: Frame | None = None
    """For an image-text model such as CLIP or SigLIP: a text like `a photo of a {}`. The outputs are then the model's
    own logits for each of the `class_names` in that text."""
    heads: Mapping[str, Function] = Field(default_factory=dict)
    """For a layer's name, a function from that layer's output to the model's. Default: cut from the model."""
    allow: Sequence[Literal["randomness", "batch_effects", "untrained_weights"]] = ()
    """Faults to measure in spite of, with a warning: values that differ from run to run, that depend on the other
    samples of a batch, or that come from weights which the checkpoint lacks."""

    @model_validator(mode="after")
    def _options_agree(self) -> Any:
        if self.transform is not None and self.normalize is not None:
            raise ValueError("a transform gives the model's input itself, so leave normalize out.")
        if self.output_scale == "probabilities" and self.task == "regression":
            raise ValueError("the task 'regression' uses outputs as they are, so leave output_scale out.")
        if self.task == "next_token" and (self.output_scale == "probabilities" or self.class_names or self.heads):
            raise ValueError(
                "the task 'next_token' reads logits of tokens; leave output_scale, class_names and heads out."
            )
        return self
