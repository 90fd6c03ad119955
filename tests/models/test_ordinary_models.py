"""Models that are built or wrapped in ways that hide a layer, its gradient or its effect."""

import json
from argparse import Namespace
from collections import defaultdict
from http import HTTPStatus
from pathlib import Path

import numpy as np
import pytest
import torch
from models.checks import given_to, photos, rising_share, tcav_scores
from pytest import approx
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint
from toys import context_of, exposed, linear, measure, randn, seeded

import conceptgauge as cg

INPUTS = randn(21, 4) * 3
LENGTHS = [3, 6, 2, 5]
MASK = (torch.arange(6) < torch.tensor(LENGTHS)[:, None]).long()
TOKENS = {"input_ids": (torch.arange(24).reshape(4, 6) % 19 + 1) * MASK, "attention_mask": MASK}


class Custom(nn.Module):
    """A model of the given parts, whose forward pass is `run(model, *inputs)`."""

    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, *inputs, **named):
        return self.run(self, *inputs, **named)


def two_parts(run):
    return seeded(
        lambda: Custom(run, body=nn.Linear(4, 6), head=nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 2)))
    )


def frozen(model, inputs):
    with torch.no_grad():
        features = model.body(inputs)
    return model.head(features)


@pytest.mark.parametrize(
    "run",
    [
        frozen,
        lambda model, x: checkpoint(lambda x: model.head(model.body(x)), x, use_reentrant=True),
        lambda model, x: checkpoint(lambda x: model.head(model.body(x)), x, use_reentrant=False),
        lambda model, x: model.head(model.body(x)).squeeze(),
    ],
    ids=["no_grad", "reentrant checkpoint", "checkpoint", "squeeze"],
)
def test_gradients_are_those_of_the_plain_model(run):
    model = two_parts(run)
    # The last batch has one sample, whose axis squeeze() takes away.
    assert tcav_scores(model, INPUTS, "body", batch_size=10) == approx(rising_share(model.head, model.body(INPUTS)))


def test_checkpointing_works_again_after_a_run():
    model, calls = two_parts(frozen), []
    tcav_scores(model, INPUTS, "body")
    model.body.register_forward_pre_hook(lambda *_: calls.append(1))
    checkpoint(model.body, INPUTS.clone().requires_grad_(), use_reentrant=False).sum().backward()
    assert len(calls) == 2


def last_state(model, sequences):
    _, (hidden, _) = model.lstm(sequences)
    return model.head(hidden[-1])


def side_branch(model, inputs):
    return {"side": model.side(inputs), "logits": model.head(inputs)}


@pytest.mark.parametrize(
    ("make", "inputs", "layer"),
    [
        (
            lambda: Custom(last_state, lstm=nn.LSTM(3, 4, batch_first=True), head=nn.Linear(4, 3)),
            randn(9, 5, 3),
            "lstm",
        ),
        (lambda: Custom(side_branch, side=nn.Linear(4, 4), head=nn.Linear(4, 3)), INPUTS, "side"),
    ],
    ids=["lstm", "side branch"],
)
def test_a_layer_that_does_not_decide_the_output_is_refused(make, inputs, layer):
    concepts = cg.Directions(layer, vectors=randn(1, 4), layout="channels_last")
    with pytest.raises(cg.InputError, match="has no effect on the model's outputs"):
        measure(seeded(make), inputs, concepts, cg.Fidelity(), fit_data=inputs)


@pytest.mark.parametrize("share", [0, 1])
def test_a_path_around_the_layer_is_a_warning(share):
    model = two_parts(lambda model, x: model.head(model.body(x)) + share * x[:, :2])
    report = cg.evaluate(model, INPUTS, concepts=cg.Units("body"), metrics=cg.Fidelity(decoder="own"))
    assert any("A path leads around" in warning for warning in report.warnings) == bool(share)


def encoder_with_mask(model, input_ids, attention_mask):
    return model.head(model.steps(model.embed(input_ids), src_key_padding_mask=attention_mask == 0)[:, 0])


def packed_lstm(model, input_ids, attention_mask):
    lengths = attention_mask.sum(1).cpu()
    packed = pack_padded_sequence(model.embed(input_ids), lengths, batch_first=True, enforce_sorted=False)
    steps, _ = pad_packed_sequence(model.steps(packed)[0], batch_first=True)
    return model.head(steps.sum(1))


@pytest.mark.parametrize(
    ("run", "make_steps", "name"),
    [
        (
            encoder_with_mask,
            lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2),
            "steps.layers.0",
        ),
        (packed_lstm, lambda: nn.LSTM(8, 8, batch_first=True), "steps"),
    ],
    ids=["padding mask", "packed"],
)
def test_padded_texts_give_what_each_gives_alone(run, make_steps, name):
    model = seeded(lambda: Custom(run, embed=nn.Embedding(20, 8), steps=make_steps(), head=nn.Linear(8, 2))).eval()
    alone = []
    for tokens, length in zip(TOKENS["input_ids"], LENGTHS, strict=True):
        output = model.get_submodule(name)(model.embed(tokens[None, :length]))
        alone.append((output[0] if isinstance(output, tuple) else output).mean(1))
    with context_of(model, TOKENS) as context:
        layer = context.layer(name)
        features = context.model.trace(TOKENS, cg.core.Needs([layer])).features(layer)
        outputs = context.model.head(layer).bind(features, TOKENS)(features.values)
    torch.testing.assert_close(features.mean(), torch.cat(alone), atol=1e-5, rtol=0)
    torch.testing.assert_close(outputs, model(**TOKENS), atol=1e-5, rtol=0)


