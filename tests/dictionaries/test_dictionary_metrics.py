"""The seven metrics for dictionaries: known answers, plain references and the harness."""

from dataclasses import replace
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from dictionaries import tiny
from hypothesis import given, strategies
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from toys import exposed, inputs_of, measure, randn, seeded

import conceptgauge as cg
from conceptgauge.metrics.shared import directions as geometry, formulas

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
            units = np.argsort(-abs(difference))[:k]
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


class FirstChannel:
    def encode(self, rows):
        return rows.clamp(max=13)

    def decode(self, codes):
        return codes


def test_reconstructions_known_answer():
    results = measure(
        exposed(), torch.tensor([[10.0, 0], [14, 0]]), cg.Autoencoder("0", FirstChannel()), cg.Reconstruction()
    )
    assert [result.value for result in results] == [0.875, 1, 0.5]
    assert results["dead_share"].interval is None


def test_huge_positions_that_flatter_the_variance_are_warned_of():
    rows = randn(50, 4)
    assert not measure(exposed(), rows, cg.Units("0"), cg.Reconstruction()).results[0].warnings[:-1]
    rows[0] *= 100
    assert "1 of 50 positions" in measure(exposed(), rows, cg.Units("0"), cg.Reconstruction()).results[0].warnings[0]


def test_recovered_losses_known_answers():
    clean, spliced, zero, mean = np.array([3.0, 4, 11, 7])
    assert formulas.recovered(spliced, mean, clean) == 0.75
    assert (formulas.recovered(spliced, zero, clean), formulas.recovered(mean, zero, clean)) == (0.875, 0.5)
    assert np.isnan(formulas.recovered(spliced, clean - 1, clean))


def column(codes, labels):
    return cg.Data(torch.tensor(codes).float()[:, None], concepts={"a": labels})


def test_sparse_probings_known_answer():
    data, fit_data = column([0, 0, 0, 2], [0, 0, 1, 1]), column([0, 0, 2, 2], [0, 0, 1, 1])
    results = measure(exposed(), data, cg.Units("0"), cg.SparseProbing(min_count=1), fit_data=fit_data)
    assert [result.value for result in results] == [0.75] * 3


@pytest.mark.parametrize(
    ("labels", "expected"), [([1, 1, 0, 0], 1), ([1, 0, 0, 0], 0.577), ([1, 1, 1, 0], 0.577), ([1, None, 0, 0], 1)]
)
def test_unit_agreements_known_answers(labels, expected):
    data = column([2, 2, 0, 0], labels)
    results = measure(exposed(), data, cg.Units("0"), cg.UnitAgreement(min_count=1), fit_data=data)
    assert results["correlation/a"].value == pytest.approx(expected, abs=1e-3)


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


def test_probes_and_discovered_concepts_are_scored_side_by_side():
    case = cg.testing.toy_case()
    concepts = {"probe": cg.Probe("late"), "pca": cg.Discovered("late", method="pca", count=3)}
    table = measure(case.model, case.data, concepts, cg.UnitAgreement(), fit_data=case.fit_data).table
    assert table["unit"][:3].tolist() == ["red", "green", "large"]
    assert table["correlation"].notna().all()


def directions(vectors):
    return cg.Directions("0", vectors=vectors)


def test_duplicates_known_answer_leaves_a_zero_row_out():
    results = measure(exposed(), randn(2, 2), directions([[1, 0], [0, 0], [2, 0], [0, 1], [-1, 0]]), cg.Duplicates())
    assert [(result.value, result.interval, result.n) for result in results] == [(0.5, None, 4)] * 2
    assert results.extra_tables["nearest"]["nearest"].tolist() == ["2", "0", "0", "3"]


@pytest.mark.parametrize(("count", "channels"), [(2, 3), (30, 4), (100, 64)])
def test_the_chance_of_duplicates_is_that_of_gaussian_directions(count, channels):
    rows = nn.functional.normalize(randn(1000, count, channels), dim=2)
    nearest = (rows @ rows.mT - 3 * torch.eye(count)).amax(2)
    results = measure(exposed(), randn(2, channels), directions(rows[0]), cg.Duplicates())
    for result, draws in zip(results, ((nearest >= 0.9).double().mean(1), nearest.mean(1)), strict=True):
        assert result.baseline == pytest.approx(draws.mean().item(), abs=draws.std().item() / 8 + 1e-9)
        low, high = result.baseline_interval
        assert ((draws < low) | (draws > high)).double().mean() <= 0.05


@given(strategies.integers(2, 30), strategies.integers(1, 200))
def test_nearest_neighbours_do_not_depend_on_the_blocks(count, at_once):
    rows = nn.functional.normalize(randn(count, 3).double())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(geometry, "_COSINES_AT_ONCE", at_once)
        assert geometry.nearest(rows, None)[0] == pytest.approx((rows @ rows.T - 3 * torch.eye(count)).amax(1).numpy())


