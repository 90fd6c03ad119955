"""Run by torchrun on two ranks: evaluations that the ranks have in common, and others that they do not."""

import json
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from toys import linear

import conceptgauge as cg

RANK = int(os.environ["RANK"])


def evaluate(wrong=4, sign=1.0, **settings):
    """The first `wrong` of 16 labels contradict the scores."""
    logits = torch.linspace(-3, 3, 16)[:, None]
    data = cg.Data(logits, concepts=(logits >= 0) ^ (torch.arange(16) < wrong)[:, None])
    model, sizes = torch.nn.Sequential(linear([[sign]])), []
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    metric = cg.ConceptAccuracy(scale="logit")
    report = cg.evaluate(model, data, concepts=cg.Units("0"), metrics=metric, batch_size=4, device="cpu", **settings)
    return [report.results[0].value, 4 * sizes.count(4), any("this rank" in text for text in report.warnings)]


evaluate(processes="shared")  # the ranks leave this together, however long their imports took
found = {"same job, launched": [evaluate() for _ in range(3)]}
dist.init_process_group("gloo", timeout=timedelta(seconds=60))
found["same job, own group"] = [evaluate() for _ in range(3)]
found["own data"] = evaluate(wrong=8 * RANK)
found["own model"] = evaluate(sign=1.0 - 2 * RANK)
if RANK == 0:
    found["only one rank"] = evaluate()
dist.barrier()
found["asked to be alone"] = evaluate(processes="alone")
try:
    evaluate(wrong=8 * RANK, processes="shared")
except cg.InputError as error:
    found["asked to share"] = str(error)
Path(sys.argv[1], f"{RANK}.json").write_text(json.dumps(found))
dist.destroy_process_group()
