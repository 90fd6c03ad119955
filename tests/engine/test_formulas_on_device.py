"""Every metric's formula runs where the activations are, also on a device without float64."""

import copy

import numpy as np
import pytest
from dictionaries import tiny
from engine.pretend import CARD, pretending
from metrics.test_pinned_uncertainty import SETTINGS
from toys import SIDE, net, squares

import conceptgauge as cg
from conceptgauge.metrics.influence.edits import contributions

pytestmark = pytest.mark.slow
POSITIONS = SIDE**2
# Metrics of a bottleneck, of a predictor or of the model alone have no use for a dictionary.
OF_DICTIONARIES = [
    cg.SparseProbing(min_count=2, rotations=3),
    cg.PartDistance(),
    cg.PartConsistency(reach=3),
    cg.PartPurity(patch=2, top=4),
    cg.Duplicates(),
    cg.Redundancy(),
    cg.Reconstruction(rotations=3),
    cg.LossRecovered(),
    cg.Completeness(),
    cg.Fidelity(decoder="own"),
    cg.ConceptSHAP(permutations=4),
    cg.Sobol(points=8),
    cg.Deletion(ranking="tcav", steps=4),
    cg.Insertion(ranking="tcav", steps=4),
    cg.TCAV(),
    cg.Steering(),
    cg.Erasure(only=[0, 1]),
    cg.Contributions(),
    cg.UnitAgreement(min_count=2, rotations=3),
    cg.UnitIoU(quantile=0.9),
    cg.Net2Vec(quantile=0.9),
    cg.Robustness(),
    cg.Robustness(id="importance", explanation="importance"),
    cg.PartStability(reach=3),
    SETTINGS["naming"][0],
]


@pytest.fixture(autouse=True)
def few_predictions_shown(monkeypatch):
    """Their number is fixed, but above that of the samples here."""
    monkeypatch.setattr(contributions, "_WRONG_SHOWN", 4)


def run(metric, concepts, samples, device):
    data, fit_data = squares(samples, seed=0), squares(samples + 4 * (concepts.kind == "words"), seed=1)
    request = {"concepts": concepts, "metrics": metric, "device": device, "batch_size": 16, "cache": False}
    return cg.evaluate(copy.deepcopy(net()).float(), data, fit_data=fit_data, **request).results


def assert_stays_on_the_device(metric, concepts, fewest=16):
    """What is fetched for a further sample is less than one map of one concept. Draws and examples do not grow."""
    fetched = []
    for samples, has_float64 in ((fewest, True), (fewest + 16, False)):
        with pretending(has_float64=has_float64) as device:
            there = run(metric, concepts, samples, device)
        fetched.append(CARD.fetched)
    assert (fetched[1] - fetched[0]) / 16 < POSITIONS
    on_cpu = {result.score: result for result in run(metric, concepts, fewest + 16, "cpu")}
    for result in there:
        expected = on_cpu[result.score]
        numbers = [np.array([own.value, own.baseline], float) for own in (result, expected)]
        assert numbers[0] == pytest.approx(numbers[1], abs=2e-3, nan_ok=True)


@pytest.mark.parametrize("name", SETTINGS)
def test_no_layer_or_map_reaches_the_host_and_no_float64_the_device(name):
    assert_stays_on_the_device(*SETTINGS[name])


@pytest.mark.parametrize("metric", OF_DICTIONARIES, ids=lambda metric: metric.result_id)
def test_nor_with_a_sparse_autoencoder(metric, tmp_path):
    folder = tiny.sae_lens_folder(tmp_path, tiny.weights(width=5, latents=12))
    assert_stays_on_the_device(metric, cg.SAE(folder, layer="early"))


@pytest.mark.parametrize("concepts", [cg.CAVs("early"), cg.Probe("late")], ids=lambda concepts: concepts.kind)
def test_nor_when_labelled_concepts_are_erased(concepts):
    assert_stays_on_the_device(cg.Erasure(), concepts, fewest=24)  # the probe needs ten on each side


def test_a_fetched_map_is_noticed():
    class Fetches(cg.Metric):
        name, dimension = "fetches", 3

        def update(self, batch):
            return {"peaks": cg.Rows(batch.maps.max((1, 2, 3)))}

        def compute(self, state, context):
            estimate = context.bootstrap.mean(state["peaks"])
            return cg.Outcome(results=[cg.Result.of("peak", estimate, baseline=0, better="higher", meaning="A peak.")])

    with pytest.raises(AssertionError):
        assert_stays_on_the_device(Fetches(), cg.Units("early"))
