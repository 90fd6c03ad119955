"""Worlds for transcoders: a fitted skip connection beside latents that mean nothing, or that predict what it leaves."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

import conceptgauge as cg
from worlds.layers import RealLayer
from worlds.networks import linear
from worlds.trials import Found, Trial, by_set, real_world, world

CLASSES, HIDDEN = 4, 12


def transcoder(folder: Path, x: Tensor, y: Tensor, encoder: Tensor, decoder: Tensor, *, has_skip: bool) -> cg.SAE:
    """In sparsify's layout, for the module "1". Its bias and skip connection are fitted by least squares."""
    tensors = {"encoder.weight": encoder, "encoder.bias": -encoder @ x.mean(0), "W_dec": decoder}
    left = y - ((x - x.mean(0)) @ encoder.T).relu() @ decoder
    if has_skip:
        slopes = torch.linalg.pinv((x - x.mean(0)).double()) @ (left - left.mean(0)).double()
        tensors["W_skip"] = slopes.T.float()
        left = left - x @ slopes.float()
    config = {"d_in": x.shape[1], "num_latents": len(encoder), "k": len(encoder), "transcode": True}
    (folder / "1").mkdir()
    (folder / "1/cfg.json").write_text(json.dumps(config | {"skip_connection": has_skip}))
    tensors["b_dec"] = left.mean(0)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "1/sae.safetensors")
    return cg.SAE(folder / "1")


def transcoded(trial: Trial, rows: Tensor, fit_rows: Tensor, training_rows: Tensor) -> Found:
    """A random MLP, and labels drawn from the model. Planted latents are half of the MLP's own hidden units."""
    width, mean = rows.shape[1], training_rows.mean(0)

    def hidden_units() -> Tensor:
        weights = trial.normal(HIDDEN, width)
        return weights / (training_rows @ weights.T).std(0)[:, None]

    inner, outer = hidden_units(), trial.normal(HIDDEN, width)
    mlp = nn.Sequential(linear(inner), nn.ReLU(), linear(outer.T)).requires_grad_(False)
    mlp[0].bias = nn.Parameter(-inner @ mean, requires_grad=False)
    head = linear(trial.normal(CLASSES, width) / width**0.5)
    model = nn.Sequential(nn.Identity(), mlp, head).requires_grad_(False)
    labels = (model(rows).numpy() + trial.random.gumbel(size=(len(rows), CLASSES))).argmax(1)
    half = HIDDEN // 2
    latents = (inner[:half], outer[:half]) if trial.planted else (hidden_units()[:half], trial.normal(half, width) / 10)
    concepts = {
        name: transcoder(trial.folder(), training_rows, mlp(training_rows), *latents, has_skip=has_skip)
        for name, has_skip in (("transcoder", False), ("skip transcoder", True))
    }
    metrics = [cg.Reconstruction(), cg.LossRecovered()]
    data = cg.Data(rows, labels=labels)
    yield from by_set(trial.evaluate(model, data, metrics, concepts=concepts, fit_data=fit_rows))


@world
def transcoders(trial: Trial) -> Found:
    """On Gaussian inputs."""
    yield from transcoded(trial, trial.normal(trial.samples, 16), trial.normal(300, 16), trial.normal(2000, 16))


@real_world("cnn", "vit", "lm")
def real_transcoders(trial: Trial, layer: RealLayer) -> Found:
    """On a real layer. The transcoder was trained on the fit data."""
    drawn, fit = layer.draw(trial)
    yield from transcoded(trial, drawn.vectors, fit.vectors, fit.vectors)
