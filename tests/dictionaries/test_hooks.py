"""TransformerLens's hooks in several architectures, against hand-placed hooks on their modules."""

from functools import cache

import pytest
import torch
import transformers
from dictionaries import tiny
from toys import context_of, measure, seeded

import conceptgauge as cg

TEXTS = ["the cat sat", "dog ran é"]
BLOCKS = {"gpt2": "transformer.h.1", "bloom": "transformer.h.1", "opt": "model.decoder.layers.1"}
OPTIONS = {
    "opt": {"ffn_dim": 12, "word_embed_proj_dim": tiny.WIDTH, "init_std": 0.4},
    "granite": {"intermediate_size": 12, "residual_multiplier": 0.25},
    "gemma2": {"intermediate_size": 12, "head_dim": 4, "num_key_value_heads": 2},
    "gpt_neox": {"intermediate_size": 12},
}


@cache
def network(kind, **options):
    sizes = {"hidden_size": tiny.WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.4}
    tokens = {"vocab_size": len(tiny.tokenizer()), "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, **sizes | tokens | OPTIONS.get(kind, {}) | options)
    return seeded(lambda: transformers.AutoModelForCausalLM.from_config(config)).double().eval()


def read(module, hook):
    """The first text's counted rows."""
    with context_of(cg.Model(module, tokenizer=tiny.tokenizer()), TEXTS) as context:
        layer = context.layer(f"blocks.1.{hook}")
        features = context.trial(cg.core.Needs([layer])).features(layer)
    return features.values[0, features.mask[0]]


@torch.no_grad()
def seen(module, name, *, at_input=False):
    found = []
    with module.get_submodule(name).register_forward_hook(lambda _, x, y: found.append(x if at_input else y)):
        module(tiny.ids_of(TEXTS[0]))
    tensor = found[0][0] if isinstance(found[0], tuple) else found[0]
    return tensor.reshape(-1, tensor.shape[-1])[1:]


@pytest.mark.parametrize(
    ("kind", "attention", "mlp", "factor"),
    [
        ("gpt2", "attn", "mlp", 1),
        ("bloom", "self_attention.dense", "mlp.dense_4h_to_h", 1),
        ("opt", "self_attn", "fc2", 1),
        ("granite", "self_attn", "mlp", 0.25),
        ("gemma2", "post_attention_layernorm", "post_feedforward_layernorm", 1),
    ],
)
def test_the_hooks_are_what_joins_the_stream(kind, attention, mlp, factor):
    module, block = network(kind), BLOCKS.get(kind, "model.layers.1")
    added = factor * seen(module, f"{block}.{attention}")
    for hook, expected in {
        "hook_attn_out": added,
        "hook_resid_mid": seen(module, block, at_input=True) + added,
        "hook_mlp_out": factor * seen(module, f"{block}.{mlp}"),
    }.items():
        torch.testing.assert_close(read(module, hook), expected, atol=1e-5, rtol=1e-5)


def test_the_hooks_inside_attention_and_mlp():
    gpt2, gemma = network("gpt2"), network("gemma2")
    before_layer_norm = seen(gpt2, "transformer.h.1.ln_2", at_input=True)
    before_rms_norm = seen(gemma, "model.layers.1.pre_feedforward_layernorm", at_input=True)
    for module, hook, expected in (
        (gpt2, "attn.hook_z", seen(gpt2, "transformer.h.1.attn.c_proj", at_input=True)),
        (gemma, "mlp.hook_in", seen(gemma, "model.layers.1.mlp", at_input=True)),
        (gpt2, "ln2.hook_normalized", torch.nn.functional.layer_norm(before_layer_norm, [tiny.WIDTH])),
        (gemma, "ln2.hook_normalized", torch.nn.functional.rms_norm(before_rms_norm, [tiny.WIDTH], eps=1e-6)),
    ):
        torch.testing.assert_close(read(module, hook), expected, atol=1e-5, rtol=1e-5)


def loss_at_zero(kind, layer, **options):
    model = cg.Model(network(kind), tokenizer=tiny.tokenizer())
    return measure(model, TEXTS[:1], cg.Units(layer, **options), cg.LossRecovered()).table["loss_zero"].item()


@pytest.mark.parametrize(
    ("kind", "norm"), [("gpt2", "transformer.h.0.ln_2"), ("granite", "model.layers.0.post_attention_layernorm")]
)
def test_a_splice_in_the_middle_of_a_block_also_replaces_the_path_around_the_mlp(kind, norm):
    def erase(_, inputs):
        inputs[0][:, 1:] = 0

    ids = tiny.ids_of(TEXTS[0])
    with torch.no_grad(), network(kind).get_submodule(norm).register_forward_pre_hook(erase):
        expected = torch.nn.functional.cross_entropy(network(kind)(ids).logits[0, 1:-1], ids[0, 2:]).item()
    assert loss_at_zero(kind, "blocks.0.hook_resid_mid") == pytest.approx(expected, abs=1e-4)
    assert loss_at_zero(kind, norm, output="input") == pytest.approx(expected, abs=1e-4)


def test_places_that_a_model_lacks_are_refused_with_the_cause():
    with pytest.raises(cg.InputError, match="hook_resid_mid.*side by side"):
        read(network("gpt_neox"), "hook_resid_mid")
    with pytest.raises(cg.InputError, match="does not add what two of its parts give"):
        read(network("opt", do_layer_norm_before=False), "hook_mlp_out")
    with pytest.raises(cg.InputError, match="it has 2 blocks"):
        loss_at_zero("gpt2", "blocks.2.hook_resid_post")
    with pytest.raises(cg.InputError, match="can only be read"):
        loss_at_zero("gpt2", "blocks.0.ln2.hook_normalized")