@pytest.mark.parametrize("first", [lambda: nn.Conv2d(1, 2, 3), lambda: nn.Sequential(nn.Flatten(), nn.Linear(48, 2))])
def test_a_model_with_one_channel_gets_grey_images(first):
    images = photos([(8, 6)] * 2)
    expected = torch.tensor(np.stack([image.convert("L") for image in images]))[:, None] / 255
    assert torch.equal(given_to(cg.Model(first(), normalize="none"), images), expected)


def test_the_worst_case_search_goes_through_fused_attention():
    def attend(attention):
        def run(model, images):
            tokens = model.patches(images).flatten(2).mT
            return model.head(attention(*model.qkv(tokens)[:, None].chunk(3, 3))[:, 0].mean(1))

        parts = seeded(lambda: {"patches": nn.Conv2d(3, 8, 4, 4), "qkv": nn.Linear(8, 24), "head": nn.Linear(8, 3)})
        metric = cg.Robustness(perturbation=cg.Perturbation("worst_case", strength=0.5), explanation="saliency")
        return measure(Custom(run, **parts).double(), randn(2, 3, 8, 8).double(), None, metric)["similarity"].value

    expected = attend(lambda query, key, value: (query @ key.mT / 8**0.5).softmax(-1) @ value)
    assert attend(nn.functional.scaled_dot_product_attention) == approx(expected, abs=1e-4) and expected < 0.999


def test_sobol_indices_stay_shares_on_saturated_probabilities():
    inputs, weights = 1 + randn(20, 3).abs() % 1, torch.tensor([20, 15, 10]).double()
    scales = torch.cartesian_prod(*[(torch.arange(30) + 0.5) / 30] * 3).double()
    outputs = (scales @ (inputs * weights).T).sigmoid().T.reshape(-1, 30, 30, 30)
    expected = [(outputs.var(axis, correction=0).mean((1, 2)) / outputs.var((1, 2, 3))).mean() for axis in (1, 2, 3)]
    model = exposed(linear([[0, 0, 0], weights.tolist()]))
    found = measure(model, inputs, cg.Units("0"), cg.Sobol(output="probability")).table["value"].to_numpy()
    assert found == approx(np.array(expected), abs=0.25) and found.max() <= 1


BUILDER = """
from torch import nn

def build():
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3))
"""


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def zeroed(state):
    return {name: tensor * 0 for name, tensor in state.items()}


class Arguments:
    """What a script saves beside its weights. Running its code would raise an error."""

    def __reduce__(self):
        return json.loads, ("not JSON",)


def loaded(folder, layout):
    trained = seeded(lambda: nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3)), seed=5)
    (folder / "network.py").write_text(BUILDER)
    torch.save(layout(trained.state_dict()), folder / "weights.pt")
    with context_of(cg.Model(f"{folder / 'network.py'}:build", weights=folder / "weights.pt"), INPUTS) as context:
        return context.model.module(INPUTS), trained(INPUTS)


@pytest.mark.parametrize(
    "layout",
    [
        lambda state: {"model_state_dict": state, "optimizer": {"state": {0: {"step": torch.ones(1)}}}, "epoch": 3},
        lambda state: {"model": state, "args": Namespace(out=Path("runs"), mode=HTTPStatus.OK, more=Arguments())},
        lambda state: {"model": state, "best": np.float64(0.9), "seen": np.arange(3), "log": defaultdict(list, a=[1])},
        lambda state: {"ema": zeroed(state), "model": state},
        lambda state: {"state_dict": prefixed("model.", state) | {"loss.weight": torch.ones(3)}, "global_step": 9},
        lambda state: prefixed("module.", state),
        lambda state: prefixed("_orig_mod.module.", state),
    ],
    ids=["script", "arguments", "history", "ema", "lightning", "data parallel", "compiled"],
)
def test_checkpoints_give_the_trained_model(tmp_path, layout):
    torch.testing.assert_close(*loaded(tmp_path, layout))


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (lambda state: {"teacher": state, "student": zeroed(state)}, "several sets of weights"),
        (lambda state: {"model": dict(list(state.items())[:3])}, "Missing key"),
        (lambda state: state | {"4.weight": torch.ones(3, 3)}, "Unexpected key"),
        (lambda state: nn.Linear(4, 3), "a whole model"),
    ],
)
def test_a_checkpoint_that_does_not_settle_the_weights_is_refused(tmp_path, layout, message):
    with pytest.raises(cg.InputError, match=message):
        loaded(tmp_path, layout)
