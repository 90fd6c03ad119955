"""Times the floor, conceptgauge and Captum in turn, with a cold cache and without import or load time. Linux only.

    python benchmarks/speed.py DATA [--jobs tcav dissect ...] [--repeats 3]

DATA holds zebra/{inputs,concepts,random}, cub/CUB_200_2011, coco_panoptic/annotations/panoptic_val2017.json and
cebab/test.json.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import scipy.optimize
import scipy.stats  # noqa: F401 (imported before the clock starts)
import sklearn.decomposition  # noqa: F401
import timm
import torch
import transformers
from captum.concept import TCAV, Concept
from floor import Floor, Photo, PhotoDataset, decode, forward_sorted, normalized
from timing import HEADING, Contenders, print_ratios
from torch.utils.data import DataLoader

import conceptgauge as cg
from conceptgauge import evaluation  # noqa: F401 (imported before the clock starts)
from conceptgauge.cli import app
from conceptgauge.planning import catalogue  # noqa: F401

FRAMING: dict[str, Any] = {"size": 224, "resize": "stretch"}
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def photos(data: cg.Data, *, boxed: bool = False) -> list[Photo]:
    return [(data._inputs[int(data._rows[n])], data.frame(n).box if boxed else None) for n in range(len(data))]


class Jobs:
    """Each job gives its contenders, the floor first."""

    def __init__(self, folder: Path, device: str, pretrained: bool) -> None:
        self._folder, self._device, self._pretrained = folder, device, pretrained
        self._network = cache(self._load)
        self._cores = os.sched_getaffinity(0)

    def _load(self, name: str, classes: int = 1000) -> tuple[torch.nn.Module, Floor]:
        model = timm.create_model(
            f"{name}.a1_in1k", pretrained=self._pretrained, num_classes=classes, zero_init_last=False
        )
        return model.eval().to(self._device), Floor(model, self._device)

    def _evaluate(self, model: Any, data: cg.Data, **request: Any) -> Callable[[], object]:
        def run() -> object:
            with tempfile.TemporaryDirectory() as cold:
                return cg.evaluate(model, data, device=self._device, cache=cold, progress=False, **request)

        return run

    def tcav(self, *, with_captum: bool = False) -> Contenders:
        (model, floor), zebra = self._network("resnet18"), self._folder / "zebra"
        inputs = cg.data.folder(zebra / "inputs", **FRAMING)
        groups = {path.name: photos(cg.data.folder(path)) for path in sorted((zebra / "concepts").iterdir())}
        pool, zebras = photos(cg.data.folder(zebra / "random")), photos(inputs)
        layers = ["layer3", "layer4"]
        concepts = {layer: cg.CAVs(layer, examples=zebra / "concepts", random=zebra / "random") for layer in layers}

        def run_floor() -> None:
            floor.forward([photo for group in (*groups.values(), pool) for photo in group], "layer4")
            floor.gradients(zebras, "layer3", 340)

        def load(batch: list[Photo]) -> torch.Tensor:
            return normalized([decode(photo) for photo in batch], self._device).contiguous()

        def run_captum() -> None:
            sets = groups | {f"random{n}": pool[n::10] for n in range(10)}
            made = [
                Concept(n, name, DataLoader(own, 32, collate_fn=load)) for n, (name, own) in enumerate(sets.items())
            ]
            pairs = [[concept, random] for concept in made[: len(groups)] for random in made[len(groups) :]]
            with tempfile.TemporaryDirectory() as cold, warnings.catch_warnings(action="ignore"):
                TCAV(model, layers, save_path=cold).interpret(load(zebras), pairs, target=340)

        return {
            "floor": run_floor,
            "default": self._evaluate(model, inputs, concepts=concepts, metrics=cg.TCAV(target=340)),
            "500 logistic vectors": self._evaluate(
                model, inputs, concepts=concepts, metrics=cg.TCAV(target=340, vector="logistic")
            ),
        } | ({"Captum, 10 random sets": run_captum} if with_captum else {})

    def captum(self) -> Contenders:
        contenders = self.tcav(with_captum=True)
        return {title: contenders[title] for title in ("floor", "Captum, 10 random sets")}

    def dissect(self, name: str = "resnet18") -> Contenders:
        model, floor = self._network(name)
        data = cg.data.coco(self._folder / "coco_panoptic/annotations/panoptic_val2017.json", **FRAMING)
        images, units = photos(data), cg.Units("layer4")
        return {
            "floor": lambda: floor.forward(images, "layer4"),
            "no baseline": self._evaluate(model, data, concepts=units, metrics=cg.UnitIoU(baseline=False)),
            "shuffled baseline": self._evaluate(model, data, concepts=units, metrics=cg.UnitIoU()),
        }

    def dissect50(self) -> Contenders:
        return self.dissect("resnet50")

    def birds(self) -> Contenders:
        model, floor = self._network("resnet18", 200)
        test, train = (
            cg.data.cub(self._folder / "cub/CUB_200_2011", split=split, crop="box", **FRAMING)
            for split in ("test", "train")
        )
        images, generator = photos(test, boxed=True) + photos(train, boxed=True), torch.Generator().manual_seed(0)
        # The time does not depend on what the vectors and the head are, so they are random.
        directions = torch.rand(16, 512, generator=generator)
        classes = np.repeat(np.unique(test.labels), 10)
        concepts = {
            "probe": cg.Probe("layer4"),
            "prototypes": cg.Prototypes(
                "layer3", vectors=torch.rand(len(classes), 256, generator=generator), classes=classes
            ),
            "directions": cg.Directions("layer4", vectors=directions[:8]),
        }
        five = [
            cg.ConceptAccuracy(concepts="probe"),
            cg.PartDistance(concepts="prototypes"),
            cg.Redundancy(concepts="prototypes"),
            cg.Completeness(concepts="directions"),
            cg.Fidelity(concepts="directions"),
        ]
        sixteen = cg.Directions("layer4", vectors=directions)
        return {
            "floor": lambda: floor.forward(images),
            "five metrics": self._evaluate(model, test, fit_data=train, concepts=concepts, metrics=five),
            "exact ConceptSHAP, 16 concepts": self._evaluate(
                model, test, fit_data=train, concepts=sixteen, metrics=cg.ConceptSHAP()
            ),
        }

    def robustness(self) -> Contenders:
        model, floor = self._network("resnet18")
        data = cg.data.folder(self._folder / "zebra/inputs", **FRAMING)
        images = photos(data)
        contenders: Contenders = {"floor": lambda: floor.forward(images, passes=2)}
        for kind in ("gaussian_noise", "blur", "weight_noise"):
            metric = cg.Robustness(perturbation=cg.Perturbation(kind, repeats=1))
            contenders[kind] = self._evaluate(model, data, concepts=cg.Units("layer4"), metrics=metric)
        return contenders

    def texts(self) -> Contenders:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(SENTIMENT).eval().to(self._device)
        tokenizer = transformers.AutoTokenizer.from_pretrained(SENTIMENT)
        reviews = cg.data.cebab(self._folder / "cebab/test.json", limit=600)
        texts = [str(reviews.item(sample)) for sample in range(len(reviews))]

        def edit(text: str) -> str:
            return f"Well, {text}"

        def run_floor() -> None:
            for version in (texts, list(map(edit, texts))):
                forward_sorted(model, tokenizer, version)

        metric = cg.Robustness(perturbation=cg.Perturbation("edit", function=edit))
        units = cg.Units("distilbert.transformer.layer.5")
        return {"floor": run_floor, "robustness": self._evaluate(model, cg.Data(texts), concepts=units, metrics=metric)}

    def reading(self) -> Contenders:
        """A model that costs nearly nothing, so that reading decides. All contenders have the same cores."""
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1, stride=32), torch.nn.Flatten(), torch.nn.Linear(196, 2))
        paths = sorted((self._folder / "cub/CUB_200_2011/images").rglob("*.jpg")) * 4
        dataset = PhotoDataset([(path, None) for path in paths])
        labels = np.arange(len(paths)) % 2
        workers = min(len(self._cores), 8)

        def run_floor() -> None:
            with torch.inference_mode():
                for batch in DataLoader(dataset, 32, num_workers=workers):
                    model(batch.to(self._device)).sum().item()

        def on_all_cores(run: Callable[[], object]) -> Callable[[], None]:
            def timed() -> None:
                chosen = os.sched_getaffinity(0)
                os.sched_setaffinity(0, self._cores)
                run()
                os.sched_setaffinity(0, chosen)

            return timed

        model.to(self._device)
        request = {"metrics": cg.TaskAccuracy(), "workers": workers, "batch_size": 32}
        files = cg.Data(paths, labels=labels, **FRAMING)
        contenders = {
            "DataLoader": run_floor,
            "files": self._evaluate(cg.Model(model, normalize="imagenet"), files, **request),
            "Dataset": self._evaluate(model, cg.Data(dataset, labels=labels), **request),
        }
        return {title: on_all_cores(run) for title, run in contenders.items()}

    def first(self) -> Contenders:
        """The one command, with its report, against one pass over the same photos."""
        (_, floor), folder = self._network("resnet18"), self._folder / "zebra/inputs"
        images = photos(cg.data.folder(folder))

        def run_command() -> None:
            with (
                tempfile.TemporaryDirectory() as cold,
                patch.dict(os.environ, CONCEPTGAUGE_CACHE=f"{cold}/cache"),
                redirect_stdout(None),
                redirect_stderr(None),
            ):
                app(["evaluate", "timm:resnet18.a1_in1k", str(folder), "--out", f"{cold}/run"], standalone_mode=False)

        return {"floor": lambda: floor.forward(images), "conceptgauge evaluate": run_command}

    def busy(self) -> Contenders:
        """The demo on all cores, beside two processes that never rest."""

        def demo(**threads: str) -> Callable[[], None]:
            def run() -> None:
                environment = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"} | threads
                start = partial(subprocess.Popen, preexec_fn=lambda: os.sched_setaffinity(0, self._cores))
                others = [start([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
                try:
                    with tempfile.TemporaryDirectory() as folder:
                        command = [sys.executable, "-m", "conceptgauge", "demo", "--out", folder]
                        assert start(command, env=environment, stdout=subprocess.DEVNULL).wait() == 0
                finally:
                    for other in others:
                        other.kill()

            return run

        return {"one thread": demo(OMP_NUM_THREADS="1"), "default threads": demo()}

    def help(self) -> Contenders:
        def python(*arguments: str) -> Callable[[], object]:
            return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

        return {"import torch": python("-c", "import torch"), "--help": python("-m", "conceptgauge", "--help")}


def main() -> None:
    names = [name for name in vars(Jobs) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=names, default=names)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--untrained", action="store_true", help="random weights, where none can be downloaded")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    jobs = Jobs(arguments.data, arguments.device, not arguments.untrained)
    if arguments.device == "cpu":  # no spare core, on which only we would decode
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # as in conceptgauge, for all contenders
    print(HEADING)
    for name in arguments.jobs:
        print_ratios(name, getattr(jobs, name)(), arguments.repeats)


if __name__ == "__main__":
    main()
