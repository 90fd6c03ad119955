"""A tiny language model with a byte-level tokenizer, and dictionaries for it in each library's layout."""

import json
from functools import cache

import numpy as np
import torch
import transformers
from safetensors.torch import save_file
from small_tokenizers import gpt2_tokenizer
from tokenizers.pre_tokenizers import ByteLevel
from toys import randn, seeded

import conceptgauge as cg

WIDTH = 8
LATENTS = 20
LAYER = "transformer.h.0"
TAGS = {"the": "DET", "cat": "NOUN", "dog": "NOUN", "sat": "VERB", "ran": "VERB", "é": "X"}
MERGES = [("a", "t"), ("c", "at"), ("Ġ", "cat"), ("t", "h"), ("th", "e"), ("'", "t"), ("d", "o"), ("do", "n")]


@cache
def tokenizer(**options):
    tokens = ["<|endoftext|>", *sorted(ByteLevel.alphabet()), *map("".join, MERGES)]
    return gpt2_tokenizer(tokens, MERGES, **options)


@cache
def network(family="GPT2"):
    """In float64, so that a batch size cannot flip a near-tie."""
    options = {"vocab_size": len(tokenizer()), "bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.4}
    options |= {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2}
    if family != "GPT2":
        options["intermediate_size"] = 12
    if family == "Gemma2":
        options |= {"head_dim": 4, "num_key_value_heads": 2, "final_logit_softcapping": 2.0}
    config = getattr(transformers, f"{family}Config")(**options)
    return seeded(lambda: transformers.AutoModelForCausalLM.from_config(config)).double().eval()


def model(family="GPT2", **options):
    return cg.Model(network(family), tokenizer=tokenizer(), **options)


def sentences(count, seed):
    random = np.random.default_rng(seed)
    texts = []
    words = []
    for _ in range(count):
        forms = random.choice(list(TAGS), random.integers(2, 8)).tolist()
        ends = np.cumsum([len(form) + 1 for form in forms]) - 1
        texts.append(" ".join(forms))
        words.append([(end - len(form), end, TAGS[form]) for form, end in zip(forms, ends, strict=True)])
    return cg.Data(texts, words=words)


def weights(seed=0, width=WIDTH, latents=LATENTS):
    decoder = randn(latents, width, seed=seed) / 3
    encoder = decoder.T + randn(width, latents, seed=seed + 100) / 10
    biases = randn(latents + width, seed=seed + 200) / 5
    return {
        "W_enc": encoder.contiguous(),
        "b_enc": biases[:latents].clone(),
        "W_dec": decoder,
        "b_dec": biases[latents:].clone(),
    }


def sae_lens_folder(folder, tensors=None, **config):
    """By default a TopK dictionary with k = 3, for the first block's output."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {"architecture": "topk", "k": 3, "metadata": {"hook_name": "blocks.0.hook_resid_post"}} | config
    (folder / "cfg.json").write_text(json.dumps(config))
    save_file(tensors or weights(), folder / "sae_weights.safetensors")
    return folder


def top_codes(rows, tensors, k=3):
    tensors = {name: tensor.to(rows) for name, tensor in tensors.items()}
    positive = ((rows - tensors["b_dec"]) @ tensors["W_enc"] + tensors["b_enc"]).relu()
    return positive * (positive >= positive.topk(k).values[..., -1:])


def decoded(codes, tensors):
    return codes @ tensors["W_dec"].to(codes) + tensors["b_dec"].to(codes)


def reconstructed(rows):
    """By the default dictionary."""
    return decoded(top_codes(rows, weights()), weights())


def ids_of(text):
    return torch.tensor([[0, *tokenizer()(text)["input_ids"]]])


@torch.no_grad()
def run_alone(module, text, layer, replace=None, *, at_input=False):
    """One text by itself: the layer's rows after the BOS token, and all log-probabilities once those are replaced."""
    seen = []

    def visit(values):
        seen.append(values[0, 1:].clone())
        if replace is None:
            return values
        return torch.cat([values[:, :1], replace(values[0, 1:])[None]], dim=1)

    def after(_, __, output):
        return (visit(output[0]), *output[1:]) if isinstance(output, tuple) else visit(output)

    part = module.get_submodule(layer)
    if at_input:
        hook = part.register_forward_pre_hook(lambda _, inputs: (visit(inputs[0]), *inputs[1:]))
    else:
        hook = part.register_forward_hook(after)
    with hook:
        logits = module(ids_of(text)).logits[0]
    return seen[0], logits


def texts_of(data):
    return [data.item(sample) for sample in range(len(data))]
