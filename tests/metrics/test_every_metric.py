"""Many metrics and concept kinds in one run. Each metric on its own goes through the harness in test_references.py."""

import copy
import random
from collections import Counter

import numpy as np
import pytest
import torch
from pydantic import TypeAdapter
from toys import assert_same, every_metric, inputs_of, net, squares

import conceptgauge as cg
from conceptgauge.engine.run_setup import Settings
from conceptgauge.planning.catalogue import KINDS, METRICS

CONCEPTS, EXAMPLES = every_metric()
each_metric = pytest.mark.parametrize("metric", EXAMPLES, ids=lambda metric: metric.id or metric.name)


def evaluate(metrics, model=None, data=None, **options):
    data = squares(23) if data is None else data
    return cg.evaluate(model or net(), data, concepts=CONCEPTS, metrics=metrics, fit_data=squares(30, 1), **options)


@pytest.fixture(scope="module")
def together():
    return evaluate(EXAMPLES, batch_size=7)


def test_batch_sizes_agree(together):
    assert_same(together, evaluate(EXAMPLES, batch_size=1))


def test_groups_may_be_texts(together, monkeypatch):
    def with_named_groups(inputs, *, groups, **annotations):
        return cg.Data(inputs, groups=[f"bird {group:02d}" for group in groups], **annotations)

    monkeypatch.setattr("conceptgauge.testing.toys.Data", with_named_groups)
    assert squares().groups[0] == "bird 00"
    assert_same(together, evaluate(EXAMPLES, batch_size=7))


def test_the_seed_decides_and_the_global_generators_are_left_alone(together):
    random.seed(5), np.random.seed(5), torch.manual_seed(5)  # noqa: NPY002
    again = evaluate(EXAMPLES, batch_size=7)
    after = random.random(), np.random.random(), torch.rand(1).item()  # noqa: NPY002
    random.seed(5), np.random.seed(5), torch.manual_seed(5)  # noqa: NPY002
    assert after == (random.random(), np.random.random(), torch.rand(1).item())  # noqa: NPY002
    assert again.results == together.results
    other = evaluate(EXAMPLES[-3:-2], seed=1)
    assert other.results[0].value != together["robustness"].results[0].value


@each_metric
def test_empty_data_is_refused(metric):
    with pytest.raises(cg.InputError, match="empty"):
        evaluate([metric], data=squares().select([]))


@each_metric
def test_alone_it_gives_the_same_and_leaves_the_model_unchanged(metric, together):
    model = net().train()
    model.late.eval()
    model.classifier.weight.grad = torch.ones(2, 3, dtype=torch.float64)
    model.bottleneck.requires_grad_(False)
    model.early.register_forward_hook(lambda *_: None)

    def state():
        parts = [(m.training, sorted(vars(m)), dict(m._forward_hooks)) for m in model.modules()]
        return parts, [(id(p), p.requires_grad, p.grad is None, p.stride()) for p in model.parameters()]

    before, weights = state(), copy.deepcopy(model.state_dict())
    alone = evaluate([metric], model, batch_size=7)
    assert state() == before
    assert all(torch.equal(value, weights[name]) for name, value in model.state_dict().items())
    assert model.classifier.weight.grad.eq(1).all()
    assert_same(alone, {id: together[id] for id in alone})


@each_metric
def test_one_sample_gives_results_or_a_clear_error(metric):
    try:
        report = evaluate([metric], data=squares().select([0]))
    except cg.InputError as error:
        assert "pair" in str(error)
    else:
        assert all(result.interval is None and result.reason for result in report.results)


def test_results_are_complete(together):
    for result in together.results:
        assert result.value is not None and result.conventions and result.meaning and result.n > 0
        assert result.reason or (result.interval and result.baseline is not None)
        if result.interval:
            assert result.interval[0] - 1e-9 <= result.value <= result.interval[1] + 1e-9
    assert len({(result.id, result.set, result.score) for result in together.results}) == len(together.results)


def test_results_survive_saving_and_loading(together, tmp_path):
    together.save(tmp_path / "run")
    loaded = cg.Report.load(tmp_path / "run")
    assert loaded.results == together.results
    assert_same(loaded, together, tolerance=1e-7)


def test_each_sample_goes_through_the_model_once():
    model, data, seen = net(), squares(23), Counter()
    model.register_forward_pre_hook(lambda _, inputs: seen.update(row.numpy().tobytes() for row in inputs[0].detach()))
    fit_data = squares(30, 1)
    unperturbed = [metric for metric in EXAMPLES if metric.id != "dropout"]
    cg.evaluate(model, data, concepts=CONCEPTS, metrics=unperturbed, fit_data=fit_data, batch_size=7, device="cpu")
    examples = torch.cat([*CONCEPTS["cavs"].examples.values(), CONCEPTS["cavs"].random])
    samples = torch.cat([inputs_of(data)[2:], inputs_of(fit_data), examples])  # the first two are the trial batch
    assert {seen[row.numpy().tobytes()] for row in samples} == {1}


def test_a_pass_stops_at_the_last_layer_needed():
    model, sizes = net(), []
    model.late.register_forward_hook(lambda _, inputs, output: sizes.append(len(output)))
    evaluate([cg.UnitIoU(concepts="units")], model, batch_size=7)
    assert sizes and 7 not in sizes


@pytest.mark.parametrize(
    ("make", "option"),
    [(cg.TCAV, "runs"), (cg.Intervention, "orders"), (cg.DictionaryStability, "refits"), (cg.Deletion, "steps")],
)
def test_a_count_that_no_machine_could_hold_is_refused_by_name(make, option):
    with pytest.raises(cg.InputError, match=f"{option} should be less than or equal to"):
        make(**{option: 10**12})


def test_every_whole_number_option_has_a_limit_or_is_an_index():
    def is_unlimited(schema):
        if isinstance(schema, list):
            return any(map(is_unlimited, schema))
        if not isinstance(schema, dict) or schema.get("type") == "model":
            return False
        return (schema.get("type") == "int" and "le" not in schema) or is_unlimited(list(schema.values()))

    unlimited = set()
    for options in (*METRICS.values(), *KINDS.values(), cg.Perturbation, cg.ConditionalVAE, cg.Model, Settings):
        for name, field in options.model_fields.items():
            adapter = TypeAdapter(field.rebuild_annotation(), config={"arbitrary_types_allowed": True})
            if is_unlimited(adapter.core_schema):
                unlimited.add(name)
    assert unlimited == {"seed", "call", "output", "ranking", "target", "versus", "only"}


@pytest.mark.parametrize("size", [10**5, (8, 10**5)])
def test_a_size_that_no_machine_could_hold_is_refused_at_once(size, tmp_path):
    with pytest.raises(cg.InputError, match=r"size .* 8,?192"):
        cg.data.folder(tmp_path, size=size)
