"""Steering, erasure and contributions on three real models: what they find, and their time against the floor.

    python benchmarks/edits.py ../shared/data

The floor runs the model up to the layer once, and the rest as often as the metric must, without hooks or edits.
"""

import argparse
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from timing import HEADING, print_ratios
from torch import Tensor, nn
from torch.utils.data import Dataset

import conceptgauge as cg

BATCH = 16
METRICS = {kind.name: kind for kind in (cg.Steering, cg.Erasure, cg.Contributions)}
SETTINGS: dict[str, Any] = {"device": "cpu", "progress": False, "cache": False}


@dataclass(frozen=True)
class Job:
    """One concept at one layer. `early` gives that layer in batches, and `rest` runs on from there.

    A language model's `rest` makes all tokens' logits only if its second argument says so.
    """

    model: cg.Model
    layer: str
    data: cg.Data
    fit_data: cg.Data
    targets: dict[str, Any]
    early: Callable[[cg.Data], Iterator[Tensor]]
    rest: Callable[[Tensor, bool], Tensor]

    def floor(self, metric: str) -> None:
        """The unedited pass, and then those that the manual counts for one concept."""
        for _ in self.early(self.fit_data):
            pass
        for values in self.early(self.data):
            for number in range(1 + {"steering": 42, "erasure": 21, "contributions": 0}[metric]):
                self.rest(values, metric == "erasure" and number < 2)
            for _ in range(8 * (metric == "contributions")):
                with torch.enable_grad():
                    torch.autograd.grad(self.rest(values.requires_grad_(), False)[:, 0].sum(), values)


def items(data: cg.Data) -> list[Any]:
    return [data.item(sample) for sample in range(len(data))]


