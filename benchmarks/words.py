"""Words as concepts with SigLIP on CUB's birds: how often real and junk lists beat chance, and what a run costs.

    python benchmarks/words.py trials --trials 30
    python benchmarks/words.py speed

The first run of `trials` embeds 554 photos and about 1,300 texts, which conceptgauge's cache then keeps.
"""

import argparse
import tempfile
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from floor import Floor
from PIL import Image
from timing import HEADING, print_ratios
from torch import Tensor
from worlds.networks import fitted_head
from worlds.recordings import SHARED_DATA
from worlds.words import Album, photos

import conceptgauge as cg
from conceptgauge.engine.run_setup import Settings, open_run
from conceptgauge.models.image_text import HuggingFaceEmbedder

SIGLIP = "hf:google/siglip-base-patch16-224"
RESNET = "resnet18.a1_in1k"
BIRDS = SHARED_DATA / "cub/CUB_200_2011/images"
LISTS: dict[str, list[str]] = tomllib.loads(Path(__file__).with_name("word_lists.toml").read_text(encoding="utf-8"))
REAL = "descriptions"
UNRELATED = 800
"""Of 1,000 whole words. The others are one more kind of junk."""


def layer_means(context: cg.core.Context, name: str) -> Tensor:
    layer = context.layer(name)

    def update(batch: cg.core.Batch) -> dict[str, cg.Rows]:
        return {"means": cg.Rows(batch.features(layer).pooled("mean"))}

    def read() -> cg.core.Steps[Any]:
        return (yield cg.core.Pass(context.data, update, cg.core.Needs([layer]))).tensors["means"]

    means: Tensor = context.work.finish(read())
    return means


def recorded() -> tuple[dict[str, Album], np.ndarray, list[str]]:
    """An album for each layer, the species, and the whole words."""
    settings = Settings(device="cpu", cache=True)
    with open_run("hf:facebook/dinov2-small", cg.data.folder(BIRDS, size=112), settings=settings) as setup:
        layers = {"DINOv2": layer_means(cg.core.Context(setup), "layernorm")}
    with open_run(f"timm:{RESNET}", cg.data.folder(BIRDS), settings=settings) as setup:
        context = cg.core.Context(setup)
        layers["ResNet-18"] = layer_means(context, "layer4")
        embedder = context.embedder(SIGLIP)
        layers["SigLIP"] = embeddings = context.work.finish(embedder.photos(context.work, context.data))
        drawn = embedder.model.whole_words(context.random("unrelated"))
        whole_words = [next(drawn) for _ in range(1000)]
        texts = [*whole_words, *(word for words in LISTS.values() for word in words)]
        words = dict(zip(texts, embedder.texts(context.work, texts), strict=True))
    return {name: Album(means, embeddings, words) for name, means in layers.items()}, context.data.labels, whole_words


def trial(
    seed: int, size: int, album: Album, head: Any, labels: np.ndarray, whole_words: list[str], only: list[str]
) -> Iterator[Any]:
    """For each list and metric: whether any of its headline scores beat chance, and whether that could be told."""
    random = np.random.default_rng([seed, size])
    fit_data, data = (
        cg.Data(photos(rows), labels=labels[rows]) for rows in np.split(random.permutation(len(labels)), [222])
    )
    unrelated, others = np.split(random.permutation(whole_words), [UNRELATED])
    target = int(random.integers(labels.max() + 1))
    metrics = {
        "relevance": cg.WordRelevance(),
        "completeness": cg.Completeness(),
        "tcav": cg.TCAV(target=target),
        "effect": cg.Steering(target=target),
        "shift": cg.Erasure(),
    }
    metrics = {score: metric for score, metric in metrics.items() if not only or metric.name in only}
    scores = metrics | ({"performance_change": metrics["shift"]} if "shift" in metrics else {})
    request: dict[str, Any] = {"fit_data": fit_data, "seed": seed, "device": "cpu", "batch_size": 1000}
    for kind, listed in (LISTS | {"whole words": others.tolist()}).items():
        concepts = album.concepts(random.choice(listed, size, replace=False).tolist(), unrelated.tolist())
        report = cg.evaluate(
            album.model(*head), data, concepts=concepts, metrics=list(metrics.values()), progress=False, **request
        )
        for score, metric in scores.items():
            results = [result for result in report[metric.name] if result.score.partition("/")[0] == score]
            found = any(result.beats_baseline for result in results)
            if metric.name == "tcav":  # only the 20 highest scores are results
                found = bool(report[metric.name].table["beyond_chance"].any())
            yield kind, score, found, results[0].verdict == "cannot tell"


