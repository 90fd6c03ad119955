import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score
from torch import nn
from toys import randn

import conceptgauge as cg
from conceptgauge.models.performance import Performance
from conceptgauge.testing import toy_case


def test_unlabelled_samples_are_left_out():
    outputs, labels = randn(60, 3), np.tile([0, 0, 0, 1, 2, -1], 10)
    found = cg.evaluate(nn.Identity(), cg.Data(outputs, labels=labels), metrics=cg.TaskAccuracy())["task_accuracy"]
    truth, predictions = labels[labels >= 0], outputs.argmax(1).numpy()[labels >= 0]
    expected = [np.mean(truth == predictions), balanced_accuracy_score(truth, predictions)]
    assert found.table["value"].tolist() == pytest.approx(expected)
    assert found.table["baseline"].tolist() == pytest.approx([3 / 5, 1 / 3])
    assert found.table["n"].tolist() == [50, 50]


class UsersAccuracy(cg.Metric):
    name, dimension = "users_accuracy", 1

    def measure_set(self, context, encoder):
        def update(batch):
            return {"predictions": cg.Rows(context.task.predict(batch.outputs))}

        state = yield cg.core.Pass(context.data, update, cg.core.Needs(outputs=True))
        performance = context.task.performance(context.labels)
        estimate = performance.estimate(context.bootstrap, performance.credit(state["predictions"]))
        result = cg.Result.of("own", estimate, baseline=performance.chance, better="higher", meaning="The same.")
        return cg.Outcome(results=[result])


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_a_users_metric_gets_the_same_performance_from_arrays(task):
    (users,) = toy_case(task).evaluate(UsersAccuracy()).results
    ours = toy_case(task).evaluate(cg.TaskAccuracy()).results[0]
    assert (users.value, *users.interval, users.n) == pytest.approx((ours.value, *ours.interval, ours.n))


def test_array_labels_give_arrays():
    performance = Performance.accuracy(np.array([0, 1, 1, 1]))
    credit = performance.credit(torch.ones(4))
    assert np.mean(credit) == 0.75
    draws = performance.draws(cg.core.Bootstrap(4, seed=0), credit)
    for given in (performance.known, performance.possible, performance.value(credit), draws):
        assert isinstance(given, np.ndarray)
