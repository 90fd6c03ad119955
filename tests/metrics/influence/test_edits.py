"""Steering, erasure and contributions, against plain torch and other libraries."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients
from dictionaries import tiny
from metrics.influence.edit_references import spread_of, step_of, without
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from torch import nn
from toys import exposed, linear, measure, randn

import conceptgauge as cg
from conceptgauge.metrics.influence.edits.predictions import _continued
from conceptgauge.models.language import Unembedding
from conceptgauge.models.tokens import IS_TEMPLATE, Tokens
from conceptgauge.testing import toy_case, try_change

WIDTH = 24


def directions(layer="0", **vectors):
    return cg.Directions(layer, vectors=torch.stack(list(vectors.values())), names=list(vectors))


def row(results, concept):
    return results.table.set_index("concept").loc[concept]


def lopsided(count, seed):
    """Correlated channels of unequal spread, far from 0."""
    return 20 + (randn(count, WIDTH, seed=seed) * torch.logspace(0.6, -0.6, WIDTH)) @ randn(WIDTH, WIDTH) / 5


def curved(classes):
    first = randn(12, WIDTH, seed=7) / 4
    return exposed(linear(first, (-20 * first.sum(1)).tolist()), nn.Tanh(), linear(randn(classes, 12, seed=8)))


def marked(count, seed, agreement=0.0):
    """Channel 0 shows the class, 1 a logo, which follows the class in a share of the samples, and 2 a stripe."""
    random = np.random.default_rng(seed)
    labels, logo, stripe = random.integers(2, size=(3, count))
    logo = np.where(random.random(count) < agreement, labels, logo)
    values = 5 + randn(count, WIDTH, seed=seed) / 2
    values[:, :3] += torch.tensor(np.column_stack([2 * labels, 6 * logo, 3 * stripe]))
    return values, labels, {"logo": logo, "stripe": stripe}


def marked_data(count, seed, agreement=0.0):
    values, labels, concepts = marked(count, seed, agreement)
    return cg.Data(values, labels=labels, concepts=concepts)


def reading(of_class, of_logo):
    weights = torch.zeros(2, WIDTH)
    weights[1, :2] = torch.tensor([of_class, of_logo])
    return exposed(linear(weights, [0.0, -6.0 * of_class - 8.0 * of_logo]))


def test_the_worked_example():
    values = torch.tensor([[3.0, 4], [3, -4], [-3, 4], [-3, -4]]).repeat(3, 1)
    model = exposed(linear([[0, 0], [1, -0.5]]))
    metrics = [cg.Steering(), cg.Contributions(target=1)]
    report = cg.evaluate(model, values, concepts=directions(a=torch.ones(2)), metrics=metrics)
    assert report["steering"]["effect/a"].value == pytest.approx(1.2)
    assert any("narrow" in warning for warning in report["steering"]["effect/a"].warnings)
    tables = report["contributions"].extra_tables
    assert tables["largest"].loc[0, ["contribution", "amount"]].tolist() == pytest.approx([1.68, 1.4])
    assert tables["samples"].loc[0, ["output", "rest"]].tolist() == pytest.approx([1, -0.68])


@pytest.mark.parametrize("versus", [None, 3])
def test_steering_and_its_table(versus):
    values, fit, vector, model = lopsided(80, 1), lopsided(90, 2), randn(WIDTH, seed=3), curved(5)
    step = 2 * step_of(vector, fit).float()
    others = [1, 2, 4] if versus else [1, 2, 3, 4]
    with torch.no_grad():
        same, up, down = (model(values + sign * step) for sign in (0, 1, -1))
    against = [logits[:, [versus] if versus else others].logsumexp(1) for logits in (up, down)]
    effects = (up[:, 0] - against[0] - down[:, 0] + against[1]) / 2
    before, after = same[:, others].log_softmax(1), up[:, others].log_softmax(1)
    metric = cg.Steering(target=0, versus=versus, strength=2)
    found = row(measure(model, values, directions(a=100 * vector), metric, fit_data=fit), "a")
    assert found["effect"] == pytest.approx(effects.mean().item(), rel=1e-3)
    assert found["wrong_way"] == pytest.approx((effects * effects.mean() < 0).double().mean().item())
    assert found["side_effect"] == pytest.approx((before.exp() * (before - after)).sum(1).mean().item(), rel=1e-3)
    assert found["baseline"] == 0


@pytest.mark.parametrize(("metric", "score"), [(cg.Steering(), "effect"), (cg.Erasure(), "shift")])
def test_only_the_concept_that_the_model_uses_is_found(metric, score):
    results = measure(reading(2, 0.7), marked_data(300, 0), cg.CAVs("0"), metric, fit_data=marked_data(400, 1))
    assert [(result.score, result.verdict) for result in results.results[:2]] == [
        (f"{score}/logo", "above chance"),
        (f"{score}/stripe", "within chance"),
    ]


@pytest.mark.parametrize("from_examples", [False, True])
@pytest.mark.parametrize(("metric", "score"), [(cg.Steering(), "effect/logo"), (cg.Erasure(), "shift/logo")])
def test_a_concept_that_goes_with_the_class_accuses_only_the_model_that_reads_it(metric, score, from_examples):
    data, fit_data = marked_data(200, 2, 0.8), marked_data(600, 3, 0.8)
    concepts = cg.CAVs("0")
    if from_examples:
        has_logo = fit_data.concepts.values[:, 0] == 1
        concepts = cg.CAVs("0", examples={"logo": fit_data.select(has_logo)}, random=fit_data.select(~has_logo))
        data, fit_data = cg.Data(marked(200, 2, 0.8)[0]), None
    guilty, innocent = (
        measure(model, data, concepts, metric, fit_data=fit_data)[score] for model in (reading(0, 1), reading(2, 0))
    )
    assert guilty.verdict == "above chance"
    assert not innocent.beats_baseline
    assert any("confounded" in warning and "cace" in warning for warning in innocent.warnings)


def test_a_concept_that_is_the_class_cannot_be_told_from_it():
    data, fit_data = marked_data(100, 4, 1), marked_data(200, 5, 1)
    assert (
        measure(reading(0, 1), data, cg.CAVs("0"), cg.Steering(), fit_data=fit_data).results[0].verdict == "cannot tell"
    )
    unlabelled = measure(reading(0, 1), marked(100, 4)[0], directions(a=torch.eye(WIDTH)[1]), cg.Steering())
    assert any("not checked" in warning for warning in unlabelled.results[0].warnings)


def test_a_probe_is_edited_along_its_labels_covariance_also_once_saved(tmp_path):
    (values, _, _), (fit, _, concepts) = marked(40, 6), marked(200, 7)
    fit[:, 1:4:2] += 3 * randn(200, 1)  # a nuisance, which the probe's weights cancel
    model, fit_data = exposed(linear(randn(2, WIDTH, seed=1))), cg.Data(fit, concepts=concepts)
    vector = torch.tensor(concepts["logo"] - concepts["logo"].mean()) @ fit.double()
    expected = float(step_of(vector, fit) @ model[1].weight.detach().double().diff(dim=0)[0])
    report = cg.evaluate(model, values, concepts={"p": cg.Probe("0")}, metrics=[cg.Steering()], fit_data=fit_data)
    assert report["steering"]["effect/logo"].value == pytest.approx(expected, rel=1e-4)

    report.save(tmp_path / "run")
    file, older = tmp_path / "run/concepts/p.safetensors", tmp_path / "older.safetensors"
    with safe_open(file, "pt") as opened:
        header = json.loads(opened.metadata()["conceptgauge"])
    del header["probed"]
    save_file(load_file(file), older, {"conceptgauge": json.dumps(header)})
    for path in (file, older):
        saved = measure(model, values, cg.Saved(path), cg.Steering(), fit_data=fit_data)
        assert saved["effect/logo"].value == pytest.approx(expected, rel=1e-4)
    with pytest.raises(cg.InputError, match="fit_data has none of logo, stripe"):
        measure(model, values, cg.Saved(file), cg.Steering(), fit_data=fit)


def test_a_vector_without_length_is_undefined():
    values = lopsided(30, 0).index_fill(1, torch.tensor([5]), 7.0)
    concepts = directions(zero=torch.zeros(WIDTH), constant=torch.eye(WIDTH)[5], some=torch.ones(WIDTH))
    report = cg.evaluate(curved(2), values, concepts=concepts, metrics=[cg.Steering(), cg.Erasure()])
    assert {result.concept for result in report.results if result.value is not None} == {"some"}
    assert "0 in every channel that varies" in report["erasure"]["shift/constant"].reason


def test_a_kinds_own_meaningless_vectors_are_its_chance():
    class Alike(cg.Concepts):
        def prepare_concepts(self, context, layer):
            pool = cg.core.LinearCoder(torch.eye(WIDTH)[1] * randn(30, 1))
            return cg.core.Encoder(layer=layer, coder=cg.core.LinearCoder(pool.vectors[:1]), count=1, meaningless=pool)

    (shift,) = measure(reading(0, 1), marked(60, 0)[0], Alike("0"), cg.Erasure())
    assert shift.baseline == pytest.approx(shift.value, rel=1e-4)


def test_erasures_gap_and_probe_leave_missing_labels_out():
    (values, labels, concepts), (fit, _, _) = marked(150, 8), marked(200, 9)
    logo = np.where(np.arange(150) < 130, concepts["logo"], np.nan)
    vector, model = torch.eye(WIDTH)[1] + randn(WIDTH) / 20, reading(2, 0.7)
    data = cg.Data(values, labels=labels, concepts={"logo": logo, "rare": np.arange(150) < 9})
    concepts = directions(logo=vector, rare=torch.ones(WIDTH), unlabelled=randn(WIDTH))
    results = measure(model, data, concepts, cg.Erasure(), fit_data=fit)
    folds = PredefinedSplit(cg.core.Bootstrap(150, seed=0).folds(5)[:130])
    for when, layer in (("before", values), ("after", without(values, vector, fit).float())):
        odds = model(layer).detach().diff()[:, 0].numpy()
        assert row(results, "logo")[f"gap_{when}"] == pytest.approx(
            odds[logo == 1].mean() - odds[logo == 0].mean(), abs=1e-3
        )
        standardised = ((layer - layer.mean(0)) / layer.std(0, correction=0)).double().numpy()
        scores = cross_val_predict(Ridge(WIDTH), standardised[:130], logo[:130], cv=folds)
        assert row(results, "logo")[f"auc_{when}"] == pytest.approx(roc_auc_score(logo[:130], scores), abs=1e-3)
    gaps = row(results, "logo")
    assert results["gap_removed/logo"].value == pytest.approx(1 - gaps["gap_after"] / gaps["gap_before"])
    quick = measure(model, data, concepts, cg.Erasure(), fit_data=fit, intervals=False)
    assert [result.value for result in quick] == pytest.approx([result.value for result in results])
    assert "ten samples" in results["readable/rare"].reason
    assert "readable/unlabelled" not in [result.score for result in results]


def test_erasing_the_wrong_vector_leaves_the_concept_readable():
    data, fit_data = marked_data(200, 10), marked_data(2000, 11)
    right = measure(reading(2, 0.7), data, cg.CAVs("0"), cg.Erasure(), fit_data=fit_data)
    wrong = measure(reading(2, 0.7), data, directions(logo=torch.eye(WIDTH)[9]), cg.Erasure(), fit_data=fit_data)
    assert (right["readable/logo"].verdict, wrong["readable/logo"].verdict) == ("within chance", "above chance")
    assert right["performance_change/logo"].verdict == "above chance"
    assert right["gap_removed/stripe"].value is None  # the model ignores it, so there was no gap


def test_erasure_is_leace_with_the_same_covariance():
    concept_erasure = pytest.importorskip("concept_erasure")
    values, fit, model = lopsided(60, 1).double(), lopsided(400, 2).double(), curved(3).double()
    labels = (fit[:, 0] + fit[:, 5] > 40).double()
    fitter = concept_erasure.LeaceFitter.fit(fit, labels, shrinkage=False, constrain_cov_trace=False, svd_tol=1e-9)
    fitter.sigma_xx_ = spread_of(fit) * (len(fit) - 1)
    with torch.no_grad():
        moved = (model(fitter.eraser(values)).softmax(1) - model(values).softmax(1)).abs().sum(1).mean() / 2
    results = measure(model, values, cg.CAVs("0"), cg.Erasure(), fit_data=cg.Data(fit, concepts={"a": labels}))
    assert results["shift/a"].value == pytest.approx(moved.item(), rel=1e-6)


@pytest.mark.parametrize("normalization", ["none", "layer_norm"])
def test_a_latent_is_removed_by_its_code_and_the_residual_stays(normalization, tmp_path):
    tensors, values, model = tiny.weights(width=WIDTH), 3 * randn(40, WIDTH), exposed(linear(randn(3, WIDTH) / 4))
    folder = tiny.sae_lens_folder(tmp_path, tensors, normalize_activations=normalization)
    scale = values.std(1, keepdim=True) if normalization == "layer_norm" else 1
    inputs = (values - values.mean(1, keepdim=True)) / scale if normalization == "layer_norm" else values
    codes = tiny.top_codes(inputs, tensors) * scale
    latent = int(codes.sum(0).argmax())
    metrics = [cg.Erasure(only=latent), cg.Contributions(target=0, versus=2, top=20)]
    report = cg.evaluate(model, values, concepts=cg.SAE(folder, layer="0"), metrics=metrics)
    with torch.no_grad():
        after = model(values - codes[:, latent, None] * tensors["W_dec"][latent]).softmax(1)
        assert report["erasure"].results[0].value == pytest.approx(
            (after - model(values).softmax(1)).abs().sum(1).mean().item() / 2, rel=1e-3
        )
        expected = codes * (tensors["W_dec"] @ (model[1].weight[0] - model[1].weight[2]))
    assert report["contributions"].table["mean"].tolist() == pytest.approx(expected.mean(0).tolist(), abs=1e-3)


def test_contributions_are_integrated_gradients_and_add_up():
    values, model = lopsided(30, 1) - 20, exposed(linear(randn(12, WIDTH) / 4), nn.Tanh(), linear(randn(3, 12)))
    predicted = model(values).argmax(1)
    margins = IntegratedGradients(lambda rows: 1.5 * (model(rows) - model(rows).mean(1, keepdim=True)))
    expected = margins.attribute(values, target=predicted, n_steps=8, method="riemann_middle").detach()
    data = cg.Data(values, labels=np.zeros(30, int))
    results = measure(model, data, cg.Units("0"), cg.Contributions(top=2))
    largest, samples, classes = (results.extra_tables[name] for name in ("largest", "samples", "classes"))
    top = expected.abs().topk(2).indices
    assert largest["concept"].astype(int).tolist() == top.flatten().tolist()
    assert largest["contribution"].tolist() == pytest.approx(expected.gather(1, top).flatten().tolist(), abs=1e-4)
    assert results.table["size"].tolist() == pytest.approx(expected.abs().mean(0).tolist(), abs=1e-4)
    parts = largest.groupby("sample")["contribution"].sum() + samples["others"] + samples["rest"] + samples["error"]
    assert parts.tolist() == pytest.approx(samples["output"].tolist())
    assert (samples["prediction"] != samples["label"]).tolist() == (predicted != 0).tolist()
    of_class = expected[predicted == 1].mean(0)
    assert classes[classes["target"] == "1"]["mean"].iloc[0] == pytest.approx(
        of_class[of_class.abs().argmax()].item(), abs=1e-4
    )


def test_copies_of_a_direction_share_its_contribution():
    values, vector, model = lopsided(40, 1), randn(WIDTH, seed=3), curved(2)
    results = measure(model, values, directions(a=vector, b=-3 * vector), cg.Contributions(target=1))
    removed = (model(values) - model(without(values, vector, values).float())).detach().diff()[:, 0]
    shares = results.extra_tables["largest"].pivot(index="sample", columns="concept", values="contribution")
    assert shares["a"].tolist() == pytest.approx((removed / 2).tolist(), abs=0.01)
    assert shares["b"].tolist() == pytest.approx(shares["a"].tolist(), abs=1e-4)


def test_a_wrong_prediction_can_be_set_against_its_label():
    values, weights = randn(20, 4), randn(3, 4, seed=1)
    labels, predicted = torch.arange(20) % 4 - 1, (values @ weights.T).argmax(1)
    is_wrong = (labels >= 0) & (labels != predicted)
    slopes = torch.where(
        is_wrong[:, None], weights[predicted] - weights[labels], 1.5 * (weights - weights.mean(0))[predicted]
    )
    metric = cg.Contributions(against_label=True)
    results = measure(exposed(linear(weights)), cg.Data(values, labels=labels), cg.Units("0"), metric)
    assert results.table["mean"].tolist() == pytest.approx((values * slopes).mean(0).tolist(), abs=1e-5)


def test_a_sharp_bend_is_warned_of():
    model = exposed(linear(300 * torch.ones(1, 2), [-300.0]), nn.Tanh(), linear([[1.0], [-1.0]]))
    (result,) = measure(model, 1 + randn(20, 2).abs(), cg.Units("0"), cg.Contributions())
    assert "bends sharply" in result.warnings[0]


def likelihood(text, ending, edit):
    """Of the ending's tokens, with every position but the first edited. The tiny tokenizer merges none across."""
    ids, length = tiny.ids_of(text + ending)[0], tiny.ids_of(text).shape[1]
    logits = tiny.run_alone(tiny.network(), text + ending, tiny.LAYER, edit)[1].log_softmax(1)
    return sum(logits[place - 1, ids[place]].item() for place in range(length, len(ids)))


