"""How often the interval of `explained_variance` over documents in windows holds the value of all documents.

    python benchmarks/dictionary_coverage.py TREEBANK [--documents 20] [--trials 600]

TREEBANK has dev.conllu and test.conllu. Their documents of over one window are run once through two blocks of
distilgpt2. The dictionary is eight principal components of 64 of the channels.
"""

import argparse
import re
from pathlib import Path

import numpy as np
import torch
from worlds.recordings import telling_channels

import conceptgauge as cg

WINDOW, MOST_WINDOWS, LAYER = 32, 6, "transformer.h.1"


class Components:
    def __init__(self, rows: torch.Tensor) -> None:
        self.mean = rows.mean(0)
        self.axes = torch.linalg.svd(rows - self.mean, full_matrices=False).Vh[:8]

    def encode(self, rows: torch.Tensor) -> torch.Tensor:
        return (rows - self.mean) @ self.axes.T

    def decode(self, codes: torch.Tensor) -> torch.Tensor:
        return codes @ self.axes + self.mean


def recorded(treebank: Path) -> tuple[torch.Tensor, torch.Tensor, np.ndarray]:
    """Each window's activations, its counted positions and its document, as a run makes them."""
    content = "".join((treebank / f"{split}.conllu").read_text(encoding="utf-8") for split in ("dev", "test"))
    texts = [" ".join(re.findall(r"^# text = (.*)", part, re.M)) for part in content.split("# newdoc")[1:]]
    model = cg.Model("hf:distilbert/distilgpt2", max_length=WINDOW)
    with cg.testing.Case(model=model, data=cg.Data(texts), concepts=cg.Units(LAYER)).opened() as (context, encoder):
        groups = context.data.groups
        assert groups is not None
        numbers = np.arange(len(groups)) - np.searchsorted(groups, groups)
        data = context.data.select((np.bincount(groups)[groups] > 1) & (numbers < MOST_WINDOWS))

        def update(batch: cg.core.Batch) -> dict[str, cg.Rows]:
            features = batch.features(encoder.layer)
            missing = WINDOW - features.values.shape[1]
            values = torch.nn.functional.pad(features.values, (0, 0, 0, missing))
            return {"x": cg.Rows(values), "mask": cg.Rows(torch.nn.functional.pad(features.is_valid, (0, missing)))}

        def record() -> cg.core.Steps[dict[str, torch.Tensor]]:
            return dict((yield cg.core.Pass(data, update, encoder.needs)).tensors)

        state = context.work.finish(record())
    mask = state["mask"].bool()
    return state["x"][:, :, telling_channels(state["x"][mask])].float(), mask, np.asarray(data.groups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("treebank", type=Path)
    parser.add_argument("--documents", type=int, default=20)
    parser.add_argument("--trials", type=int, default=600)
    given = parser.parse_args()
    torch.set_num_threads(1)
    x, mask, owners = recorded(given.treebank)
    concepts = cg.Autoencoder("x", Components(x[mask]), layout="channels_last")

    def explained(windows: np.ndarray, seed: int, *, by_document: bool) -> cg.Result:
        data = cg.Data(
            {"x": x[windows], "attention_mask": mask[windows]}, groups=owners[windows] if by_document else None
        )
        metrics = [cg.Reconstruction(rotations=3)]
        report = cg.evaluate(None, data, concepts=concepts, metrics=metrics, seed=seed, batch_size=256, progress=False)
        return report["reconstruction"]["explained_variance"]

    truth = explained(np.arange(len(x)), 0, by_document=True).value
    print(f"{len(set(owners))} documents, {int(mask.sum()):,} tokens, explained variance {truth:.3f}")
    for by_document, trials in ((True, given.trials), (False, given.trials // 3)):
        covered = 0
        for seed in range(trials):
            chosen = np.random.default_rng(seed).choice(np.unique(owners), given.documents, replace=False)
            interval = explained(np.flatnonzero(np.isin(owners, chosen)), seed, by_document=by_document).interval
            covered += bool(interval and truth and interval[0] <= truth <= interval[1])
        print(f"Resampling {'documents' if by_document else 'windows'}: {covered / trials:.1%} of {trials}", flush=True)


if __name__ == "__main__":
    main()
