import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from scipy.optimize import nnls
from sklearn import decomposition, linear_model, preprocessing
from torch import nn
from toys import assert_same, exposed, linear, measure, net, randn, seeded, squares

import conceptgauge as cg
from conceptgauge.concepts.coders import NonNegative
from conceptgauge.engine.run_setup import as_model
from conceptgauge.protocol.training import TrainedDecoder, gated_scores


def fitted(concepts, model, data, fit_data=None):
    case = cg.testing.Case(model=as_model(model), data=data, concepts=concepts, fit_data=fit_data)
    with case.opened() as (context, encoder):
        return encoder, encoder.scores(context.trial(encoder.needs))


class ProtoPNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.add_on_layers = nn.Sequential(nn.Conv2d(3, 5, 4, 4), nn.Sigmoid())
        self.prototype_vectors = nn.Parameter(torch.rand(4, 5, 1, 1))
        self.prototype_class_identity = torch.eye(2).repeat_interleave(2, 0)
        self.distances = nn.Identity()
        self.last_layer = nn.Linear(4, 2, bias=False)

    def forward(self, images):
        maps = self.distances((self.add_on_layers(images)[:, None] - self.prototype_vectors).square().sum(2))
        nearest = maps.amin((2, 3))
        return self.last_layer(torch.log((nearest + 1) / (nearest + 1e-4))), nearest


def test_a_protopnets_vectors_and_its_own_distance_maps_agree():
    shared = {"classes": "prototype_class_identity", "predictor": "last_layer"}
    kinds = [
        cg.Prototypes("add_on_layers", vectors="prototype_vectors", similarity="protopnet", **shared),
        cg.Prototypes("distances", maps="distance", layout="channels_first", **shared),
    ]
    metrics = [cg.PartDistance(), cg.Fidelity(decoder="own"), cg.Robustness(explanation="importance")]
    reports = [
        cg.evaluate(seeded(ProtoPNet).double(), squares(), concepts={"p": kind}, metrics=metrics) for kind in kinds
    ]
    assert_same(*reports)
    assert reports[0]["fidelity"]["relative_error"].value < 1e-9
    assert reports[0]["part_distance"].table["class"].tolist() == ["0", "0", "1", "1"]


def test_prototypes_pool_by_maximum_and_directions_by_mean(tmp_path):
    maps, vectors = randn(2, 5, 3, 3), randn(4, 5, seed=1)
    save_file({"vectors": vectors}, tmp_path / "v.safetensors")
    np.save(tmp_path / "v.npy", vectors)
    cosines = torch.cosine_similarity(maps[:, None], vectors[:, :, None, None], dim=2)
    torch.testing.assert_close(
        fitted(cg.Prototypes("0", path=tmp_path / "v.safetensors"), exposed(), maps)[1], cosines.amax((2, 3))
    )
    torch.testing.assert_close(
        fitted(cg.Directions("0", path=tmp_path / "v.npy"), exposed(), maps)[1], maps.mean((2, 3)) @ vectors.T
    )


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("big_endian.npy", lambda path, vectors: np.save(path, vectors.numpy().astype(">f8"))),
        ("unnamed.npz", lambda path, vectors: np.savez(path, vectors)),
        ("other_name.npz", lambda path, vectors: np.savez(path, cavs=vectors)),
        ("list.pt", lambda path, vectors: torch.save(list(vectors), path)),
        ("with_text.pt", lambda path, vectors: torch.save({"names": list("abcd"), "vectors": vectors}, path)),
    ],
)
def test_vectors_load_as_people_save_them(tmp_path, name, save):
    maps, vectors = randn(2, 5, 3, 3), randn(4, 5, seed=1)
    save(tmp_path / name, vectors)
    scores = fitted(cg.Directions("0", path=tmp_path / name), exposed(), maps)[1]
    torch.testing.assert_close(scores, maps.mean((2, 3)) @ vectors.T)


def test_unclear_or_pickled_tensor_files_are_refused(tmp_path):
    maps = randn(2, 5, 3, 3)
    np.savez(tmp_path / "two.npz", first=np.eye(5), second=np.eye(5))
    with pytest.raises(cg.InputError, match="two.npz needs one array.*first"):
        fitted(cg.Directions("0", path=tmp_path / "two.npz"), exposed(), maps)
    torch.save(nn.Linear(2, 2), tmp_path / "whole.pt")
    with pytest.raises(cg.InputError, match="whole.pt.*state_dict"):
        fitted(cg.Units("0"), cg.Model("timm:resnet10t", weights=tmp_path / "whole.pt"), maps)


def test_probes_match_scikit_learn():
    rows, random = randn(80, 5).double().numpy() * [1, 10, 100, 1, 0] + 3, np.random.default_rng(0)
    noisy = rows[:, 0] - 3 + random.normal(size=80)
    truth = pd.DataFrame(
        {"on": (noisy > 0) * 1.0, "hue": np.array(list("abc"))[np.digitize(noisy, [-0.7, 0.7])], "size": noisy * 50 + 7}
    )
    truth.loc[:9, "on"] = np.nan
    encoder, scores = fitted(cg.Probe("0"), exposed(), rows, cg.Data(rows, concepts=truth))
    standard = preprocessing.scale(rows)
    binary = (
        linear_model.LogisticRegression(tol=1e-9).fit(standard[10:], truth["on"][10:]).decision_function(standard[:2])
    )
    categorical = linear_model.LogisticRegression(tol=1e-9).fit(standard, truth["hue"]).predict_proba(standard[:2])
    assert encoder.names == ["on", "hue::a", "hue::b", "hue::c", "size"]
    assert scores[:, 0].numpy() == pytest.approx(binary, abs=2e-3)
    assert scores[:, 1:4].softmax(1).numpy() == pytest.approx(categorical, abs=2e-3)
    assert scores[:, 4].numpy() == pytest.approx(
        linear_model.Ridge().fit(standard, truth["size"]).predict(standard[:2]), abs=0.05
    )


