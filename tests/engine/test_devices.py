"""What an accelerator asks for, checked without one."""

from dataclasses import replace

import pytest
import torch
from dictionaries import tiny
from engine.pretend import DEVICE, pretending
from metrics.test_pinned_uncertainty import SETTINGS
from torch import nn
from toys import assert_same, every_metric, exposed, linear, net, randn, seeded, squares

import conceptgauge as cg
from conceptgauge.models.borrowed_state import without_tf32
from conceptgauge.planning.catalogue import METRICS

CONCEPTS, MORE_METRICS = every_metric()
MORE_METRICS = [metric for metric in MORE_METRICS if metric.id != "dropout"]  # a device has its own dropout kernel
CHANGES = ["uniform_noise", "blur", "rotation", "flip", "contrast", "weight_noise", "worst_case"]
MORE_METRICS += [cg.Robustness(id=kind, concepts="units", perturbation=kind, explanation="maps") for kind in CHANGES]


def assert_same_there(model, data, **request):
    on_cpu = cg.evaluate(model, data, device="cpu", batch_size=12, **request)
    with pretending() as device:
        there = cg.evaluate(model, data, device=device, batch_size=12, **request)
    assert there.provenance.config["device"] == "meta"
    assert_same(on_cpu, there)


def test_the_pretend_device_refuses_a_mix():
    with pretending() as device:
        there = torch.ones(2).to(device)
        assert (there * torch.tensor(3) + there[torch.tensor([1, 0])]).cpu().tolist() == [4, 4]
        with pytest.raises(RuntimeError, match="same device"):
            there + torch.ones(2)
        with pytest.raises(RuntimeError, match="same device"):
            torch.ones(2)[there > 0]
        with pytest.raises((RuntimeError, TypeError)):
            there.numpy()
    assert {metric.name for metric, _ in SETTINGS.values()} == set(METRICS)


@pytest.mark.slow
@pytest.mark.parametrize("name", SETTINGS)
def test_every_metric_runs_on_another_device(name):
    metric, concepts = SETTINGS[name]
    case = cg.testing.toy_case()
    assert_same_there(case.model, case.data, fit_data=case.fit_data, concepts=concepts, metrics=metric)


@pytest.mark.slow
@pytest.mark.parametrize("metric", MORE_METRICS, ids=lambda metric: metric.result_id)
def test_every_concept_kind_and_variant_does_too(metric):
    metrics = [metric]
    if getattr(metric, "ranking", None) == "concept_shap":
        metrics.append(cg.ConceptSHAP(concepts=metric.concepts))
    assert_same_there(net(), squares(23), fit_data=squares(31, 1), concepts=CONCEPTS, metrics=metrics)


@pytest.mark.slow
def test_a_language_model_does_too():
    metrics = [cg.Reconstruction(), cg.LossRecovered(), cg.UnitAgreement(), cg.Robustness(perturbation="typos")]
    concepts = cg.Discovered(tiny.LAYER, method="pca", count=3)
    request = {"fit_data": tiny.sentences(40, 1), "concepts": concepts, "metrics": metrics}
    assert_same_there(tiny.model(), tiny.sentences(30, 0), **request)


def test_a_users_kind_and_predictor_may_hold_cpu_tensors():
    class Projected(cg.Concepts):
        vectors: torch.Tensor

        def encode(self, activations):
            return activations @ self.vectors.T

    weights = randn(2, 3).double()
    concepts = Projected("early", vectors=randn(3, 5).double(), predictor=lambda scores: scores @ weights.T)
    metrics = [cg.Robustness(), cg.Fidelity(decoder="own")]
    assert_same_there(net(), squares(), concepts=concepts, metrics=metrics)


def test_a_model_that_is_spread_over_devices_stays_so():
    case = cg.testing.toy_case()
    metrics = [cg.TCAV(), cg.Sobol(points=8), cg.TaskAccuracy()]
    request = {"concepts": {name: cg.Units(name) for name in ("early", "late")}, "metrics": metrics, "batch_size": 12}
    whole = cg.evaluate(net(), case.data, device="cpu", **request)
    with pretending():
        spread = net()
        moved = {name: tensor.to(DEVICE) for name, tensor in spread.early.state_dict().items()}
        spread.early.load_state_dict(moved, assign=True)
        spread.late.register_forward_pre_hook(lambda _, inputs: inputs[0].cpu())  # as accelerate's hooks do
        assert_same(whole, cg.evaluate(spread, case.data, **request))


def test_offloaded_weights_are_refused():
    with pytest.raises(cg.InputError, match="offloaded"):
        cg.evaluate(nn.Linear(2, 2, device="meta"), randn(4, 2), metrics=cg.Robustness(explanation="saliency"))


def test_recurrent_layers_leave_cudnn_only_for_gradients():
    seen = set()

    class Recurrent(nn.GRU):
        def forward(self, steps):
            seen.add((torch.is_grad_enabled(), torch.backends.cudnn.enabled))
            return super().forward(steps)[0].mean(1)

    model = exposed(seeded(lambda: Recurrent(3, 2, batch_first=True)))
    cg.evaluate(model, randn(6, 4, 3), concepts=cg.Units("0", layout="channels_last"), metrics=cg.TCAV(target=0))
    assert seen == {(True, False), (False, True)} and torch.backends.cudnn.enabled


def test_tf32_is_off_in_a_program_with_the_older_switches():
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    matmul.allow_tf32 = cudnn.allow_tf32 = True
    try:
        with without_tf32():
            assert (matmul.allow_tf32, cudnn.allow_tf32) == (False, False)
        assert (matmul.allow_tf32, cudnn.allow_tf32, torch.get_float32_matmul_precision()) == (True, True, "high")
    finally:
        matmul.allow_tf32 = False


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="this torch has only the older switches")
def test_tf32_is_off_in_a_program_with_the_newer_switches():
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        with without_tf32():
            assert (matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision) == ("ieee", "ieee")
        assert matmul.fp32_precision == "tf32"
    finally:
        matmul.fp32_precision = before


@pytest.mark.parametrize(("bend", "is_affine"), [(nn.Identity(), True), (nn.LeakyReLU(0.8), False)])
def test_bfloat16_keeps_the_shortcut_for_an_affine_head(bend, is_affine):
    weight = randn(3, 16)
    model = nn.Sequential(linear(randn(16, 4, seed=1)), bend, linear(weight, [1.0, 2, 3]))
    case = cg.testing.Case(model=cg.Model(model), data=cg.Data(randn(8, 4)), concepts=cg.Units("0"))
    job = case._job((), None)
    with replace(job, settings=job.settings.model_copy(update={"precision": "bfloat16"})).open() as (_, context, sets):
        affine = context.model.head(sets["0"].layer).affine
    assert (affine is not None) == is_affine
    assert not is_affine or torch.allclose(affine.weight, weight.T, rtol=0.02, atol=0.01)
