"""`ConceptSet`: a concept kind under its name in one run."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from conceptgauge.engine.context import Context
from conceptgauge.engine.passes import Steps, as_steps
from conceptgauge.errors import InputError, count_of
from conceptgauge.models.layout import Layer
from conceptgauge.protocol.concepts import Concepts, Outline
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.protocol.given_tensors import model_attribute, to_tensor
from conceptgauge.utilities.options import load_object


class ConceptSet:
    """A concept kind under its name in one run, checked but perhaps not fitted yet. A metric's checks receive it.

    Attributes:
        name: Its name in the run.
        concepts: The kind, with its options.
        layer: The layer that it reads.
        count: How many concepts it has.
        given_names: Their names, if they have any.
        known: Its `Encoder` if it needs no fitting, else None.
        has_decoder: Whether it has its own way back to the layer.
        reconstructs: Whether its coder's `decode_rows` works, as it also does for a dictionary that normalises.
        is_sparse: Whether it is a dictionary whose codes are kept sparse.
        has_examples: Whether its vectors come from examples.
        has_fixed_order: Whether a concept means the same in another fit, or in another model.

    Examples:
        >>> class FewConcepts(cg.Metric):
        ...     name, dimension = "few", 3
        ...     def check_set(self, context, concept_set):
        ...         if concept_set.count > 10:
        ...             raise cg.InputError(f"{concept_set} has too many concepts.")
    """

    def __init__(self, name: str, concepts: Concepts, context: Context) -> None:
        self.name = name
        self.concepts = concepts
        self._context = context
        try:
            self.layer = concepts.find_layer(context)
            prepared = concepts.prepare_concepts(context, self.layer)
            if not isinstance(prepared, Encoder | Outline):
                raise InputError(f"prepare_concepts must give an Encoder or an Outline; got {type(prepared).__name__}.")
            self.count = prepared.count
            _check_names(concepts.names, self.count)
            self._predictor = _predictor(concepts.predictor, context, self.layer, self.count)
        except InputError as error:
            raise InputError(f"Concept set {name!r}: {error}") from error
        self.known: Encoder | None = None
        self.given_names: Sequence[str] | None = concepts.names
        if isinstance(prepared, Encoder):
            self.known = self._completed(prepared)
            prepared = _outline_of(self.known)
        self.given_names = concepts.names or prepared.names
        self.has_fixed_order = prepared.names is not None
        self.has_decoder = prepared.has_decoder
        self.reconstructs = self.has_decoder or (self.known is not None and self.known.coder.reconstructs)
        self.is_sparse = self.known is not None and self.known.coder.is_sparse
        self.has_examples = prepared.has_examples

    def __str__(self) -> str:
        return f"the concept set {self.name!r}"

    def fitted(self, draw: int = 0) -> Steps[Encoder]:
        """The encoder. It is fitted once, whoever asks. Each `draw` above 0 is another fit, on resampled data."""

        def fit() -> Steps[Encoder]:
            if self.known is not None:
                return self.known
            encoder = yield from as_steps(self.concepts.fit_concepts(self._context.redrawn(draw), self.layer))
            if not isinstance(encoder, Encoder) or encoder.count != self.count:
                raise InputError(f"Fitting {self} must give an Encoder of {count_of(self.count, 'concept')}.")
            return self._completed(encoder)

        return self._context.work.once(("concepts", self, draw), fit)

    def within(self, context: Context) -> "ConceptSet":
        """The same concepts in a run of another model."""
        return context.work.remembered(("concept set", self), lambda: ConceptSet(self.name, self.concepts, context))

    def require_maps(self, user: str) -> tuple[int, int]:
        """The rows and columns of its maps. Without any, it refuses in the name of `user`."""
        if self.layer.grid is None:
            raise InputError(
                f"{user} needs maps, but {self.layer} of {self} has no grid of positions. Choose a layer that has, "
                "set `grid` for its tokens, or list the sets that this metric is for in its `concepts`."
            )
        return self.layer.grid

    def _completed(self, encoder: Encoder) -> Encoder:
        """With the options that all kinds share, and on the layer's device."""
        return replace(
            encoder,
            coder=encoder.coder.to(self.layer.device, self.layer.dtype),
            meaningless=encoder.meaningless and encoder.meaningless.to(self.layer.device, self.layer.dtype),
            given_names=self.given_names or encoder.given_names,
            predictor=self._predictor or encoder.predictor,
            needs_chance=encoder.needs_chance and self._context.intervals,
            concept_set=self,
        )


def _outline_of(encoder: Encoder) -> Outline:
    return Outline(
        count=encoder.count,
        names=encoder.given_names,
        has_decoder=encoder.coder.decoder is not None,
        has_examples=encoder.examples is not None,
    )


def _check_names(names: Sequence[str] | None, count: int) -> None:
    if names is None:
        return
    if len(names) != count:
        raise InputError(f"there are {count_of(count, 'concept')} but {count_of(len(names), 'name')}.")
    for name, times in Counter(names).items():
        if times > 1:
            raise InputError(f"the name {name!r} is used twice.")


def _predictor(given: Any, context: Context, layer: Layer, count: int) -> Callable[[Tensor], Tensor] | None:
    if given is None:
        return None
    if isinstance(given, str) and ".py:" in given:
        given = load_object(given)
    elif isinstance(given, str):
        given = model_attribute(context, given)
    weights = None
    if not callable(given):
        weights = to_tensor(given, "predictor").to(layer.device, layer.dtype)

    def predict(scores: Tensor, device: torch.device | str = layer.device) -> Tensor:
        if weights is not None:
            outputs = scores @ weights.T
        elif isinstance(given, nn.Module):
            outputs = given(scores.to(next(given.parameters(), scores))).to(scores)
        else:
            outputs = torch.as_tensor(given(scores.to(device))).to(scores)
        if context.task.name == "binary" and outputs.numel() == len(outputs):
            return replace(context.task, given_as="logits").read(outputs.reshape(-1, 1))
        return outputs

    trial = torch.ones(2, count, device=layer.device, dtype=layer.dtype)
    try:
        predict(trial)
    except (RuntimeError, ValueError, TypeError):  # a function may hold tensors that stay on the CPU
        predict = partial(predict, device="cpu")
    try:
        shape = tuple(predict(trial).shape)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"the predictor failed on the scores of {count_of(count, 'concept')}: {error}") from error
    is_only_head = not (context.has_model or context.task.count) and len(shape) == 2  # no outputs were saved
    if shape != (2, shape[1] if is_only_head else context.task.count):
        raise InputError(
            f"the predictor gives shape {shape} for 2 samples, but the model has {context.task.count} classes."
        )
    return predict
