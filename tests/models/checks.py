"""What a run really gives to a model and takes from it."""

import numpy as np
import torch
from PIL import Image
from toys import context_of

import conceptgauge as cg


def photos(sizes=((97, 64), (75, 110))):
    """Smooth random pictures of these (width, height)."""
    random = np.random.default_rng(0)
    coarse = [Image.fromarray(random.integers(256, size=(9, 11, 3), dtype=np.uint8)) for _ in sizes]
    return [image.resize(size, Image.Resampling.BICUBIC) for image, size in zip(coarse, sizes, strict=True)]


def given_to(model, data):
    """What the model is called with for the first two samples."""
    with context_of(model, data) as context:
        return context.model.prepare(context.model.sample(2))


def grey_levels_between(found, expected):
    """The mean difference of two batches of inputs, in 255ths of their range."""
    assert found.shape == expected.shape
    return float((found - expected).abs().mean() / (expected.max() - expected.min()) * 255)


def outputs_of(model, data):
    """The outputs for the first two samples, on the scale that metrics differentiate."""
    with context_of(model, data) as context:
        return context.trial(cg.core.Needs(outputs=True)).outputs


def tcav_scores(model, data, layer, target=1, **options):
    report = cg.evaluate(model, data, concepts=cg.Units(layer), metrics=cg.TCAV(target=target), **options)
    return report["tcav"].table["score"].to_numpy()


def rising_share(head, activations, target=1):
    """For each unit, the share of samples whose output rises with it: TCAV's score."""
    leaf = activations.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(head(leaf)[:, target].sum(), leaf)
    return (gradient > 0).double().mean(0).numpy()
