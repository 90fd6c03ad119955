"""What keeps an accelerator busy: few waits, activations that stay there, and reading that runs ahead."""

from contextlib import closing

import numpy as np
import pytest
import torch
from engine.pretend import CARD, pretending
from PIL import Image
from toys import net, randn, squares

import conceptgauge as cg
from conceptgauge.engine import prefetch
from conceptgauge.engine.run_setup import Settings, open_run
from conceptgauge.engine.spool import Room, Spool
from conceptgauge.models.sites import Site


def test_the_pretend_device_counts_waits_copies_and_the_cpus_arithmetic():
    with pretending() as device:
        there = torch.ones(8).to(device, non_blocking=True)
        assert CARD.counts["waits"].total() == 0 and CARD.counts["bytes up"].total() == 32
        there[there > 0].sum().item()
        there.cpu().square()
    assert CARD.counts["waits"].total() == 3 and CARD.counts["bytes down"].total() == 32
    assert CARD.counts["CPU values"].total() == 16


def waits_for_a_batch(**request):
    waits = []
    for batch_size in (16, 8):
        with pretending() as device:
            cg.evaluate(net(), squares(16), fit_data=squares(16, 1), device=device, batch_size=batch_size, **request)
        waits.append(CARD.counts["waits"].total())
    return waits[1] - waits[0]


def test_the_engine_waits_only_to_check_for_nan():
    assert waits_for_a_batch(metrics=cg.TaskAccuracy()) == 1


@pytest.mark.slow
def test_the_waits_do_not_grow_with_the_draws_of_chance():
    concepts = cg.Discovered("early", count=2)
    assert waits_for_a_batch(concepts=concepts, metrics=[cg.Fidelity(), cg.Reconstruction()]) < 20


@pytest.mark.parametrize("free_bytes", [0, 100, 10**6])
def test_a_spool_gives_its_entries_back_wherever_they_are(free_bytes):
    first, second = randn(6, 3).float(), randn(6, 3, seed=1).float()
    with closing(Spool(Room(torch.device("cpu"), free_bytes))) as spool:
        spool.put_joined([0, 1, "empty"], first, [3, 3, 0])
        spool.put_joined([2, 3], second, [3, 3])
        assert torch.equal(spool.joined([3, "empty", 0]), torch.cat([second[3:], first[:3]]))
        for _, block in spool.blocks([3, 2, 1], 72):
            block.zero_()  # a caller may change a block, which must not reach the entries
        assert [len(block) for _, block in spool.blocks([3, 2, 1], 72)] == [2, 1]
        read = torch.cat([block.clone() for _, block in spool.blocks(range(4), 108)])
    assert torch.equal(read, torch.cat([first, second]).view(4, 9))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("processes", [0, pytest.param(4, marks=pytest.mark.slow)])
def test_photos_that_are_read_in_pieces_give_the_same_results(processes, tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(70, 10, 10, 3), dtype=np.uint8)
    for number, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / f"{number:02}.png")
    data = cg.Data(sorted(tmp_path.iterdir()), size=8, labels=np.arange(70) % 2)
    request = {"concepts": cg.Units("early"), "metrics": cg.Robustness(), "batch_size": 50}
    monkeypatch.setattr(prefetch, "_own_cores", lambda: 1)
    whole = cg.evaluate(net(), data, device="cpu", **request)

    started, in_workers = [], prefetch._in_workers
    monkeypatch.setattr(prefetch, "_in_workers", lambda *given: started.append(given[2]) or in_workers(*given))
    monkeypatch.setattr(prefetch, "_own_cores", lambda: processes + 2)
    monkeypatch.setattr(prefetch, "_FILES_WORTH_PROCESSES", 70)
    with pretending() as device:
        in_pieces = cg.evaluate(net(), data, device=device, **request)
    assert started == [processes] * bool(processes)
    assert in_pieces.results[0].value == pytest.approx(whole.results[0].value)
    assert in_pieces.provenance.fingerprints["data"] == whole.provenance.fingerprints["data"]


@pytest.mark.parametrize(("inputs", "expected"), [(randn(100, 4), 256), (randn(100, 2, 4), 16)])
def test_tables_run_in_larger_batches(inputs, expected):
    with open_run(None, inputs, settings=Settings(device="cpu")) as setup:
        assert setup.batch_size == expected


def test_only_a_layer_before_all_weights_is_read_again_and_not_kept():
    model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(4, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2))
    rows = torch.ones(6, 4)
    for inputs, expected in ((rows, ["0"]), (torch.utils.data.TensorDataset(rows), [])):
        with open_run(model, inputs, settings=Settings(device="cpu")) as setup:
            layers = {name: setup.source.layer(Site(name)) for name in "012"}
            assert [name for name, layer in layers.items() if setup.source.has_at_hand(setup.data, layer)] == expected
