"""`CaCE`: what changing one concept, and nothing else, does to the class probabilities."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import BeforeValidator, Field, model_validator
from torch import Tensor

from conceptgauge.arrays import Array
from conceptgauge.concepts.base import ConceptSet
from conceptgauge.data.dataset import Data
from conceptgauge.data.inputs import Pixels
from conceptgauge.engine.passes import Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Rows
from conceptgauge.errors import InputError, listing, suggestion
from conceptgauge.metrics.base import MOST_NAMED_RESULTS, Metric
from conceptgauge.metrics.influence.cace import counterfactuals
from conceptgauge.metrics.influence.cace.counterfactuals import DUMMY, LABEL, Contrast, float_values
from conceptgauge.metrics.influence.cace.effects import summarise
from conceptgauge.metrics.influence.cace.vae import MOST_INPUT_VALUES, ConditionalVAE, Generator, TrainedVAE
from conceptgauge.models.borrowing import seeded_globals
from conceptgauge.options import Function, load_object
from conceptgauge.results import Outcome
from conceptgauge.stats import seed_for


def _as_generator(given: Any) -> Any:
    if isinstance(given, Mapping) or given == "vae":
        return ConditionalVAE(**({} if given == "vae" else given))
    if isinstance(given, str):
        given = load_object(given)
        given = given if isinstance(given, Generator) else given()
    if given is not None and not isinstance(given, ConditionalVAE | Generator):
        raise ValueError("expected 'vae', or an object with latent_size, encode and decode.")
    return given


class CaCE(Metric):
    """E[f | do(C = b)] - E[f | do(C = a)] on class probabilities, for each class and pair of values.

    Counterfactuals are the data's own pairs, unless `edit` or `generator` is given. It needs no concept set.
    """

    name: ClassVar[str] = "cace"
    dimension: ClassVar[int] = 4

    edit: Function | None = None
    """A function (input, concept, value) that gives the input with that concept set to that value."""
    generator: Annotated[Any, BeforeValidator(_as_generator)] = None
    """`vae`, a `ConditionalVAE` (in a config, a table of its options), or your own generator."""
    method: Literal["dec", "encdec"] = "dec"
    """With a generator: decode random codes both ways, or encode each sample and compare with the sample itself."""
    values: Mapping[str, Annotated[Sequence[Any], Field(min_length=2)]] | None = None
    """For `edit`: each concept's values. Default: those of the data's concept labels."""
    only: Annotated[Sequence[str], Field(min_length=1)] | None = None
    """The concepts to change. Default: all that are binary or categorical."""
    diagnostics: bool = False
    """With a generator: also change the class label, which should matter, and with the VAE a dummy concept, which
    should not."""

    @model_validator(mode="after")
    def _one_source(self) -> Any:
        if self.edit and self.generator is not None:
            raise ValueError("give `edit` or `generator`, not both.")
        if self.values and not self.edit:
            raise ValueError("`values` goes with `edit`.")
        if self.generator is None and (self.diagnostics or self.method != "dec"):
            raise ValueError("`method` and `diagnostics` go with `generator`.")
        if self.concepts:
            raise ValueError("CaCE uses no concept set. To choose among the data's concepts, use `only`.")
        return self

    @property
    def _uses_concepts(self) -> bool:
        return False

    def _check(self, run: Run, sets: Sequence[ConceptSet]) -> None:
        run.network.require_classes(self.name)
        if self.edit is None and self.generator is None:
            self._pairs(run)
            return
        self._values(run)
        if self.generator is None:
            return
        sample = run.network.sample(1)
        if not isinstance(sample, Pixels | Tensor):
            raise InputError(
                f"{self.name}: a generator needs images or tensors as inputs. For texts, use pairs or `edit`."
            )
        if self.diagnostics:
            self._require(run, "labels")
        if isinstance(self.generator, ConditionalVAE):
            if (size := float_values(sample).numel()) > MOST_INPUT_VALUES:
                raise InputError(
                    f"The built-in VAE takes {MOST_INPUT_VALUES:,} values (3 x 64 x 64), not {size:,}. "
                    "Give your own generator."
                )
            if run.fit_data and not (
                run.fit_data.has("concepts") and run.fit_data.concepts.concepts == run.data.concepts.concepts
            ):
                raise InputError("The VAE learns from fit_data, which needs the same concepts and values as the data.")

    def _measure_all(self, run: Run, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
        warnings: list[str] = []
        values = _value_names(run.data)
        if self.edit is None and self.generator is None:
            probabilities = yield from counterfactuals.observed_probabilities(run)
            pairs, source = self._pairs(run), "paired data"
            contrasts = list(counterfactuals.paired_contrasts(pairs, probabilities))
            if lonely := [name for name in self.only or values if name not in set(pairs["concept"])]:
                warnings.append(f"There is no counterfactual pair for {listing(lonely)}, so no effect is given.")
        else:
            choices = self._values(run)
            if self.edit:
                source, making = (
                    "edit function",
                    counterfactuals.intervened_contrasts(run, choices, counterfactuals.edited(self.edit, choices), {}),
                )
            else:
                source, making = (
                    {"dec": "Dec-CaCE", "encdec": "EncDec-CaCE"}[self.method],
                    self._generated(run, choices, values),
                )
                warnings.append("The counterfactuals are generated: the effects are only as good as the generator.")
            parts: list[Steps[Any]] = [counterfactuals.observed_probabilities(run), making]
            probabilities, contrasts = yield from run.together(parts)
        results, table = summarise(run, contrasts, probabilities, values)
        conventions = {
            "counterfactuals": source,
            "output": "probability",
            "n_way": "divided by N - 1",
            "baseline": "directions flipped at random",
        }
        diagnostics = [result for result in results[MOST_NAMED_RESULTS:] if result.score.startswith("effect/(")]
        return {
            "": Outcome(
                results=results[:MOST_NAMED_RESULTS] + diagnostics,
                table=table,
                warnings=warnings,
                conventions=conventions,
            )
        }

    def _pairs(self, run: Run) -> Any:
        data = run.data
        if data.pairs is None and not (data.has("groups") and data.has("concepts")):
            raise InputError(
                f"{self.name} needs counterfactuals: data with pairs (the formats pairs and cebab, or `groups` and "
                "`concepts`), an `edit` function, or a `generator`."
            )
        pairs = run.remembered("pairs", lambda: counterfactuals.pairs_of(data))
        paired = sorted(set(pairs["concept"]))
        if missing := [name for name in self.only or () if name not in paired]:
            raise InputError(
                f"{self.name}: there is no counterfactual pair for {missing[0]!r}. {suggestion(missing[0], paired)}"
            )
        if not paired:
            raise InputError(
                f"{self.name}: there is no counterfactual pair. "
                "Two samples of a group must differ in exactly one concept."
            )
        return pairs[pairs["concept"].isin(self.only or paired)]

    def _values(self, run: Run) -> dict[str, Sequence[Any]]:
        if self.values is None:
            self._require(run, "concepts")
        labelled = () if self.values else run.data.concepts.concepts
        values = dict(
            self.values or {c.name: (0, 1) if c.type == "binary" else c.values for c in labelled if len(c.values) > 1}
        )
        if unknown := [name for name in self.only or () if name not in values]:
            raise InputError(
                f"{self.name}: {unknown[0]!r} is no binary or categorical concept. {suggestion(unknown[0], values)}"
            )
        if not values:
            raise InputError(f"{self.name} needs a binary or categorical concept to change, and the data has none.")
        return {name: values[name] for name in self.only or values}

    def _generated(
        self, run: Run, choices: dict[str, Sequence[Any]], values: dict[str, Array]
    ) -> Steps[list[Contrast]]:
        generator, names, table = self.generator, run.data.concepts.names, run.data.concepts.values
        if isinstance(generator, ConditionalVAE):
            names, table = [*names, DUMMY], _with_dummy(run, run.data)
            generator = yield from run.once(("vae", generator), lambda: _train(run, self.generator))
            if self.diagnostics:
                choices, values[DUMMY] = choices | {DUMMY: (0, 1)}, table[:, -1].astype(int).astype(str)
        elif isinstance(generator, torch.nn.Module):
            run.borrow(generator)
        own = dict(zip(names, table.T, strict=True))
        labels = run.data.labels
        classes = np.unique(labels[labels >= 0])
        if self.diagnostics:
            choices = choices | {LABEL: [run.data.class_name(label) for label in classes]}
            values[LABEL] = np.array([run.data.class_name(label) for label in labels])
            own[LABEL] = np.where(labels < 0, -1, np.searchsorted(classes, labels))
        make = counterfactuals.generated(run, generator, names, table, classes, encode=self.method == "encdec")
        return (
            yield from counterfactuals.intervened_contrasts(run, choices, make, own if self.method == "encdec" else {})
        )


def _value_names(data: Data) -> dict[str, Array]:
    if not data.has("concepts"):
        return {}
    labels = data.concepts
    return {
        concept.name: np.array([*concept.values, None], object)[np.nan_to_num(column, nan=-1).astype(int)]
        for concept, column in zip(labels.concepts, labels.values.T, strict=True)
        if concept.values
    }


def _with_dummy(run: Run, data: Data) -> Array:
    """The concept labels, and a coin flip that has nothing to do with the sample."""
    return np.column_stack([data.concepts.values, run.random("dummy").integers(2, size=len(data))])


def _train(run: Run, options: ConditionalVAE) -> Steps[TrainedVAE]:
    data = run.fit_data or run.data
    state = yield Pass(data, lambda batch: {"inputs": Rows(float_values(batch.inputs))}, inputs=True)
    inputs, labels = torch.as_tensor(state["inputs"]).float(), torch.as_tensor(data.labels)
    counts = [len(concept.values) for concept in data.concepts.concepts]
    classes = max(int(labels.max()), int(run.data.labels.max()), 0) + 1
    with (
        seeded_globals(seed_for(run.seed, "vae"), torch.device("cpu")),
        run.progress.bar("Training the VAE", options.steps) as advance,
    ):
        vae = TrainedVAE(options, inputs, [*counts, 2], classes, pixels=isinstance(run.network.sample(1), Pixels))
        vae.fit(inputs, torch.as_tensor(_with_dummy(run, data)).float(), labels, advance)
    return vae
