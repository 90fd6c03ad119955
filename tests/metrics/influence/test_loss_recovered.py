"""The recovered loss, against plain implementations that run each text alone."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from dictionaries import tiny
from torch import nn
from toys import exposed, measure, randn, seeded

import conceptgauge as cg
from conceptgauge.metrics.influence.loss_recovered import recovered

DATA, FIT_DATA = tiny.sentences(9, 0), tiny.sentences(12, 1)


def test_recovered_losses_known_answers():
    clean, spliced, zero, mean = torch.tensor([3.0, 4, 11, 7])
    assert recovered(spliced, mean, clean) == 0.75
    assert (recovered(spliced, zero, clean), recovered(mean, zero, clean)) == (0.875, 0.5)
    assert recovered(spliced, clean - 1, clean).isnan()


def classes(count, seed, strength=4, clutter=1):
    """A model of 16 channels, and data in whose first two the class shows. Three quarters are of the first class."""
    labels = (torch.arange(count) % 4 == 0).long()
    rows = randn(count, 16, seed=seed) + strength * torch.eye(16)[labels]
    rows[:, 2:] *= clutter
    head = nn.Linear(16, 2, bias=False).requires_grad_(False)
    head.weight.copy_(torch.eye(16)[:2])
    return exposed(head), cg.Data(rows, labels=labels)


def verdicts(vectors, count=150, strength=4, clutter=1):
    model, data = classes(count, 0, strength, clutter)
    inverse = vectors.pinverse()
    coder = SimpleNamespace(encode=lambda rows: rows @ inverse, decode=lambda codes: codes @ vectors)
    results = measure(model, data, cg.Autoencoder("0", coder), cg.LossRecovered())
    return results["recovered_mean"], {result.verdict for result in results}


def test_a_dead_dictionary_whose_constant_is_better_than_the_mean_does_not_beat_chance():
    result, found = verdicts(torch.zeros(3, 16), strength=12)
    assert result.value > 0.3
    assert result.baseline == pytest.approx(result.value, abs=1e-4)
    assert "better than chance" not in found


def test_beating_the_mean_is_not_beating_chance():
    model, data = classes(150, 0)
    mean, axes = torch.zeros(16).index_fill(0, torch.arange(2), 2), randn(16, 6, seed=1).svd().U
    coder = SimpleNamespace(encode=lambda rows: (rows - mean) @ axes, decode=lambda codes: codes @ axes.T + mean)
    result = measure(model, data, cg.Autoencoder("0", coder), cg.LossRecovered())["kl_recovered"]
    assert result.interval[0] > 0
    assert not result.beats_baseline


@pytest.mark.parametrize("count", [150, 600], ids=["chance sees all samples", "chance sees some"])
def test_the_directions_that_the_model_reads_beat_chance_and_random_ones_do_not(count):
    assert verdicts(torch.eye(16)[:2], count, clutter=3)[1] == {"better than chance"}
    assert "better than chance" not in verdicts(randn(3, 16), count, clutter=3)[1]


def test_it_cannot_tell_where_the_model_reads_what_the_covariance_alone_gives_away():
    assert verdicts(torch.eye(16)[:2])[1] == {"cannot tell"}


def test_where_any_directions_recover_most_of_the_loss_it_cannot_tell():
    result, found = verdicts(randn(15, 16))
    assert found == {"cannot tell"}
    assert "Random directions" in result.warnings[0]


def plain_losses(module, layer, at_input=False):
    def run(text, replace=None):
        return tiny.run_alone(module, text, layer, replace, at_input=at_input)

    mean = torch.cat([run(text)[0] for text in tiny.texts_of(FIT_DATA)]).mean(0)
    replacements = {"clean": None, "spliced": tiny.reconstructed, "zero": torch.zeros_like, "mean": mean.expand_as}
    truth = torch.cat([tiny.ids_of(text)[0, 2:] for text in tiny.texts_of(DATA)])
    logs = {
        name: torch.cat([run(text, replace)[1][1:-1] for text in tiny.texts_of(DATA)]).log_softmax(1)
        for name, replace in replacements.items()
    }
    row = {f"loss_{name}": nn.functional.nll_loss(values, truth).item() for name, values in logs.items()}
    kl = {name: (logs["clean"].exp() * (logs["clean"] - values)).sum(1).mean().item() for name, values in logs.items()}
    return row | {"kl": kl["spliced"], "kl_recovered": 1 - kl["spliced"] / kl["mean"], "predictions": len(truth)}


@pytest.mark.parametrize(
    ("family", "hook", "layer", "at_input"),
    [
        ("GPT2", "blocks.0.hook_resid_post", "transformer.h.0", False),
        ("GPT2", "blocks.1.hook_resid_pre", "transformer.h.1", True),
        ("GPT2", "blocks.1.hook_attn_out", "transformer.h.1.attn", False),
        ("GPT2", "blocks.0.attn.hook_z", "transformer.h.0.attn.c_proj", True),
        ("GPT2", "h.1.mlp", "transformer.h.1.mlp", False),
        ("GPTNeoX", "blocks.1.hook_mlp_out", "gpt_neox.layers.1.mlp", False),
        ("Gemma2", "blocks.1.hook_mlp_out", "model.layers.1.post_feedforward_layernorm", False),
        ("Gemma2", "blocks.0.attn.hook_z", "model.layers.0.self_attn.o_proj", True),
    ],
)
def test_each_hook_gives_the_losses_of_texts_run_alone(family, hook, layer, at_input, tmp_path):
    concepts = cg.SAE(tiny.sae_lens_folder(tmp_path, metadata={"hook_name": hook}), center=False, scale=1)
    results = measure(tiny.model(family), DATA, concepts, cg.LossRecovered(), fit_data=FIT_DATA, batch_size=4)
    expected = plain_losses(tiny.network(family), layer, at_input)
    assert results.table.iloc[0][list(expected)].to_dict() == pytest.approx(expected, abs=1e-5)
    assert results["kl"].conventions["task"] == "next_token"


def test_any_module_from_token_ids_to_logits_will_do():
    bigram = seeded(lambda: nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5)))
    ids = torch.randint(5, (6, 7), generator=torch.Generator().manual_seed(0))
    row = measure(cg.Model(bigram, task="next_token"), ids, cg.Units("0"), cg.LossRecovered()).table.iloc[0]
    expected = nn.functional.cross_entropy(bigram(ids)[:, 1:-1].flatten(0, 1), ids[:, 2:].flatten()).item()
    assert row[["loss_clean", "loss_spliced", "predictions"]].tolist() == pytest.approx([expected, expected, 30])


def test_a_loss_that_is_not_finite_names_its_sample():
    class Logarithm(nn.Module):
        def forward(self, rows):
            return (rows + 0.5).log()

    rows = 5 + randn(6, 2).abs()
    rows[4] = 1
    lowered = SimpleNamespace(encode=lambda batch: batch, decode=lambda codes: codes - 2)
    data = cg.Data(rows, labels=np.arange(6) % 2)
    model = cg.Model(exposed(Logarithm()), output_scale="logits")
    with pytest.raises(cg.InputError, match=f"NaN or infinite for {data.id(4)}"):
        measure(model, data, cg.Autoencoder("0", lowered), cg.LossRecovered())
