"""`CaCE`: what changing one concept, and nothing else, does to the model's outputs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import pandas as pd
from pydantic import BeforeValidator, Field, model_validator

from conceptgauge.core import Batch, ConceptSet, Context, InputError, Metric, Outcome, Steps, together
from conceptgauge.data.inputs import Inputs
from conceptgauge.errors import listing, suggestion
from conceptgauge.metrics.influence.cace import counterfactuals
from conceptgauge.metrics.influence.cace.artefacts import artefact_outcome
from conceptgauge.metrics.influence.cace.effects import effects_outcome
from conceptgauge.metrics.influence.cace.generators import check_generator, generated_contrasts
from conceptgauge.metrics.influence.cace.image_edits import Fill, ImageEdit, Paste
from conceptgauge.metrics.influence.cace.vae import ConditionalVAE, Generator
from conceptgauge.utilities.options import load_object, load_reference


def _as_edit(given: Any) -> Any:
    if isinstance(given, Mapping):
        if given.get("kind") not in ("paste", "fill"):
            raise ValueError(f"its `kind` must be 'paste' or 'fill'; got {given.get('kind')!r}.")
        return Paste(**given) if given["kind"] == "paste" else Fill(**given)
    given = load_reference(given)
    if given is not None and not callable(given) and not isinstance(given, ImageEdit):
        raise ValueError("expected a function, or a table whose `kind` is 'paste' or 'fill'.")
    return given


def _as_generator(given: Any) -> Any:
    if isinstance(given, Mapping):
        return ConditionalVAE(**given)
    if given == "vae":
        return ConditionalVAE()
    if isinstance(given, str):
        given = load_object(given)
        if not isinstance(given, Generator):
            given = given()
    if given is not None and not isinstance(given, ConditionalVAE | Generator):
        raise ValueError("expected 'vae', or an object with latent_size, encode and decode.")
    return given


class CaCE(Metric):
    """E[f | do(C = b)] - E[f | do(C = a)], for each class and pair of values.

    f is a class's probability, or a regression's output. Counterfactuals are the data's own pairs, unless `edit` or
    `generator` is given. It needs no concept set.

    Examples:
        >>> model = cg.Model(torch.nn.Linear(2, 1), task="regression")
        >>> model.source.weight.data = torch.tensor([[3.0, 1.0]])
        >>> def switch(features, concept, value):
        ...     return torch.tensor([value, features[1]])
        >>> report = cg.evaluate(model, torch.rand(20, 2), metrics=[cg.CaCE(edit=switch, values={"first": [0, 1]})])
        >>> round(report["cace"]["effect/first"].value, 3)
        3.0
    """

    name: ClassVar[str] = "cace"
    dimension: ClassVar[int] = 4
    depends_on: ClassVar = {}

    edit: Annotated[Any, BeforeValidator(_as_edit)] = None
    """A function (input, concept, value) that gives the input with that concept set to that value. Or a built-in edit
    of images, beside a placebo: `{kind = "paste", patch = "logo.png", at = [x, y]}` or
    `{kind = "fill", mask = "ruler"}`."""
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
        if isinstance(self.edit, ImageEdit) and (self.values or self.only):
            raise ValueError("a built-in `edit` changes one thing, so it takes no `values` or `only`.")
        if self.values and not self.edit:
            raise ValueError("`values` goes with `edit`.")
        if self.generator is None and (self.diagnostics or self.method != "dec"):
            raise ValueError("`method` and `diagnostics` go with `generator`.")
        if self.concepts:
            raise ValueError("CaCE uses no concept set. To choose among the data's concepts, use `only`.")
        return self

    @property
    def needs_concepts(self) -> bool:
        return False

    @property
    def _uses_pairs(self) -> bool:
        return self.edit is None and self.generator is None

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        if not self._uses_pairs:
            context.require.model(f"{self.name} with `edit` or `generator`")
        context.task.require(self.name, "prediction")
        if self._uses_pairs:
            self._matched(context)
        elif isinstance(self.edit, ImageEdit):
            self.edit.check(context)
        else:
            self._choices(context)
        if self.generator is not None:
            check_generator(context, self.generator, diagnostics=self.diagnostics)

    def measure_run(self, context: Context, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
        if isinstance(self.edit, ImageEdit):
            return {"": (yield from artefact_outcome(context, self.edit))}
        warnings = []
        labelled_values = counterfactuals.value_names(context.data)
        observing = counterfactuals.observed_outputs(context)
        if self._uses_pairs:
            source = "paired data"
            matched = self._matched(context)
            outputs = yield from observing
            contrasts = counterfactuals.paired_contrasts(matched, outputs)
            paired = set(matched["concept"])
            if unpaired := [name for name in self.only or labelled_values if name not in paired]:
                warnings.append(f"There is no counterfactual pair for {listing(unpaired)}, so no effect is given.")
        else:
            choices = self._choices(context)

            def edited(batch: Batch, concept: str, code: int) -> Inputs:
                return batch.edited(lambda item, _sample: self.edit(item, concept, choices[concept][code]))

            if self.edit:
                source = "edit function"
                making = counterfactuals.intervened_contrasts(context, choices, edited, {})
            else:
                source = {"dec": "Dec-CaCE", "encdec": "EncDec-CaCE"}[self.method]
                options = {"encodes": self.method == "encdec", "diagnostics": self.diagnostics}
                making = generated_contrasts(context, self.generator, choices, labelled_values, **options)
                warnings.append("The counterfactuals are generated: the effects are only as good as the generator.")
            parts: list[Steps[Any]] = [observing, making]
            outputs, contrasts = yield from together(parts)
        conventions = {
            "counterfactuals": source,
            "output": context.task.word_for("probability"),
            "n_way": "divided by N - 1",
            "baseline": "directions flipped at random",
        }
        outcome = effects_outcome(context, contrasts, outputs, labelled_values)
        return {"": replace(outcome, warnings=warnings, conventions=conventions)}

    def _matched(self, context: Context) -> pd.DataFrame:
        data = context.data
        if data.pairs is None and not (data.has("groups") and data.has("concepts")):
            raise InputError(
                f"{self.name} needs counterfactuals: data with pairs (the formats pairs and cebab, or `groups` and "
                "`concepts`), an `edit` function, or a `generator`."
            )
        matched = context.work.remembered("matched samples", lambda: counterfactuals.matched_samples(data))
        paired = sorted(set(matched["concept"]))
        self._check_only(paired, "there is no counterfactual pair for {!r}")
        if not paired:
            raise InputError(
                f"{self.name}: there is no counterfactual pair. "
                "Two samples of a group must differ in exactly one concept."
            )
        return matched[matched["concept"].isin(self.only or paired)]

    def _choices(self, context: Context) -> dict[str, Sequence[Any]]:
        """The values to give each concept."""
        choices = dict(self.values or {})
        if not choices:
            context.require.annotation(self.name, "concepts")
            for concept in context.data.concepts.concepts:
                if len(concept.values) > 1:
                    choices[concept.name] = (0, 1) if concept.type == "binary" else concept.values
        self._check_only(choices, "{!r} is no binary or categorical concept")
        if not choices:
            raise InputError(f"{self.name} needs a binary or categorical concept to change, and the data has none.")
        return {name: choices[name] for name in self.only or choices}

    def _check_only(self, known: Collection[str], problem: str) -> None:
        for name in self.only or ():
            if name not in known:
                raise InputError(f"{self.name}: {problem.format(name)}. {suggestion(name, known)}")