def test_pca_matches_scikit_learn():
    maps = randn(20, 5, 3, 3) * torch.arange(1, 6)[:, None, None]
    rows = maps.permute(0, 2, 3, 1).flatten(0, 2)
    expected = decomposition.PCA(2).fit(rows).transform(maps[:2].mean((2, 3)))
    assert fitted(cg.Discovered("0", method="pca", count=2), exposed(), maps, maps)[1].numpy() == pytest.approx(
        expected, abs=1e-3
    )


def test_nmf_scores_are_non_negative_least_squares():
    bank, rows = randn(6, 20).abs().double() + 1, randn(9, 20, seed=1).abs().double()
    assert NonNegative(bank).encode(rows).numpy() == pytest.approx(
        np.array([nnls(bank.T, row)[0] for row in rows]), abs=1e-5
    )


def test_nmf_notices_negative_activations_even_late():
    rows = randn(40, 4).abs()
    rows[30, 0] = -2
    report = cg.evaluate(exposed(), rows, fit_data=rows, concepts=cg.Discovered("0", count=2), metrics=cg.Duplicates())
    assert "semi-NMF" in report.results[0].warnings[0]


def test_the_originals_gate_and_scaling():
    codes = gated_scores(torch.tensor([3.0, 4.0]), torch.eye(2), 0.7)
    assert TrainedDecoder(torch.eye(2), torch.eye(2))(codes).tolist() == pytest.approx([0, 4 / 4.001])


def test_completeness_maximising_finds_what_matters_where_pca_finds_what_varies():
    def data(seed):
        rows = randn(200, 6, seed=seed) * torch.tensor([1, 3, 3, 3, 3, 3])
        rows[:, 0] += 2 * rows[:, 0].sign()
        return cg.Data(rows * torch.tensor([0.8, 1, 1, 1, 1, 1]), labels=(rows[:, 0] > 0).long())

    concepts = {method: cg.Discovered("0", method=method, count=4, steps=1500) for method in ("completeness", "pca")}
    found = measure(
        exposed(linear(torch.eye(6)[:1] * torch.tensor([[-1], [1]]))),
        data(0),
        concepts,
        cg.Completeness(decoder="own"),
        fit_data=data(1),
    )
    assert found["completeness", "completeness"].interval[0] > found["pca", "completeness"].interval[1]


def test_any_object_with_encode_and_decode():
    class Sparse(nn.Module):
        def encode(self, rows):
            assert not self.training
            return torch.cat([rows, -rows], dim=1).relu()

        def decode(self, codes):
            return codes[:, :6] - codes[:, 6:]

    coder, metrics = Sparse(), [cg.Fidelity(decoder="own"), cg.TCAV(target=0), cg.Sobol(points=8)]
    report = cg.evaluate(
        net(), squares(), concepts={"sae": cg.Autoencoder("late", coder), "units": cg.Units("late")}, metrics=metrics
    )
    assert report["fidelity"]["sae", "relative_error"].value < 1e-9 and coder.training
    values = report["tcav"].table["score"].tolist()
    assert values[:6] == values[12:] == [1 - value for value in values[6:12]]


@pytest.mark.parametrize(
    "concepts",
    [
        cg.Discovered("late", method=method, count=2, steps=3)
        for method in ("nmf", "pca", "kmeans", "completeness", "random")
    ]
    + [cg.Probe("late"), cg.CAVs("late")],
    ids=lambda concepts: getattr(concepts, "method", concepts.kind),
)
def test_fitted_concepts_save_and_load(concepts, tmp_path):
    options = {"metrics": [cg.Robustness(explanation="maps"), cg.Sobol(points=8)], "fit_data": squares(48, 1)}
    first = cg.evaluate(net(), squares(), concepts={"a/b": concepts}, **options)
    first.save(tmp_path / "run")
    (file,) = (tmp_path / "run" / "concepts").iterdir()
    assert_same(first, cg.evaluate(net(), squares(), concepts={"a/b": cg.Saved(file)}, **options))


@pytest.mark.parametrize(
    ("concepts", "message"),
    [
        (cg.Units("lat"), "no layer 'lat'. Did you mean 'late'"),
        (cg.Units("late", names=["a"]), "6 concepts but 1 name"),
        (cg.Directions("late", vectors=torch.ones(2, 5)), r"concepts x 6.*got \(2, 5\)"),
        (cg.Directions("late", vectors=torch.full((2, 6), torch.nan)), "NaN"),
        (cg.Prototypes("late"), "give `vectors` or `path`"),
        (cg.Prototypes("late", vectors="prototypes"), "no attribute 'prototypes'"),
        (cg.Prototypes("late", maps="similarity", classes=[0, 1]), "each of 6 prototypes"),
        (cg.Discovered("late"), "Give fit_data"),
        (cg.Saved(__file__), "Cannot read concepts from"),
    ],
)
def test_bad_concept_sets_are_refused(concepts, message):
    with pytest.raises(cg.InputError, match=message):
        measure(net(), squares(), {"set": concepts}, cg.Robustness())
