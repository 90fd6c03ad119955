"""A regression: how many stars does a restaurant review give? Ask what each aspect adds, in stars."""

import argparse
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

import conceptgauge as cg

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@torch.no_grad()
def embeddings(reviews: cg.Data) -> Tensor:
    """Each review's mean token, from a frozen encoder."""
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    encoder = AutoModel.from_pretrained(ENCODER).eval()
    means = []
    for samples in torch.arange(len(reviews)).split(32):
        tokens = tokenizer([reviews.item(sample) for sample in samples.tolist()], padding=True, return_tensors="pt")
        is_token = tokens["attention_mask"][..., None]
        means.append((encoder(**tokens).last_hidden_state * is_token).sum(1) / is_token.sum(1))
    return torch.cat(means)


def with_stars(file: Path) -> tuple[cg.Data, Tensor]:
    reviews = cg.data.cebab(file, classes="stars")
    reviews = reviews.select(reviews.labels >= 0)
    inputs = embeddings(reviews)
    return cg.Data(inputs, labels=reviews.labels + 1, concepts=reviews.concepts, groups=reviews.groups), inputs


def measure(folder: Path) -> cg.Report:
    train, train_inputs = with_stars(folder / "dev.json")
    test, _ = with_stars(folder / "test.json")
    ridge = RidgeCV(alphas=np.logspace(-1, 3, 9)).fit(train_inputs.numpy(), train.labels)
    head = nn.Linear(train_inputs.shape[1], 1)
    head.load_state_dict({"weight": torch.tensor(ridge.coef_)[None], "bias": torch.tensor([ridge.intercept_])})
    network = nn.Sequential(OrderedDict(embedding=nn.Identity(), head=head))

    # Whole numbers would be taken for classes, so the task is stated.
    return cg.evaluate(
        cg.Model(network, task="regression", class_names=["stars"]),
        test,
        fit_data=train,
        concepts={"aspects": cg.Probe("embedding")},
        metrics=[cg.CaCE(), cg.Completeness(), cg.Fidelity()],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cebab", type=Path, help="the folder with CEBaB's dev.json and test.json")
    parser.add_argument("--out", type=Path, help="a new folder for the report")
    given = parser.parse_args()
    report = measure(given.cebab)
    print(report)
    effects = report["cace"].table.query("`from` == 'Negative' and to == 'Positive'")
    print(effects[["concept", "effect", "low", "high", "observational", "n"]].round(2).to_string(index=False))
    if given.out:
        report.save(given.out)
