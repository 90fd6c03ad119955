"""Worlds for every score that gets a verdict: each with nothing to find, and with a planted effect.

A synthetic world is a function of a `Trial`, and its planted effect is large. A real world also gets a `RealLayer`, and
its effect is moderate. Both yield results under the name of a variant, which in a real world is the kind of
meaningless explanation. Where one concept of many is planted, it is the first, and is named "0".

    @real_world("cnn", "vit", "lm")
    def real_example(trial: Trial, layer: RealLayer) -> Found:
        drawn, fit = layer.draw(trial)
        for kind, concepts in meaningless.explanations(trial, fit).items():
            yield kind, trial.evaluate(layer.model(), drawn.data(), [metric], concepts=concepts, fit_data=fit.data())

| File | Has |
|---|---|
| `trials` | `Trial`, and the decorators that list a world |
| `layers` | The real layers, draws from them, and their cheap models |
| `language` | Whole sentences, for the task `next_token` |
| `meaningless` | Explanations and labels that mean nothing |
| `dictionaries`, `edits`, `influence`, `labels`, `maps`, `transcoders`, `words` | The worlds |
| `rivals` | The worlds of the second verdict |
"""

from worlds import dictionaries, edits, influence, labels, maps, rivals, transcoders, words
from worlds.trials import WORLDS, Trial

__all__ = ["WORLDS", "Trial", "dictionaries", "edits", "influence", "labels", "maps", "rivals", "transcoders", "words"]
