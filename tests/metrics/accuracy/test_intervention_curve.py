import numpy as np
import pytest
import torch
from toys import exposed, linear, measure

import conceptgauge as cg


def test_the_curve_is_the_mean_over_orders_and_skips_missing_labels():
    model = exposed(linear([[0, 0, 0], [1, 0, 0]], [0.5, 0]))  # only the first concept matters, and it is always wrong
    labels = np.arange(200) % 2
    truth, wrong = np.tile(labels[:, None], 3).astype(float), torch.tensor(1.0 - labels)[:, None].expand(-1, 3).float()
    names = ["beak::long", "beak::red", "tail::long"]
    data = cg.Data(wrong, labels=labels, concepts=truth, concept_names=names)
    by_concept, by_group = (
        measure(model, data, cg.Units("0"), cg.Intervention(by=by, orders=20)) for by in ("concept", "group")
    )
    assert by_concept.table["accuracy"].tolist() == pytest.approx([0, 1 / 3, 2 / 3, 1], abs=0.03)
    assert by_group.table["accuracy"].tolist() == pytest.approx([0, 1 / 2, 1], abs=0.03)
    assert (by_concept["gain"].value, by_concept.table["baseline"][3]) == (1, pytest.approx(0.5, abs=0.1))
    truth[:50, 0] = np.nan
    assert (
        measure(model, cg.Data(wrong, labels=labels, concepts=truth), cg.Units("0"), cg.Intervention())["gain"].value
        == 0.75
    )


@pytest.mark.parametrize(("boundary", "accuracy"), [(3.59, 1), (3.61, 0.5), (-3.59, 1), (-3.61, 0.5)])
def test_logits_are_set_to_the_fit_datas_percentiles(boundary, accuracy):
    data = cg.Data(torch.tensor([[9.0], [-9.0]]), labels=[0, 1], concepts=[[0], [1]])
    fit_data, model = torch.tensor([[-4.0], [-2], [0], [2], [4]]), exposed(linear([[0], [1]], [boundary, 0]))
    assert (
        measure(model, data, cg.Units("0"), cg.Intervention(), fit_data=fit_data)["corrected_accuracy"].value
        == accuracy
    )
    with pytest.raises(cg.InputError, match="fit_data"):
        measure(model, data, cg.Units("0"), cg.Intervention())


@pytest.mark.parametrize("fit_scores", [[[-5.0, 1]] * 98 + [[5.0, 1]] * 2, [[-5.0, 1]] * 100])
def test_a_concept_that_the_model_rarely_or_never_sees_can_be_made_true(fit_scores):
    data = cg.Data(torch.tensor([[-5.0, 1]] * 2), labels=[0, 1], concepts=[[0, 1], [1, 1]])
    model = exposed(linear([[0, 0], [1, 0]], [4.9, 0]))
    assert (
        measure(model, data, cg.Units("0"), cg.Intervention(), fit_data=torch.tensor(fit_scores))["gain"].value == 0.5
    )


def test_labels_that_only_bring_out_the_commonest_class_gain_no_more_than_chance():
    labels, unrelated = np.arange(400) % 10 == 0, np.arange(400) // 10 == 0
    data = cg.Data(torch.ones(400, 1), labels=labels.astype(int), concepts={"c": unrelated})
    found = measure(exposed(linear([[0], [1]], [0.5, 0])), data, cg.Units("0"), cg.Intervention())
    assert (found["gain"].value, found["gain"].baseline) == pytest.approx((0.78, 0.78), abs=0.01)
    assert {result.verdict for result in found} == {"within chance"}


def test_the_shuffled_curve_is_as_precise_as_ten_shuffles():
    labels = np.arange(40) % 2
    model, data = (
        exposed(linear([[0], [1]], [0.5, 0])),
        cg.Data(torch.zeros(40, 1), labels=labels, concepts=labels[:, None]),
    )
    baselines = np.array(
        [
            measure(model, data, cg.Units("0"), cg.Intervention(orders=1), seed=seed).table["baseline"][1]
            for seed in range(50)
        ]
    )
    # One shuffle's accuracy is hypergeometric, with mean 1/2 and variance 1 / (4 * (n - 1)).
    assert np.sqrt(((baselines - 0.5) ** 2).mean()) == pytest.approx(np.sqrt(1 / (4 * 39) / 10), rel=0.3)