@pytest.mark.slow
@pytest.mark.parametrize(("target", "versus"), [(" dog sat", " ran"), (" cat", ".")])
def test_a_language_models_log_odds_are_those_of_two_continuations(target, versus):
    texts, vector = tiny.texts_of(tiny.sentences(10, 0)), randn(tiny.WIDTH).double()
    rows = torch.cat([tiny.run_alone(tiny.network(), text, tiny.LAYER)[0] for text in texts])

    def log_odds(edit):
        return np.array([likelihood(text, target, edit) - likelihood(text, versus, edit) for text in texts])

    def erased(own):
        return without(own, vector, rows)

    metrics = [kind(target=target, versus=versus) for kind in (cg.Steering, cg.Erasure, cg.Contributions)]
    report = cg.evaluate(tiny.model(), texts, concepts=directions(tiny.LAYER, a=vector), metrics=metrics)
    step = step_of(vector, rows)
    effect = (log_odds(lambda own: own + step) - log_odds(lambda own: own - step)).mean() / 2
    assert report["steering"]["effect/a"].value == pytest.approx(effect, rel=1e-4)
    samples = report["contributions"].extra_tables["samples"]
    assert samples["rest"].tolist() == pytest.approx(log_odds(erased), abs=1e-4)
    assert samples["error"].abs().sum() < 0.02 * (samples["output"] - samples["rest"]).abs().sum()

    shifts, losses = [], []
    for text in texts:
        before, after = (
            tiny.run_alone(tiny.network(), text, tiny.LAYER, edit)[1].log_softmax(1) for edit in (None, erased)
        )
        shifts.append((after[-1].exp() - before[-1].exp()).abs().sum() / 2)
        losses += (before - after)[1:-1].gather(1, tiny.ids_of(text)[0, 2:, None])[:, 0].tolist()
    assert report["erasure"]["shift/a"].value == pytest.approx(np.mean(shifts), rel=1e-4)
    assert report["erasure"]["loss_change/a"].value == pytest.approx(np.mean(losses), rel=1e-4)


