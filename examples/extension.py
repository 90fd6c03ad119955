"""A fitted concept kind and a two-pass metric with gradients, written outside the package. See extension.toml."""

import numpy as np
import pandas as pd
import torch

import conceptgauge as cg
from conceptgauge import core


class Exemplars(cg.Concepts):
    """Each concept is the direction from the mean activation to that of one sample of the fit data."""

    kind = "exemplars"
    count: int = 3

    def prepare_concepts(self, context, layer):
        context.require.fit_data(self.kind)
        return core.Outline(count=self.count)

    def fit_concepts(self, context, layer):
        def update(batch):
            return {"means": cg.Rows(batch.features(layer).mean())}

        state = yield core.Pass(context.fit_data, update, core.Needs([layer]))
        means = torch.as_tensor(state["means"][context.random.resampled(len(context.fit_data))])
        exemplars = context.random("exemplars").choice(len(means), self.count, replace=False)
        vectors = torch.nn.functional.normalize(means[exemplars] - means.mean(0))
        return core.Encoder(layer=layer, coder=core.LinearCoder(vectors), count=self.count, fitted_on_fit_data=True)


class Contribution(cg.Metric):
    """(score - its mean over the data) x the output's derivative along the concept, for each sample's top output."""

    name = "contribution"
    dimension = 4
    needs_model = True

    def check_run(self, context, sets):
        context.task.require_explained(self.name, "Give a model with one output.")

    def measure_set(self, context, encoder):
        if encoder.coder.directions is None:
            raise cg.InputError(f"{self.name} needs concepts that are directions.")
        first = yield core.Pass(
            context.data, lambda batch: {"sum": cg.Sum(encoder.scores(batch).sum(0))}, encoder.needs
        )
        mean_scores = first["sum"] / len(context.data)
        gradient = core.Gradient(encoder.layer, "predicted")

        def update(batch):
            slopes = batch.gradient(gradient).total() @ encoder.coder.directions.T
            return {"parts": cg.Rows((core.as_floats(encoder.scores(batch)) - mean_scores) * core.as_floats(slopes))}

        second = yield core.Pass(context.data, update, encoder.needs | core.Needs(gradients=[gradient]))
        draws = context.bootstrap.means(second["parts"])
        low, high = core.interval(draws, context.bootstrap.units)
        total = context.bootstrap.mean(np.sum(second["parts"], axis=1))
        meaning = "How much the concepts, by differing from their means, raise the top output."
        return cg.Outcome(
            title="Contribution to the top output",
            results=[cg.Result.of("total", total, baseline=0, better="neither", meaning=meaning)],
            table=pd.DataFrame({"concept": encoder.names, "contribution": draws[0], "low": low, "high": high}),
            charts=[core.Dots(label="concept", value="contribution", axis="change in the output", baseline=0.0)],
        )
