"""`LiveModel`: what a metric can do with a model that runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from torch import Tensor, nn

from conceptgauge.data.inputs import Inputs
from conceptgauge.engine.sources import LiveSource
from conceptgauge.errors import InputError
from conceptgauge.models.borrowed_state import kept_attributes, swap_tensors
from conceptgauge.models.heads import Head
from conceptgauge.models.layout import Layer
from conceptgauge.models.model_inputs import Prepared
from conceptgauge.models.network import Precision
from conceptgauge.models.receptive_field import receptive_field
from conceptgauge.models.token_head import TokenHead
from conceptgauge.models.tokens import Tokens
from conceptgauge.models.trace import Needs, Trace
from conceptgauge.utilities.arrays import Array


class LiveModel:
    """The model of a run, as `context.model` gives it: for running it on changed inputs, or from a layer onward.

    Attributes:
        module: The network, frozen and in evaluation mode. Change it only within `altered`.
        device: Where it takes its inputs, and where its traces are.
        image_size: The (height, width) of its images; None if it takes something else.
        max_length: The most tokens that a text can have.
    """

    def __init__(self, source: LiveSource, head_rows: int | None) -> None:
        self._head_rows = head_rows
        self._source = source
        self._network = source.network
        self._heads: dict[Layer, Head] = {}
        self._token_heads: dict[Layer, TokenHead] = {}
        self.module: nn.Module = source.network.module
        self.device = source.device
        self.image_size = source.network.trial.image_size
        self.max_length = source.network.model.max_length

    @property
    def most_tokens(self) -> int:
        """How many tokens fit in one input: the least of `max_length` and the tokenizer's and the model's limits."""
        return self._network.feeder.most_tokens

    def sample(self, count: int) -> Inputs:
        """A batch of the data's first inputs, to try something on before the long pass."""
        return self._network.sample(count)

    def prepare(self, inputs: Inputs) -> Prepared:
        """What the module is called with: normalised pixels, or tokens. They are new tensors, free to change."""
        return self._network.feeder.prepare(inputs)

    def trace(self, inputs: Inputs, needs: Needs, targets: Tensor | None = None) -> Trace:
        """Run the model on some inputs, through the cache. `targets` are for gradients with the target `given`."""
        return self._source.trace(inputs, needs, targets, None)

    def trace_prepared(
        self, prepared: Prepared, needs: Needs, targets: Tensor | None = None, *, graph: bool = False
    ) -> Trace:
        """The same from prepared inputs, and never cached. With `graph`, the trace is differentiable in them."""
        return self._network.trace(prepared, needs, targets, graph=graph)

    def head(self, layer: Layer) -> Head:
        """The rest of the model after a layer."""
        if layer not in self._heads:
            self._heads[layer] = Head(self._network, layer, self._head_rows)
        return self._heads[layer]

    def token_head(self, layer: Layer) -> TokenHead:
        """Under `next_token`: the rest of the model after a layer, up to the logits at every position."""
        self._source.task.require("A metric")
        if layer not in self._token_heads:
            self._token_heads[layer] = TokenHead(self._network, layer)
        return self._token_heads[layer]

    def tokens(self, inputs: Inputs) -> Tokens | None:
        """The `ids` of texts, and masks such as `is_counted`. None if the model takes no token ids."""
        return self._network.feeder.tokens(self.prepare(inputs))

    def shared_start_of(self, text: str) -> str:
        """The beginning of a text that does not count, since all texts share it."""
        feeder = self._network.feeder
        for start in feeder.rules.shared_starts:
            (whole,) = feeder.whole_texts([text])
            shared = start[feeder.first_token is not None :]
            if len(whole.spans) and whole.ids[: len(shared)].tolist() == shared:
                return text[: whole.spans[len(shared) - 1][1]]
        return ""

    def token_spans(self, texts: list[str]) -> Array:
        """samples x tokens x 2: where each token starts and ends in its text."""
        feeder = self._network.feeder
        if not getattr(feeder.known_tokenizer, "is_fast", False):
            raise InputError("Labels of words need a fast Hugging Face tokenizer, which says where each token is.")
        tokens = feeder.tokenize(texts, spans=True)
        assert isinstance(tokens, dict)
        return tokens["offset_mapping"].numpy()

    def gives_cosines(self, layer: Layer) -> bool:
        """Whether the operations that make a layer show its values to be cosine similarities."""
        return self._network.gives_cosines(layer.site)

    def cell_geometry(self, layer: Layer) -> tuple[Array, Array] | None:
        """The jump between the receptive fields of a layer's cells, and the first one's centre, as (x, y) in pixels.

        It is None if they cannot be derived from the operations that the model runs.
        """
        axes = receptive_field(self._network, layer)
        if axes is None:
            return None
        rows, columns = axes
        return np.array([columns.jump, rows.jump]), np.array([columns.centre, rows.centre])

    def token_grid(self, tokens: int) -> tuple[tuple[int, int] | None, int]:
        """The grid of patches that this many tokens form, if any, and how many tokens come before it."""
        return self._network.trial.token_grid(tokens)

    @contextmanager
    def altered(
        self, *, weights: Callable[[Tensor], Tensor] | None = None, precision: Precision | None = None
    ) -> Iterator[None]:
        """A block in which the model is different. Whatever is set on its submodules is undone afterwards.

        Args:
            weights: From each parameter to the one to use instead. It must not change its argument.
            precision: `bfloat16` or `float16`, to run under autocast.
        """
        network = self._network
        if precision is not None and precision == network.half_weights:
            raise InputError(
                f"The model's weights are in {precision} already, so running it in {precision} changes nothing. "
                "Leave the run's `precision` and the model's `dtype` out, so that it runs in float32."
            )
        own_precision = network.precision
        was_altered = network.is_altered
        with kept_attributes(self.module):
            try:
                network.precision = precision or own_precision
                network.is_altered = True
                if weights is not None:
                    swap_tensors(self.module, weights)
                yield
            finally:
                network.precision = own_precision
                network.is_altered = was_altered