def test_a_continuation_keeps_what_a_chat_leaves_out():
    ids = torch.tensor([[5, 6, 7, 8], [5, 9, 0, 0]])
    continued = _continued(Tokens(ids, ids > 0, ids == 5, ids == 7), (3,), longest=3)
    assert continued["input_ids"].tolist() == [[5, 7, 8, 3], [5, 9, 3, 0]]
    assert torch.equal(continued[IS_TEMPLATE], continued["input_ids"] == 7)


@pytest.mark.slow
def test_a_text_at_the_limit_loses_its_start_to_a_continuation():
    letters = ["".join(np.random.default_rng(seed).choice(list("bcefg"), 7)) for seed in range(10)]
    metric, concepts = cg.Contributions(target="xyz", versus="q"), cg.Units(tiny.LAYER)
    cut, short = (
        measure(tiny.model(max_length=8), texts, concepts, metric).extra_tables["samples"]["output"].tolist()
        for texts in (letters, [text[2:] for text in letters])
    )
    assert cut == pytest.approx(short)


def test_the_layers_before_the_edit_run_once():
    case, sizes = toy_case(concepts=cg.CAVs("early")), []
    case.model.source.early[0].register_forward_hook(lambda _, inputs, output: sizes.append(len(output)))
    case.evaluate(cg.Steering(), cg.Erasure(), cg.Contributions(), batch_size=24)
    assert sizes.count(24) == 2  # the fit data and the data


