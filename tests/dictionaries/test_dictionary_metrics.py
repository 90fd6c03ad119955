"""The seven metrics for dictionaries: plain references, the harness, and what they share."""

from itertools import permutations

import numpy as np
import pytest
import torch
import transformers
from dictionaries import tiny
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from toys import exposed, inputs_of, measure, randn, seeded

import conceptgauge as cg

WEIGHTS = tiny.weights(width=5, latents=7)
OTHERS = [randn(7, 5, seed=seed).double() for seed in (1, 2)]
WORDS = ["red", "green", "blue"]


class Colours:
    """An image is its mean colour, less the grey in it."""

    def embed_images(self, images):
        means = np.array([np.asarray(image).mean((0, 1)) for image in images])
        return means - means.mean(1, keepdims=True)

    def embed_texts(self, texts):
        return np.eye(3)[[WORDS.index(text) for text in texts]]


METRICS = [
    cg.Reconstruction(),
    cg.LossRecovered(),
    cg.SparseProbing(k=[1, 2]),
    cg.UnitAgreement(),
    cg.Duplicates(threshold=0.5),
    cg.DictionaryStability(others=[cg.Directions("early", vectors=other) for other in OTHERS]),
    cg.Naming(image_text_model=Colours(), words=WORDS, top=5),
]
each_metric = pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)


@pytest.fixture(scope="module")
def sae(tmp_path_factory):
    return cg.SAE(tiny.sae_lens_folder(tmp_path_factory.mktemp("sae"), WEIGHTS), layer="early")


class References:
    """For the dictionary `WEIGHTS` at the toy network's layer `early`."""

    def __init__(self, case):
        self.case = case
        self.network = case.model.source
        with torch.no_grad():
            self.x, self.fit_x = (
                self.network.early(inputs_of(data)).movedim(1, -1) for data in (case.data, case.fit_data)
            )
        self.z = tiny.top_codes(self.x, WEIGHTS)
        self.y = tiny.decoded(self.z, WEIGHTS)
        self.codes = self.z.mean((1, 2)).numpy()
        self.fit_codes = tiny.top_codes(self.fit_x, WEIGHTS).mean((1, 2)).numpy()
        self.labels = list(zip(case.fit_data.concepts.values.T, case.data.concepts.values.T, strict=True))
        self.directions = nn.functional.normalize(WEIGHTS["W_dec"].double()).numpy()

    def reconstruction(self):
        unexplained = ((self.x - self.y) ** 2).sum() / ((self.x - self.x.mean((0, 1, 2))) ** 2).sum()
        return {
            "explained_variance": 1 - unexplained.item(),
            "l0": (self.z != 0).sum(-1).double().mean().item(),
            "dead_share": (self.codes == 0).all(0).mean(),
        }

    @torch.no_grad()
    def loss_recovered(self):
        def predictions(x):
            logits = self.network.classifier(self.network.bottleneck(self.network.late(x.movedim(-1, 1)).mean((2, 3))))
            if self.case.model.task == "classification":
                return torch.distributions.Categorical(logits=logits)
            return torch.distributions.Bernoulli(logits=logits.squeeze(1))

        versions = [predictions(x) for x in (self.x, self.y, self.x * 0, self.fit_x.mean((0, 1, 2)).expand_as(self.x))]
        labels = torch.tensor(self.case.data.labels).double()
        clean, spliced, zero, mean = (-version.log_prob(labels).mean().item() for version in versions)
        _, kl, _, kl_of_mean = (
            torch.distributions.kl_divergence(versions[0], version).mean().item() for version in versions
        )
        return {
            "recovered_mean": (mean - spliced) / (mean - clean),
            "recovered_zero": (zero - spliced) / (zero - clean),
            "kl": kl,
            "kl_recovered": 1 - kl / kl_of_mean,
        }

    def sparse_probing(self):
        def score(k, fit_labels, labels):
            difference = self.fit_codes[fit_labels == 1].mean(0) - self.fit_codes[fit_labels == 0].mean(0)
            units = np.argsort(-abs(difference) / (self.fit_codes.std(0) + 1e-30))[:k]
            probe = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", tol=1e-10))
            probe.fit(self.fit_codes[:, units], fit_labels)
            return balanced_accuracy_score(labels, probe.predict(self.codes[:, units]))

        return {f"top_{k}": np.mean([score(k, *labels) for labels in self.labels]) for k in (1, 2)}

    def unit_agreement(self):
        correlations = []
        for fit_labels, labels in self.labels:
            on_fit_data = [np.corrcoef(code, fit_labels)[0, 1] if code.any() else -2 for code in self.fit_codes.T]
            correlations.append(np.corrcoef(self.codes[:, np.argmax(on_fit_data)], labels)[0, 1])
        return {"mean_correlation": np.mean(correlations), "correlation/large": correlations[2]}

    def duplicates(self):
        nearest = (self.directions @ self.directions.T - 3 * np.eye(7)).max(1)
        return {"duplicate_share": (nearest >= 0.5).mean(), "nearest_cosine": nearest.mean()}

    def dictionary_stability(self):
        orders = np.array(list(permutations(range(7))))
        matched = []
        for other in OTHERS:
            cosines = (self.directions @ nn.functional.normalize(other).numpy().T)[np.arange(7), orders]
            matched.append(cosines[cosines.sum(1).argmax()])
        return {"matched_cosine": np.mean(matched), "shared_share": np.mean(np.array(matched) >= 0.7)}

    def naming(self):
        def cosines(data):
            pixels = (inputs_of(data) * 255).round().movedim(1, -1).numpy()
            return nn.functional.normalize(torch.tensor(Colours().embed_images(pixels)))

        probabilities = (10 * cosines(self.case.fit_data)).softmax(1).numpy()
        belongs = (0.998 - 0.028 * np.arange(5) / 5)[:, None]
        units = np.flatnonzero(self.fit_codes.any(0))
        tops = [np.argsort(-self.fit_codes[:, unit], kind="stable")[:5] for unit in units]
        likelihoods = np.array([np.log(1 + belongs * (probabilities[top] - 1) + 1e-7).sum(0) for top in tops])
        names = (likelihoods - np.log(np.exp(likelihoods).mean(0))).argmax(1)
        held_out = cosines(self.case.data).numpy()
        pairs = [(self.codes[:, unit], held_out[:, name]) for unit, name in zip(units, names, strict=True)]
        return {"mean_correlation": np.mean([np.corrcoef(*pair)[0, 1] for pair in pairs if pair[0].any()])}


