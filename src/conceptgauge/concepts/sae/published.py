"""What a dictionary's settings say of the model, the layer and the texts that it is for."""

import re
from abc import abstractmethod
from pathlib import Path

import torch

from conceptgauge.concepts.sae.layouts import Settings
from conceptgauge.core import Concepts, Context, InputError, Layer, Needs
from conceptgauge.models.fast_paths import unwrapped
from conceptgauge.models.tokens import TrainingTexts

# Parts of a model's name that TransformerLens and the hub write differently.
_OPTIONAL_IN_NAMES = re.compile(r"^meta-|(?<=gpt2)-small$|-hf$|-v0\.1$|[^a-z0-9]")


class Published(Concepts):
    """A dictionary that may come with settings, as files or as a live object."""

    other_model: bool = False
    """Score it on another model than its settings name, such as a fine-tuned one."""

    @property
    @abstractmethod
    def _settings(self) -> Settings | None: ...

    @property
    def training_texts(self) -> TrainingTexts:
        if self._settings is None:
            return TrainingTexts()
        return self._settings.texts

    def find_layer(self, context: Context) -> Layer:
        layer = super().find_layer(context)
        own_layer = self._own_layer(context)
        if own_layer is None or not own_layer.site.layer.endswith("hook_resid_mid"):
            return layer
        # A norm's input has the stream's values, but only the stream itself also leads around the MLP.
        return own_layer if _hold_the_same(context, layer, own_layer) else layer

    def _layer_at(self, hook: str, context: Context, side: str | None = None) -> Layer:
        """A hook is a name of TransformerLens's, or that of a module in the model or in its base model."""
        module = context.model.module
        in_base_model = f"{getattr(module, 'base_model_prefix', '')}.{hook}"
        if in_base_model in dict(module.named_modules()):
            hook = in_base_model
        if self.layer is not None:  # then the other options describe that layer
            return context.layer(hook)
        return context.layer(hook, call=self.call, output=side or self.output, layout=self.layout, grid=self.grid)

    def _own_layer(self, context: Context) -> Layer | None:
        if self._settings is None or self._settings.hook is None or not context.has_model:
            return None
        try:
            return self._layer_at(self._settings.hook, context)
        except InputError:
            return None

    def _checked_fit(self, settings: Settings, context: Context, layer: Layer) -> list[str]:
        """Refuse another model. It returns a warning for each lesser doubt."""
        if not context.has_model:
            return []
        warnings = self._checked_model(context, settings.model_name)
        own_layer = None if settings.is_transcoder else self._own_layer(context)
        if own_layer is not None and not _hold_the_same(context, layer, own_layer):
            warnings.append(f"The dictionary's files say that it is for {own_layer}, but it is evaluated at {layer}.")
        if settings.texts.prepend_bos and layer.is_padded and context.task.name != "next_token":
            tokens = context.model.tokens(context.model.sample(1))
            if tokens is not None and not tokens.is_special[tokens.is_first].all():
                warnings.append(
                    "The dictionary was trained on texts that start with a BOS token, and these do not. "
                    "They get one under the task 'next_token', which needs the model with its language head."
                )
        return warnings

    def _checked_model(self, context: Context, trained_on: str | None) -> list[str]:
        name = str(getattr(unwrapped(context.model.module), "name_or_path", "") or "")
        if not name or not trained_on:
            return []
        if _plain_name(Path(trained_on).name) in map(_plain_name, re.split(r"[/\\]|--", name)):
            return []
        mismatch = f"The dictionary was trained on {trained_on!r}, but the model is {name!r}."
        if self.other_model:
            return [mismatch]
        if Path(name).exists() or Path(trained_on).is_absolute():
            return [f"{mismatch} A folder's name does not show whether that is the same model."]
        raise InputError(f"{mismatch} Use that model; or to score it here all the same, set other_model=True.")


def _plain_name(name: str) -> str:
    return _OPTIONAL_IN_NAMES.sub("", name.lower())


def _hold_the_same(context: Context, layer: Layer, other: Layer) -> bool:
    """One block's output is the next one's input, so the values decide and not the names."""
    if layer == other:
        return True
    trial = context.trial(Needs([layer, other]))
    values, other_values = trial.features(layer).values, trial.features(other).values
    return values.shape == other_values.shape and bool(torch.dist(values, other_values) <= 1e-5 * values.norm())