@pytest.mark.slow
@pytest.mark.parametrize("metric", [cg.Erasure(), cg.Contributions()], ids=lambda metric: metric.name)
def test_only_codes_depend_on_where_the_layers_zero_is(metric):
    effect = try_change(metric, toy_case(concepts=cg.CAVs("early")), "layer_shift")
    assert (effect.moved, effect.skipped) == ((), None)


@pytest.mark.slow
def test_a_clusters_centre_steers_away_from_the_mean():
    effect = try_change(
        cg.Steering(), toy_case(concepts=cg.Discovered("early", method="kmeans", count=3)), "layer_shift"
    )
    assert (effect.moved, effect.skipped) == ((), None)


@pytest.mark.parametrize(
    ("metric", "concepts", "samples", "words"),
    [
        (cg.Steering(), None, 20, "steering needs a `target`"),
        (cg.Erasure(), cg.Directions("0", vectors=randn(33, WIDTH)), 20, "has 33.*`only`"),
        (cg.Erasure(only="zebra"), None, 20, "unknown concept 'zebra'"),
        (cg.Erasure(only=1), None, 20, "concepts are 0 to 0"),
        (cg.Erasure(versus=1), None, 20, "`versus` needs a `target`"),
        (cg.Steering(target=1, versus=1), None, 20, "are the same"),
        (cg.Contributions(), None, 9, "at least ten samples"),
        (cg.Contributions(), cg.Prototypes("0", maps="distance"), 20, "no vectors"),
    ],
)
def test_refusals_name_their_cause(metric, concepts, samples, words):
    with pytest.raises(cg.InputError, match=words):
        measure(curved(3), lopsided(samples, 0), concepts or directions(a=torch.ones(WIDTH)), metric)