def logo(folder: Path, _: int) -> Job:
    """ResNet-18 tells five kinds of bird from five others. Its head was fitted where a logo mostly marked one side."""
    import timm

    birds, random = cg.data.cub(folder / "cub", split="all"), np.random.default_rng(0)
    photos = [birds.original(sample) for sample in range(len(birds))]
    pixels = np.stack([photo.convert("RGB").resize((128, 128), Image.Resampling.BILINEAR) for photo in photos])
    images = (torch.tensor(pixels).permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
    labels = np.unique(birds.labels, return_inverse=True)[1] % 2
    training, fit, test = np.split(random.permutation(len(birds)), [200, 430])
    has_logo = random.integers(2, size=len(birds))
    has_logo[training] = np.where(random.random(200) < 0.9, labels[training], has_logo[training])
    squares = (torch.arange(32)[:, None] // 8 + torch.arange(32) // 8) % 2
    images[has_logo == 1, :, 4:36, 4:36] = 4.0 * squares - 2

    network: Any = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=2).eval().requires_grad_(False)
    stages = nn.Sequential(*network.to(memory_format=torch.channels_last).children())
    features = torch.cat([stages[:-1](batch) for batch in images[training].split(BATCH)])
    head = LogisticRegression(max_iter=1000).fit(features.numpy(), labels[training])
    network.fc.weight[:] = torch.tensor(np.vstack([0 * head.coef_, head.coef_]))
    network.fc.bias[:] = torch.tensor([0, *head.intercept_])

    def early(data: cg.Data) -> Iterator[Tensor]:
        return map(stages[:7], torch.stack(items(data)).contiguous(memory_format=torch.channels_last).split(BATCH))

    data, fit_data = (cg.Data(images[own], labels=labels[own], concepts={"it": has_logo[own]}) for own in (test, fit))
    return Job(cg.Model(network), "layer3", data, fit_data, {}, early, lambda values, _: stages[7:](values))


def reviews(folder: Path, size: int, ending: str = "") -> tuple[cg.Data, cg.Data]:
    """Short reviews from CEBaB, whose sentiment is the concept. It is also the class, so fit_data has no classes."""
    parts = []
    for split, count in (("test", size), ("dev", 200)):
        data = cg.data.cebab(folder / f"cebab/{split}.json")
        suited = [sample for sample, text in enumerate(items(data)) if len(text) < 70 and data.labels[sample] >= 0]
        data = data.select(np.sort(np.random.default_rng(0).permutation(suited)[:count]))
        labels = data.labels if split == "test" and not ending else None
        texts = [text + ending for text in items(data)]
        parts.append(cg.Data(texts, labels=labels, concepts={"it": data.labels}, groups=data.groups))
    return parts[0], parts[1]


def token_batches(tokenizer: Any, data: cg.Data, start: Sequence[int] = ()) -> Iterator[Tensor]:
    """Of like length, and padded."""
    ids = sorted((torch.tensor([*start, *own]) for own in tokenizer(items(data))["input_ids"]), key=len)
    for first in range(0, len(ids), BATCH):
        yield nn.utils.rnn.pad_sequence(ids[first : first + BATCH], batch_first=True)


def through(blocks: Sequence[nn.Module], values: Tensor) -> Tensor:
    for block in blocks:
        output = block(values)
        values = output[-1] if isinstance(output, tuple) else output
    return values


def distilbert(folder: Path, size: int) -> Job:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    network = AutoModelForSequenceClassification.from_pretrained(name).eval().requires_grad_(False)
    tokenizer, body = AutoTokenizer.from_pretrained(name), network.distilbert

    def early(data: cg.Data) -> Iterator[Tensor]:
        return (through([body.embeddings, *body.transformer.layer[:5]], ids) for ids in token_batches(tokenizer, data))

    def rest(values: Tensor, _: bool) -> Tensor:
        return through([network.pre_classifier, network.classifier], through(body.transformer.layer[5:], values)[:, 0])

    model = cg.Model(network, tokenizer=tokenizer)
    return Job(model, "distilbert.transformer.layer.4", *reviews(folder, size), {}, early, rest)


def distilgpt2(folder: Path, size: int) -> Job:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    network: Any = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval().requires_grad_(False)
    tokenizer: Any = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    body = network.transformer

    def early(data: cg.Data) -> Iterator[Tensor]:
        return (through([body.wte, *body.h[:5]], ids) for ids in token_batches(tokenizer, data, [0]))

    def rest(values: Tensor, all_tokens: bool) -> Tensor:
        states = through([*body.h[5:], body.ln_f], values)
        return through([network.lm_head], states if all_tokens else states[:, -1]).log_softmax(-1)

    targets = {"target": " great", "versus": " terrible"}
    model = cg.Model(network, tokenizer=tokenizer)
    return Job(model, "transformer.h.4", *reviews(folder, size, " It was"), targets, early, rest)


def measure(name: str, job: Job, metrics: Sequence[str], repeats: int) -> None:
    """Prints each metric's ratio, and then its results."""
    reports: dict[str, cg.Report] = {}

    def evaluate(metric: cg.Metric) -> None:
        request = {"concepts": cg.CAVs(job.layer), "metrics": [metric], "fit_data": job.fit_data, **SETTINGS}
        reports[metric.name] = cg.evaluate(job.model, job.data, **request)

    for kind in (METRICS[metric] for metric in metrics):
        contenders = {"floor": partial(job.floor, kind.name), kind.name: partial(evaluate, kind(**job.targets))}
        print_ratios(name, dict(contenders), repeats, clock=time.process_time)
    for report in reports.values():
        print(report.to_frame().drop(columns=["dimension", "id", "set"]).round(3).to_string(index=False))
    if "contributions" not in reports:
        return
    samples = reports["contributions"]["contributions"].extra_tables["samples"]
    error = samples["error"].abs().sum() / (samples["output"] - samples["rest"]).abs().sum()
    print(f"error of the contributions: {error:.1%}")
    if "label" in samples:
        print(f"accuracy: {(samples['label'] == samples['prediction']).mean():.3f}")


class Noise(Dataset[Tensor]):
    """Maps of 0.25 MB, which are made when they are read."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Tensor:
        return torch.randn(64, 32, 32, generator=torch.Generator().manual_seed(index))


def memory() -> None:
    """The process's peak after each run, with ever more samples."""
    model = nn.Sequential(nn.Identity(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 2))
    concepts = cg.Directions("0", vectors=torch.ones(1, 64))
    for count in (200, 2000):
        cg.evaluate(
            model,
            Noise(count),
            concepts=concepts,
            metrics=[cg.Steering(), cg.Erasure(), cg.Contributions()],
            **SETTINGS,
        )
        print(f"{count} samples: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


def main() -> None:
    jobs = {job.__name__: job for job in (logo, distilbert, distilgpt2)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=["memory", *jobs], default=["memory", *jobs])
    parser.add_argument("--metrics", nargs="+", choices=list(METRICS), default=list(METRICS))
    parser.add_argument("--reviews", type=int, default=80, help="how many texts are evaluated")
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if "memory" in arguments.jobs:
        memory()
    for name in filter(jobs.__contains__, arguments.jobs):
        print(HEADING)
        measure(name, jobs[name](arguments.data, arguments.reviews), arguments.metrics, arguments.repeats)


if __name__ == "__main__":
    main()
