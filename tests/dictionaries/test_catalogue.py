"""Every release in SAELens's catalogue, by name. Its downloads are replaced by tiny files in the publisher's layout."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from dictionaries import tiny
from safetensors.torch import save_file
from toys import context_of, randn, seeded

import conceptgauge as cg

WIDTH, LATENTS, BLOCKS = tiny.WIDTH, 128, 51
ROWS = 2 * randn(40, WIDTH) + 0.5
W = tiny.weights(latents=LATENTS)
THRESHOLD = randn(LATENTS).abs() / 4
SKIP = randn(WIDTH, WIDTH, seed=1)
LINEAR = {"encoder.weight": W["W_enc"].T, "encoder.bias": W["b_enc"]}
LINEAR |= {"decoder.weight": W["W_dec"].T, "decoder.bias": W["b_dec"]}
REFUSED = {
    "gpt2-small-hook-z-kk": "fold_value_biases",
    "mntss-gemma-2-2b-2.5m-clt-as-per-layer": "cross-layer",
    "temporal-sae-gemma-2-2b": "it is temporal",
    "temporal-sae-llama-3.1-8b": "it is temporal",
    "gemma-2-2b-res-befond-50m": "BeFOND",
}


def published_files(release, id):
    """The contents of a release's files, by how their names end."""
    path = release.saes_map[id]
    hook = "".join(re.findall(r"blocks\.\d+\.(?:mlp\.hook_in|hook_[a-z]+_[a-z]+)", id)) or "blocks.1.hook_resid_post"
    own = {"d_in": WIDTH, "d_sae": LATENTS, "dtype": "float32", "hook_point": hook}
    own["normalize_activations"] = bool(release.norm_scaling_factor.get(id))
    llama = {"d_model": WIDTH, "d_sae": LATENTS, "expansion_factor": LATENTS // WIDTH, "hook_point_in": hook}
    llama |= {"jump_relu_threshold": 0.3, "dataset_average_activation_norm": {"in": 2.0}}
    trainer = {"layer": 1, "k": 5, "activation_dim": WIDTH, "dict_size": LATENTS, "lm_name": release.model}
    trainer["dict_class"] = "AutoEncoderTopK" if "topk" in path else "AutoEncoder"
    jumping = W | {"threshold": THRESHOLD}
    lower_case = {name.lower(): tensor for name, tensor in jumping.items()}
    attention = {"act_size": WIDTH, "dict_size": LATENTS, "act_name": "blocks.0.attn.hook_z"}
    learnt = {"config.json": {"trainer": trainer, "buffer": {"ctx_len": 128}}, "ae.pt": LINEAR | {"bias": W["b_dec"]}}
    distilled = LINEAR | {"log_jumprelu_threshold": THRESHOLD.log()}
    sizes = {"d_model": {"value": WIDTH}, "d_feature": {"value": LATENTS}, "batch_size": {"value": 64}}
    return {
        None: {"cfg.json": own, "sae_weights.safetensors": W},
        "connor_rob_hook_z": {"_cfg.json": attention, ".pt": W},
        "deepseek_r1": {".pt": LINEAR},
        "dictionary_learning_1": learnt,
        "gemma_2": {"params.npz": jumping},
        "gemma_2_transcoder": {"params.npz": jumping},
        "gemma_3": {"params.safetensors": lower_case | ({"affine_skip_connection": SKIP} if "affine" in path else {})},
        "goodfire": {path: {name.replace(".", "_linear."): tensor for name, tensor in LINEAR.items()}},
        "llama_scope": {"hyperparams.json": llama, "final.safetensors": LINEAR},
        "llama_scope_r1_distill": {"config.json": llama, ".safetensors": distilled},
        "mwhanna_transcoder": {"wandb-config.yaml": sizes, ".safetensors": W | {"W_enc": W["W_enc"].T}},
        "qwen_scope": {".sae.pt": W | {"W_enc": W["W_enc"].T, "W_dec": W["W_dec"].T}},
    }.get(release.conversion_func, {})


def write(file, content):
    if file.suffix in (".json", ".yaml"):
        file.write_text(json.dumps(content))
    elif file.suffix == ".npz":
        np.savez(file, **content)
    else:
        save = save_file if file.suffix == ".safetensors" else torch.save
        save({name: tensor.contiguous() for name, tensor in content.items()}, file)
    return str(file)


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """A function that makes one dictionary's files the only ones on the hub."""
    loaders = pytest.importorskip("sae_lens.loading.pretrained_sae_loaders")
    files = {}

    def download(repo_id, filename, **_):
        for ending, content in files.items():
            if filename.endswith(ending):
                return write(tmp_path / Path(filename).name, content)
        raise loaders.EntryNotFoundError(filename)

    def overrides(*names):
        """Some loaders know their release's sizes by heart."""
        return loaders.get_config_overrides(*names) | {"d_in": WIDTH, "d_out": WIDTH, "d_sae": LATENTS}

    shapes = {"w_enc": [WIDTH, LATENTS], "w_dec": [LATENTS, WIDTH]}
    monkeypatch.setattr(loaders, "hf_hub_download", download)
    monkeypatch.setattr(loaders, "get_safetensors_tensor_shapes", lambda *_: shapes)
    monkeypatch.setattr("sae_lens.saes.sae.get_config_overrides", overrides)

    def serve(release, id):
        files.clear()
        files.update(published_files(release, id))

    return serve


@pytest.fixture(scope="module")
def context():
    """A model that is deep enough for each release's first dictionary."""
    sizes = {"hidden_size": WIDTH, "intermediate_size": 12, "num_attention_heads": 2, "num_hidden_layers": BLOCKS}
    config = transformers.LlamaConfig(vocab_size=len(tiny.tokenizer()), initializer_range=0.4, **sizes)
    network = seeded(lambda: transformers.LlamaForCausalLM(config)).eval()
    with context_of(cg.Model(network, tokenizer=tiny.tokenizer()), tiny.sentences(2, 0)) as context:
        yield context


def ids_to_try(release):
    """The first at a block, and the first with a skip connection."""
    ids = [id for id, path in release.saes_map.items() if "embedding" not in path]
    return ids[:1] + [id for id in ids if "affine" in release.saes_map[id]][:1]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:(?s).*model_from_pretrained_kwargs")
def test_each_release_gives_what_sae_lens_gives_or_is_refused_by_name(serve, context):
    import sae_lens
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    catalogue = get_pretrained_saes_directory()
    refused = {}
    kinds = set()
    for name, release in catalogue.items():
        for id in ids_to_try(release):
            serve(release, id)
            try:
                encoder = cg.core.ConceptSet(name, cg.SAE(f"saelens:{name}/{id}"), context).known
            except cg.InputError as error:
                refused[name] = str(error)
                continue
            theirs = sae_lens.SAE.from_pretrained(name, id).requires_grad_(False)
            theirs.turn_off_forward_pass_hook_z_reshaping()  # the rows hold all heads side by side already
            codes = encoder.coder.encode_rows(ROWS, encoder.count)
            assert 0 < len(codes.values) < len(ROWS) * LATENTS
            ours = codes.to_dense(), encoder.coder.decode_rows(codes, ROWS)
            torch.testing.assert_close(ours, (theirs.encode(ROWS), theirs(ROWS)), rtol=1e-5, atol=1e-4)
            hooks = theirs.cfg.metadata.hook_name, theirs.cfg.metadata.hook_name_out or theirs.cfg.metadata.hook_name
            assert (encoder.layer, encoder.written.layer) == tuple(map(context.layer, hooks))
            kinds.add(theirs.cfg.architecture())
    print(f"{len(catalogue) - len(refused)} of {len(catalogue)} releases match: {sorted(kinds)}; refused: {refused}")
    assert {"standard", "topk", "jumprelu", "transcoder", "jumprelu_transcoder", "jumprelu_skip_transcoder"} <= kinds
    assert len(refused) <= 0.05 * len(catalogue)
    for name, message in refused.items():
        assert f"saelens:{name}/" in message
        assert REFUSED.get(name, "") in message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gemma-scope-2b-pt-res/embedding/width_4k/average_l0_6", "hook_embed"),
        ("gemma-scope-2b-pt-res/layer_99", "SAELens could not load it.*Valid IDs"),
        ("no-such-release/layer_1", "Release no-such-release not found"),
    ],
)
def test_what_a_release_does_not_offer(name, message, serve):
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    release = get_pretrained_saes_directory()["gemma-scope-2b-pt-res"]
    serve(release, next(iter(release.saes_map)))
    with pytest.raises(cg.InputError, match=message):
        cg.SAE(f"saelens:{name}").training_texts  # noqa: B018 (a run asks before it loads the model)


@pytest.mark.parametrize(
    ("name", "message"),
    [("release/id", r'pip install ".\[saelens\]"'), ("release", "RELEASE/ID"), ("a-clt-b/0", "cross-layer")],
)
def test_without_sae_lens(name, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "sae_lens", None)
    with pytest.raises(cg.InputError, match=message):
        cg.evaluate("hf:never/loaded", ["a text"], concepts=cg.SAE(f"saelens:{name}"), metrics=[cg.Reconstruction()])