def test_a_language_models_target_needs_something_to_be_set_against():
    with pytest.raises(cg.InputError, match="`versus`"):
        measure(tiny.model(), tiny.sentences(10, 0), cg.Units(tiny.LAYER), cg.Steering(target=" cat"))


def test_labels_of_other_classes_are_left_out_with_a_warning():
    case = toy_case()
    data = cg.Data(torch.stack([case.data.item(sample) for sample in range(24)]), labels=np.arange(24) % 3)
    results = replace(case, data=data).evaluate(cg.Erasure(only=0))["erasure"]
    assert [result.score for result in results] == ["shift/0"]
    assert any("class labels were left out" in warning for warning in results.results[0].warnings)


@pytest.mark.slow
def test_two_tokens_contributions_need_no_other_logits(monkeypatch):
    def contributions():
        metric = cg.Contributions(target="b", versus="c")
        texts = tiny.texts_of(tiny.sentences(10, 0))
        found = cg.evaluate(tiny.model(), texts, concepts=cg.Units(tiny.LAYER), metrics=metric)["contributions"]
        return [*found.table["mean"], *found.extra_tables["samples"]["rest"]]

    directions, direction_between = [], Unembedding.direction_between
    monkeypatch.setattr(Unembedding, "direction_between", lambda *given: directions.append(direction_between(*given)))
    through_all_logits = contributions()
    monkeypatch.undo()
    assert directions and None not in directions
    assert contributions() == pytest.approx(through_all_logits, abs=1e-5)
