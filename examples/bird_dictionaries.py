"""On DINOv2's patches of birds: a sparse autoencoder against NMF, PCA and neurons."""

from pathlib import Path

import birds
import numpy as np
import torch
import transformers
from top_k import train_top_k

import conceptgauge as cg

LAYER = "patches"
CHANNELS, ACTIVE, SIDE = 384, 16, 112


@torch.no_grad()
def with_patches(model: torch.nn.Module, data: cg.Data) -> tuple[cg.Data, torch.Tensor]:
    """The model runs once, and the metrics then work on its saved patches."""
    batches = []
    for samples in torch.arange(len(data)).split(16):
        pixels = torch.as_tensor(np.stack([np.asarray(data.item(sample)) for sample in samples.tolist()]))
        batches.append(model(birds.normalized(pixels)).last_hidden_state[:, 1:])
    patches = torch.cat(batches)
    return data.with_activations({LAYER: patches}), patches.flatten(0, 1)


def measure(folder: Path) -> cg.Report:
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    (train, rows), (test, _) = (with_patches(model, split) for split in birds.splits(folder, size=SIDE))
    # The autoencoder has as many latents as the layer has neurons, and as many active as NMF and PCA have concepts.
    place = {"layer": LAYER, "layout": "channels_last", "grid": (SIDE // 14, SIDE // 14)}
    concepts = {
        "sae": cg.Autoencoder(coder=train_top_k(rows, CHANNELS, ACTIVE, seed=0), **place),
        "nmf": cg.Discovered(method="nmf", count=ACTIVE, **place),
        "pca": cg.Discovered(method="pca", count=ACTIVE, **place),
        "neurons": cg.Units(**place),
    }
    metrics = [
        cg.Reconstruction(concepts=["sae", "nmf", "pca"]),
        cg.SparseProbing(k=1, labels="classes"),
        cg.UnitAgreement(labels="classes"),
    ]
    return cg.evaluate(None, test, fit_data=train, concepts=concepts, metrics=metrics)


if __name__ == "__main__":
    given = birds.arguments(__doc__)
    birds.show(measure(given.cub), given.out)
