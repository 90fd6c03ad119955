"""The page of ResNet-50's 2,048 units on 100 photos: its size, how soon it answers, and the cost of its examples.

    python benchmarks/report_size.py DATA

DATA is as for speed.py. It needs Chromium on the PATH.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import timm
import torch
from playwright.sync_api import sync_playwright

import conceptgauge as cg
from conceptgauge.engine.state import Merger
from conceptgauge.protocol import strongest_samples


class Stopwatch:
    """Adds up the time that the pass which collects examples spends on its batches."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._returned: Any = None

    def timed_pass(self, data: cg.Data, update: Any, *arguments: Any, **options: Any) -> cg.core.Pass:
        def timed_update(batch: cg.core.Batch) -> Any:
            start = time.perf_counter()
            self._returned = update(batch)
            self.seconds += time.perf_counter() - start
            return self._returned

        return cg.core.Pass(data, timed_update, *arguments, **options)

    def timed_merging(self) -> Any:
        add = Merger.add

        def timed_add(merger: Merger, contributions: Any, samples: Any) -> None:
            start = time.perf_counter()
            add(merger, contributions, samples)
            if contributions is self._returned:
                self.seconds += time.perf_counter() - start

        return timed_add


def seconds_until_usable(page_file: Path) -> float:
    """From opening the file until a search has shown unit 300."""
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page = browser.new_page()
        start = time.perf_counter()
        page.goto(page_file.as_uri())
        page.fill("#concept-query", "300")
        page.get_by_role("button", name="concept 300", exact=True).wait_for()
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, help="keep the run in this new folder")
    given = parser.parse_args()
    torch.set_num_threads(1)
    model = timm.create_model("resnet50.a1_in1k", pretrained=True)
    data = cg.data.coco(given.data / "coco_panoptic/annotations/panoptic_val2017.json", size=224, resize="stretch")
    watch = Stopwatch()
    start = time.perf_counter()
    with patch.object(strongest_samples, "Pass", watch.timed_pass), patch.object(Merger, "add", watch.timed_merging()):
        report = cg.evaluate(
            model, data, concepts=cg.Units("layer4"), metrics=cg.UnitIoU(), device="cpu", progress=False
        )
    seconds = time.perf_counter() - start
    print(f"The run takes {seconds:.1f} s, of which collecting examples takes {watch.seconds / seconds:.1%}.")
    with tempfile.TemporaryDirectory() as folder:
        out = (given.out or Path(folder) / "run").resolve()
        start = time.perf_counter()
        report.save(out)
        print(f"Saving takes {time.perf_counter() - start:.1f} s.")
        size = (out / "report.html").stat().st_size
        print(
            f"The page has {size / 1e6:.1f} MB, and is usable after {seconds_until_usable(out / 'report.html'):.1f} s."
        )


if __name__ == "__main__":
    main()