def run_trials(seeds: range, sizes: list[int], only: list[str]) -> None:
    albums, labels, whole_words = recorded()
    heads = {name: fitted_head(own.activations, torch.tensor(labels), curved=True) for name, own in albums.items()}
    rows = []
    for seed in seeds:
        layer = list(albums)[seed % len(albums)]
        for size in sizes:
            found = trial(seed, size, albums[layer], heads[layer], labels, whole_words, only)
            rows += [(layer, size, *row) for row in found]
    records = pd.DataFrame(rows, columns=["layer", "words", "kind", "metric", "found", "cannot tell"])
    records["list"] = np.where(records["kind"] == REAL, REAL, "junk")
    for by in (["list"], ["kind"], ["list", "layer"]):
        print(records.pivot_table("found", ["words", *by], "metric").round(3).to_string(), end="\n\n")
    print(records.groupby(["words", "list", "metric"])["cannot tell"].agg(["mean", "size"]).round(3).to_string())


def run_speed(count: int, repeats: int) -> None:
    """Against ResNet-18's pass, and SigLIP's over the photos and the texts. Its loading counts only against the run."""
    files = sorted(BIRDS.glob("*/*.jpg"))[::2][:count]
    model, siglip = timm.create_model(RESNET, pretrained=True), HuggingFaceEmbedder(SIGLIP)
    floor = Floor(model, "cpu")
    words, unrelated = LISTS[REAL][::2], [word for kind in LISTS if kind != REAL for word in LISTS[kind]][:100]

    def passes() -> None:
        floor.forward([(file, None) for file in files], "layer4")
        with torch.inference_mode():
            for start in range(0, len(files), 16):
                siglip.embed_images([Image.open(file).convert("RGB") for file in files[start : start + 16]])
            siglip.embed_texts(words + unrelated)

    def run() -> None:
        concepts = cg.Words("layer4", words=words, unrelated=unrelated)
        metrics = [cg.WordRelevance(), cg.Naming(image_text_model=SIGLIP, words=words, top=10)]
        request: dict[str, Any] = {"device": "cpu", "cache": caches[-1].name, "progress": False}
        cg.evaluate(model, files[::2], fit_data=files[1::2], concepts=concepts, metrics=metrics, **request)

    def first_run() -> None:
        caches.append(tempfile.TemporaryDirectory())
        run()

    caches: list[tempfile.TemporaryDirectory[str]] = []
    print(HEADING)
    contenders = {"the two models' passes": passes, "first run": first_run, "second run": run}
    print_ratios(f"{len(files)} photos, {len(words + unrelated)} texts", contenders, repeats, time.process_time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["trials", "speed"])
    parser.add_argument("--trials", type=int, default=30, help="each tries every list; the three layers take turns")
    parser.add_argument("--first-seed", type=int, default=3_000_000, help="develop on lower ones")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10, 30], help="of the lists")
    parser.add_argument("--metrics", nargs="+", default=[], help="by name; default: all five")
    parser.add_argument("--photos", type=int, default=64, help="for speed")
    parser.add_argument("--repeats", type=int, default=1, help="for speed")
    arguments = parser.parse_args()
    if arguments.what == "speed":
        run_speed(arguments.photos, arguments.repeats)
    else:
        run_trials(
            range(arguments.first_seed, arguments.first_seed + arguments.trials), arguments.sizes, arguments.metrics
        )


if __name__ == "__main__":
    main()