@each_metric
def test_it_gives_its_references_values(metric, sae):
    case = cg.testing.toy_case(concepts=sae)
    results = case.evaluate(metric)[metric.name]
    expected = getattr(References(case), metric.name)()
    assert {score: results[score].value for score in expected} == pytest.approx(expected, abs=1e-6)


@each_metric
@pytest.mark.slow
def test_it_passes_the_harness(metric, sae):
    tasks = (
        ["classification", "binary", "multilabel", "regression"] if metric.name == "loss_recovered" else ["regression"]
    )
    cases = [cg.testing.toy_case(task, concepts=sae) for task in tasks]
    reports = cg.testing.check_metric(
        metric, cases=cases, reference=lambda case: getattr(References(case), metric.name)()
    )
    assert list(reports) == tasks[:3]


@pytest.mark.parametrize(
    ("metric", "cells"),
    [(cg.UnitAgreement(), ["unit", "correlation"]), (cg.SparseProbing(k=1), ["units", "balanced_accuracy"])],
)
def test_a_rare_label_keeps_its_row_and_labels_go_by_name(metric, cells):
    rows = randn(60, 3)
    labels = {"rare": np.arange(60) < 9, "second": np.where(np.arange(60) % 7, rows[:, 1] > 0, np.nan)}
    fit_data = cg.Data(rows, concepts=dict(reversed(labels.items())))
    table = measure(exposed(), cg.Data(rows, concepts=labels), cg.Units("0"), metric, fit_data=fit_data).table
    assert table[cells].isna().to_numpy().tolist() == [[True, True], [False, False]]
    assert (table["positives"][0], table[cells[0]][1]) == (9, "1")


def test_a_class_token_counts_only_if_asked():
    config = transformers.ViTConfig(
        image_size=8, patch_size=4, hidden_size=6, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    vit = seeded(lambda: transformers.ViTForImageClassification(config))
    last_block = next(name for name, part in vit.named_modules() if type(part).__name__ == "ViTLayer")
    images = randn(20, 3, 8, 8)
    data = cg.Data(images, labels=vit(images).logits.argmax(1))
    metrics = [cg.Reconstruction(), cg.Reconstruction(id="all", class_token=True), cg.LossRecovered()]
    report = cg.evaluate(vit, data, concepts=cg.Units(last_block), metrics=metrics)
    assert [report[id].table["positions"].item() for id in ("reconstruction", "all")] == [80, 100]
    assert "set class_token" in report["loss_recovered"]["recovered_mean"].reason


@pytest.mark.parametrize("metric", METRICS[:2], ids=lambda metric: metric.name)
def test_concepts_without_a_decoder_are_refused(metric):
    with pytest.raises(cg.InputError, match=f"{metric.name} needs concepts that decode"):
        cg.testing.toy_case(concepts=cg.Probe("late")).evaluate(metric)
