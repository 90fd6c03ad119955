"""Run by torchrun: every metric on 23 samples, which no number of processes here divides."""

import os
import sys

from toys import every_metric, net, squares

import conceptgauge as cg


def evaluate(batch_size):
    concepts, metrics = every_metric()
    return cg.evaluate(
        net(),
        squares(23),
        concepts=concepts,
        metrics=metrics,
        fit_data=squares(31, 1),
        batch_size=batch_size,
        device=DEVICE,
        processes="shared",
    )


DEVICE = os.environ.get("TEST_DEVICE", "cpu")
if __name__ == "__main__":
    report = evaluate(int(sys.argv[2]))
    report.save(f"{sys.argv[1]}/{os.environ['RANK']}")