def test_stabilitys_known_answers(monkeypatch):
    def run():
        metric = cg.DictionaryStability(others=[directions([[1, 0], [0, 1]])])
        return measure(exposed(), randn(2, 2), directions([[1, 0], [1, 0]]), metric)

    assert [(result.value, result.interval) for result in run()] == [(0.5, None)] * 2
    monkeypatch.setattr(geometry, "MOST_MATCHED", 1)
    monkeypatch.setattr("conceptgauge.metrics.robustness.dictionary_stability.MOST_MATCHED", 1)
    assert [result.value for result in run()] == [1, 1]
    assert "upper bound" in run().results[0].warnings[0]


def test_others_may_be_paths_or_refits_and_three_give_an_interval(sae, tmp_path):
    case = cg.testing.toy_case(concepts=sae)
    folders = [tiny.sae_lens_folder(tmp_path / str(seed), tiny.weights(seed, 5, 7)) for seed in range(3)]
    results = case.evaluate(cg.DictionaryStability(others=folders))["dictionary_stability"]
    assert results.table["matched_cosine"][0] == pytest.approx(1)
    assert results["matched_cosine"].interval and results["matched_cosine"].n == 3
    with pytest.raises(cg.InputError, match="cannot fit .* again"):
        case.evaluate(cg.DictionaryStability())
    refitted = replace(case, concepts=cg.Discovered("early", method="pca", count=2)).evaluate(cg.DictionaryStability())
    assert refitted.results[0].value == pytest.approx(1, abs=0.05)


def test_any_linear_decoder_gives_directions_and_a_curved_one_is_refused():
    class Coder:
        def __init__(self, bend):
            self.decode = lambda codes: bend(codes @ torch.tensor([[1.0, 0], [2, 0], [0, 1], [-1, 0]]) + 1)

        def encode(self, rows):
            return rows.repeat(1, 2)

    assert (
        measure(exposed(), randn(2, 2), cg.Autoencoder("0", Coder(torch.clone)), cg.Duplicates()).results[0].value
        == 0.5
    )
    with pytest.raises(cg.InputError, match="duplicates needs a direction"):
        measure(exposed(), randn(2, 2), cg.Autoencoder("0", Coder(torch.tanh)), cg.Duplicates())


def test_namings_known_answer_and_its_split_without_fit_data():
    class Known:
        def embed_images(self, images):
            cosines = np.array(
                [{0: 0.1, 1: 0.3, 2: 0.2, 7: 0.0, 8: 0.5, 9: 0.9}[image.getpixel((0, 0))[0]] for image in images]
            )
            return np.column_stack([cosines, np.sqrt(1 - cosines**2)])

        def embed_texts(self, texts):
            return np.eye(2)

    pixels = torch.tensor([[7, 9, 0], [0, 0, 0], [8, 8, 0], [1, 1, 0], [9, 7, 0], [2, 3, 0]], dtype=torch.uint8)
    metric = cg.Naming(image_text_model=Known(), words=["first", "second"], top=1)
    model = cg.Model(nn.Sequential(nn.Flatten()), normalize="none")
    table = measure(model, pixels[:, :, None, None], cg.Units("0"), metric).table
    assert table["name"].fillna("").tolist() == ["first", "second", ""]
    assert table["correlation"][0] == pytest.approx(0.5)
    with pytest.raises(cg.InputError, match="top is 3, and must be fewer than the 3 images"):
        measure(model, pixels[:, :, None, None], cg.Units("0"), metric.model_copy(update={"top": 3}))


def test_all_scores_of_the_recovered_loss_allow_for_the_luck_of_the_mean():
    model = seeded(lambda: torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(4, 3)))
    rows = 3 * randn(400, 4)
    data = cg.Data(rows, labels=model(rows).argmax(1))
    mean = rows.mean(0)
    faint = SimpleNamespace(encode=lambda batch: batch - mean, decode=lambda codes: mean + 0.03 * codes)
    scores = cg.evaluate(model, data, concepts=cg.Autoencoder("0", coder=faint), metrics=cg.LossRecovered())[
        "loss_recovered"
    ]
    assert scores["kl_recovered"].interval[0] > 0
    assert [result.verdict for result in scores.results] == ["within chance"] * 4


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


def test_discovery_finds_signed_parts_and_saves_them_as_nmf(tmp_path):
    parts = randn(3, 10)
    rows = randn(300, 3, seed=1).relu() @ parts
    concepts = {"nmf": cg.Discovered("0", count=3)}
    report = cg.evaluate(exposed(), rows[:100], fit_data=rows[100:], concepts=concepts, metrics=cg.Reconstruction())
    assert report.results[0].value == pytest.approx(1, abs=1e-3)
    report.save(tmp_path / "run")
    saved = cg.Saved(tmp_path / "run/concepts/nmf.safetensors")
    assert measure(exposed(), rows[:100], saved, cg.Reconstruction()).results[0].value == pytest.approx(
        report.results[0].value
    )


def test_non_negative_vectors_are_not_blamed_for_lying_close():
    signed, non_negative = (
        measure(exposed(), randn(2, 50), directions(vectors), cg.Duplicates())["nearest_cosine"]
        for vectors in (randn(10, 50), randn(10, 50).abs())
    )
    assert (signed.verdict, non_negative.verdict) == ("within chance", None)
