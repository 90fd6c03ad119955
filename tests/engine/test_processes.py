import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from engine.every_metric_job import evaluate
from toys import assert_same, net, squares

import conceptgauge as cg

pytestmark = pytest.mark.slow
ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]),
    "OMP_NUM_THREADS": "1",
}
JOB = """
import os, signal
import torch, toys

def model():
    return toys.net()

def data():
    return toys.squares(23)

def edit(image):
    edit.calls = getattr(edit, "calls", 0) + 1
    if os.environ.get("FAIL_ON") == os.environ.get("RANK", "") and edit.calls == 3:
        raise toys.cg.InputError("this edit went wrong")
    if os.environ.get("KILL") and edit.calls == 14:
        os.kill(os.getpid(), signal.SIGKILL)
    return image.flip(1)

class Late(toys.cg.TaskAccuracy):
    exchanges: bool = False

    def measure_run(self, context, sets):
        outcomes = yield from super().measure_run(context, sets)
        if os.environ.get("FAIL_ON") == os.environ.get("RANK", ""):
            raise KeyError("a slip")
        if self.exchanges:
            list(context.work.split("Jobs", range(4), totals=[torch.zeros(7)]))
        return outcomes
"""
CONFIG = """
batch_size = 4
device = "cpu"
cache = "cache"
model.source = "job.py:model"
data.format = "job.py:data"
concepts.units = { kind = "units", layer = "early" }
metrics = [{ name = "unit_iou" }, { name = "robustness", perturbation = { kind = "edit", function = "job.py:edit" } }]
"""


def launch(processes, *arguments, **environment):
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    command = [
        sys.executable,
        *([*torchrun, f"--nproc-per-node={processes}"] if processes else []),
        *map(str, arguments),
    ]
    return subprocess.run(
        command, env=os.environ | ENVIRONMENT | environment, capture_output=True, text=True, timeout=600
    )


@pytest.fixture
def run_config(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    (tmp_path / "config.toml").write_text(CONFIG)
    return ["-m", "conceptgauge", "run", tmp_path / "config.toml", "--out"]


@pytest.mark.parametrize(("processes", "batch_size"), [(2, 4), (3, 12)], ids=["two", "three, one of them idle"])
def test_several_processes_give_one_processs_results(tmp_path, processes, batch_size):
    done = launch(processes, Path(__file__).with_name("every_metric_job.py"), tmp_path, batch_size)
    assert done.returncode == 0, done.stderr
    alone = evaluate(7)
    for rank in range(processes):
        found = cg.Report.load(tmp_path / str(rank))
        assert_same(alone, found)
        assert found.provenance.fingerprints == alone.provenance.fingerprints


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpus_give_the_cpus_results(tmp_path):
    done = launch(
        torch.cuda.device_count(), Path(__file__).with_name("every_metric_job.py"), tmp_path, 4, TEST_DEVICE="cuda"
    )
    assert done.returncode == 0, done.stderr
    alone, found = evaluate(7), cg.Report.load(tmp_path / "0")
    same = [id for id in alone if id not in ("dropout", "robustness", "part_stability")]  # a GPU draws other noise
    assert_same({id: alone[id] for id in same}, {id: found[id] for id in same}, tolerance=1e-5)


def test_a_metric_that_fails_on_one_rank_loses_no_other(tmp_path, run_config):
    """One fails in a batch, one at its end, and one before an exchange that the other rank waits for."""
    failing = '{ name = "job.py:Late" }, { name = "job.py:Late", id = "exchanging", exchanges = true }, '
    (tmp_path / "config.toml").write_text(CONFIG.replace("metrics = [", f"metrics = [{failing}"))
    done = launch(2, *run_config, tmp_path / "run", FAIL_ON="1")
    assert done.returncode != 0 and "In process 1: this edit went wrong" in done.stderr
    assert "exchanging failed too: RuntimeError: In process 1: KeyError: 'a slip'" in done.stderr
    alone = cg.evaluate(net(), squares(23), concepts={"units": cg.Units("early")}, metrics=cg.UnitIoU())
    assert_same(cg.Report.load(tmp_path / "run"), alone)


def test_a_killed_run_resumes_to_the_same_result_even_in_two_processes(tmp_path, run_config):
    assert launch(0, *run_config, tmp_path / "run", KILL="1").returncode == -signal.SIGKILL
    finished = {entry: entry.stat().st_ino for entry in (tmp_path / "cache").glob("*.entry")}
    # A layer and the outputs, for 4 + 3 batches. The last may still have been on its way to the disk.
    assert 12 <= len(finished) <= 14 and not (tmp_path / "run").exists()
    resumed = launch(2, *run_config, tmp_path / "run")
    assert resumed.returncode == 0 and resumed.stdout.count("Report:") == 1
    assert all(entry.stat().st_ino == inode for entry, inode in finished.items())
    assert len(list((tmp_path / "cache").glob("*.entry"))) == 24
    (tmp_path / "config.toml").write_text(CONFIG.replace('"cache"', "false"))
    assert launch(0, *run_config, tmp_path / "fresh").returncode == 0
    assert_same(cg.Report.load(tmp_path / "run"), cg.Report.load(tmp_path / "fresh"))


def test_ranks_share_only_the_same_job_and_never_hang(tmp_path):
    done = launch(2, Path(__file__).with_name("ranks_job.py"), tmp_path)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    # Each entry has the error, how many samples the rank ran the model on, and whether it warned of being alone.
    for group in ("launched", "own group"):
        assert first[f"same job, {group}"] == second[f"same job, {group}"] == [[0.25, 8, False]] * 3
    assert (first["own data"], second["own data"]) == ([0, 16, True], [0.5, 16, True])
    assert (first["own model"], second["own model"]) == ([0.25, 16, True], [0.75, 16, True])
    assert first["only one rank"] == [0.25, 16, True]
    assert first["asked to be alone"] == second["asked to be alone"] == [0.25, 16, False]
    assert "differ" in first["asked to share"] and "differ" in second["asked to share"]


RESTARTED = """
import os, sys
from pathlib import Path
from conceptgauge.engine import distributed, processes

attempt, rank = os.environ["TORCHELASTIC_RESTART_COUNT"], os.environ["RANK"]
if rank == "1":  # as on a node that did not fail itself
    os.environ["TORCHELASTIC_RESTART_COUNT"] = "0"
for sharing in ("shared", "auto"):
    with distributed.met(sharing, lambda: "job"):
        Path(sys.argv[1], f"{attempt} {sharing} {rank}").write_text("".join(processes.gather(rank)))
        processes.gather(None)
sys.exit(attempt == "0")
"""


def test_ranks_meet_again_after_a_restart_that_they_count_differently(tmp_path):
    (tmp_path / "job.py").write_text(RESTARTED)
    done = launch(2, "--max-restarts=1", tmp_path / "job.py", tmp_path)
    assert done.returncode == 0, done.stderr
    assert [file.read_text() for file in tmp_path.glob("[01] *")] == ["01"] * 8
