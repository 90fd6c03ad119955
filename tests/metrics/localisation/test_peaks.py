import numpy as np
import pandas as pd
import pytest
import torch
from metrics.localisation.maps import MAPS, Clipped, pooled, prototypes
from torch import nn
from toys import exposed, linear, measure, randn

import conceptgauge as cg
from conceptgauge.metrics.localisation.peaks import enlarged_peaks


def test_peaks_are_those_of_bicubic_enlargement():
    maps = randn(3, 4, 5, 7)
    case = cg.testing.Case(model=cg.Model(exposed()), data=cg.Data(torch.zeros(3, 4, 40, 56)), concepts=MAPS)
    with case.opened() as (context, encoder):
        found = enlarged_peaks(encoder, context.trial(encoder.needs), maps)
    assert found.tolist() == nn.functional.interpolate(maps, (40, 56), mode="bicubic").flatten(2).argmax(2).tolist()


def test_unused_prototypes_count_as_if_they_were_not_there():
    maps, landmarks = randn(20, 5, 6, 6), np.random.default_rng(0).uniform(0, 6, (20, 3, 2))
    weights = np.array([[1, 2, 0, -1, 1e-4], [0, 0, 1, 0, 0]])
    metrics = [cg.PartDistance(), cg.Redundancy(), cg.PartConsistency(reach=2, threshold=0.5), cg.PartPurity(patch=2)]
    metrics.append(cg.PartStability(reach=2, noise=0))

    def report(count):
        data = cg.Data(maps[:, :count], labels=np.arange(20) % 2, landmarks=landmarks)
        model = pooled(nn.Identity(), Clipped(weights[:, :count]))
        return cg.evaluate(model, data, concepts=prototypes(predictor="3", classes="3"), metrics=metrics)

    with_unused, without = report(5), report(3)
    for found, expected in zip(with_unused.results, without.results, strict=True):
        assert (found.value, found.baseline) == pytest.approx((expected.value, expected.baseline))
        assert found.interval == pytest.approx(expected.interval)
        assert any("2 concepts of 5" in warning for warning in found.warnings)
    assert with_unused["part_purity"].table["used"].tolist() == [True, True, True, False, False]
    with pytest.raises(cg.InputError, match="uses none"):
        data = cg.Data(maps, landmarks=landmarks)
        measure(pooled(nn.Identity(), linear(weights * 0)), data, prototypes(predictor="3"), cg.PartPurity())


def test_small_blocks_give_the_same_results(monkeypatch):
    data = cg.Data(randn(20, 5, 6, 6), labels=np.arange(20) % 2, landmarks=randn(20, 3, 2).sigmoid().numpy() * 6)
    metrics = [cg.PartDistance(), cg.PartConsistency(reach=1), cg.PartPurity(patch=2), cg.PartStability(reach=1)]
    request = {"concepts": prototypes(classes=[0, 0, 1, 1, -1]), "metrics": metrics}
    whole = cg.evaluate(exposed(), data, **request)
    monkeypatch.setattr("conceptgauge.utilities.tensors._VALUES_ON_CPU", 200)
    in_blocks = cg.evaluate(exposed(), data, **request)
    for metric in metrics:
        pd.testing.assert_frame_equal(in_blocks[metric.name].table, whole[metric.name].table)


def test_a_prototype_with_large_scores_and_a_small_weight_is_used():
    maps = randn(20, 2, 6, 6) * torch.tensor([1e5, 1e-5])[:, None, None]
    data = cg.Data(maps, landmarks=randn(20, 3, 2).sigmoid().numpy() * 6)
    model = pooled(nn.Identity(), linear([[1e-5, 1], [0, 0]]))
    assert measure(model, data, prototypes(predictor="3"), cg.PartDistance()).table["used"].tolist() == [True, False]


def test_photos_of_one_bird_are_shuffled_as_one_and_fill_one_place_among_the_strongest():
    maps, landmarks = randn(15, 3, 6, 6), randn(15, 4, 2).sigmoid().numpy() * 6
    metrics = [cg.PartDistance(), cg.PartPurity(patch=2)]

    def report(photos):
        birds = np.arange(15).repeat(photos)
        data = cg.Data(maps[birds], landmarks=landmarks[birds], groups=birds)
        return cg.evaluate(exposed(), data, concepts=MAPS, metrics=metrics)

    for once, often in zip(report(1).results, report(9).results, strict=True):
        assert often.value == pytest.approx(once.value)
        assert np.ptp(often.baseline_interval) > 0.6 * np.ptp(once.baseline_interval)


@pytest.mark.parametrize("metric", [cg.PartPurity(patch=2, top=3), cg.UnitIoU(quantile=0.9)], ids=lambda own: own.name)
def test_the_strongest_images_may_have_groups_that_are_texts(metric):
    annotations = {"landmarks": randn(12, 2, 2).sigmoid().numpy() * 6, "masks": randn(12, 2, 6, 6, seed=1).numpy() > 0}
    numbered, named = (
        measure(exposed(), cg.Data(randn(12, 3, 6, 6), groups=groups, **annotations), MAPS, metric)
        for groups in (np.arange(12) // 2, list("aabbccddeeff"))
    )
    pd.testing.assert_frame_equal(named.table, numbered.table)
