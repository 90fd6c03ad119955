"""The files of SAELens, sparsify and Gemma Scope, against their formulas written out."""

import json

import numpy as np
import pytest
import torch
from dictionaries import tiny
from safetensors.torch import save_file
from toys import exposed, measure, randn

import conceptgauge as cg
from conceptgauge.concepts.sae.layouts import gemma_scope_settings

X = randn(30, tiny.WIDTH, seed=5) * 2 + 1
W = tiny.weights()
W_ENC, B_ENC, W_DEC, B_DEC = W.values()
EXTRA = randn(2, tiny.LATENTS, seed=6).abs() / 2
P = (X - B_DEC) @ W_ENC + B_ENC


def coded(folder, rows=X, **options):
    case = cg.testing.Case(model=cg.Model(exposed()), data=cg.Data(rows), concepts=cg.SAE(folder, layer="0", **options))
    with case.opened() as (_, encoder):
        codes = encoder.coder.encode_rows(rows, encoder.count)
        assert not isinstance(codes, torch.Tensor)
        return codes.to_dense(), encoder.coder.decode_rows(codes, rows)


def assert_coded(folder, codes, reconstruction=None, **options):
    expected = codes, codes @ W_DEC + B_DEC if reconstruction is None else reconstruction
    torch.testing.assert_close(coded(folder, **options), expected, atol=1e-5, rtol=1e-5)


def top(values, k=3):
    return values.relu() * (values >= values.topk(k).values[:, -1:])


def test_each_architecture_of_sae_lens(tmp_path):
    assert_coded(tiny.sae_lens_folder(tmp_path, architecture=None), P.relu())
    assert_coded(tiny.sae_lens_folder(tmp_path), top(P))
    assert_coded(tiny.sae_lens_folder(tmp_path, apply_b_dec_to_input=False), top(X @ W_ENC + B_ENC))
    norms = W_DEC.norm(dim=1)
    rescaled = top(P * norms)
    assert_coded(
        tiny.sae_lens_folder(tmp_path, rescale_acts_by_decoder_norm=True), rescaled, rescaled / norms @ W_DEC + B_DEC
    )
    assert_coded(
        tiny.sae_lens_folder(tmp_path, W | {"threshold": EXTRA[0]}, architecture="jumprelu"), P * (EXTRA[0] < P)
    )
    gated = {
        "W_enc": W_ENC,
        "W_dec": W_DEC,
        "b_dec": B_DEC,
        "b_gate": B_ENC,
        "r_mag": EXTRA[0].clone(),
        "b_mag": -EXTRA[1],
    }
    magnitudes = ((X - B_DEC) @ W_ENC * EXTRA[0].exp() - EXTRA[1]).relu()
    assert_coded(tiny.sae_lens_folder(tmp_path, gated, architecture="gated"), magnitudes * (P > 0))


def test_a_config_from_before_version_6(tmp_path):
    old = {"architecture": "standard", "k": None, "metadata": None, "hook_point": "blocks.0.hook_resid_post"}
    old |= {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 2}, "normalize_activations": False}
    folder = tiny.sae_lens_folder(tmp_path, W | {"scaling_factor": torch.ones(tiny.LATENTS)}, **old)
    assert_coded(folder, top(P, 2))
    assert measure(tiny.model(), ["the cat"], cg.SAE(folder), cg.Reconstruction())["l0"].value == 2


def test_each_normalisation_is_undone(tmp_path):
    mean, deviation = X.mean(1, keepdim=True), X.std(1, keepdim=True)
    size = X.norm(dim=1, keepdim=True) / tiny.WIDTH**0.5
    centering = {"metadata": {"model_from_pretrained_kwargs": {"center_writing_weights": True}}}
    for config, options, inputs, factor, shift in (
        ({"normalize_activations": "constant_norm_rescale"}, {}, X / size, size, 0),
        ({"normalize_activations": "layer_norm"}, {}, (X - mean) / (deviation + 1e-5), deviation, mean),
        ({"normalize_activations": "expected_average_only_in"}, {"scale": 4}, X * 4, 1 / 4, 0),
        (centering, {}, X - mean, 1, mean),
        (centering, {"center": False}, X, 1, 0),
        ({}, {"center": True}, X - mean, 1, mean),
        ({}, {"scale": "constant_norm_rescale"}, X / size, size, 0),
        ({"sae_lens_training_version": "3.19.4"}, {}, X - mean, 1, mean),
        ({"sae_lens_training_version": "3.20.0"}, {}, X, 1, 0),
    ):
        codes = tiny.top_codes(inputs, W)
        assert_coded(
            tiny.sae_lens_folder(tmp_path, **config), codes, tiny.decoded(codes, W) * factor + shift, **options
        )


def test_a_signed_top_k_keeps_the_largest_in_size(tmp_path):
    signed = P * (P.abs() >= P.abs().topk(3).values[:, -1:])
    assert_coded(tiny.sae_lens_folder(tmp_path, architecture="abstopk"), signed)
    old = {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 3, "signed": True}}
    assert_coded(tiny.sae_lens_folder(tmp_path, **old), signed)


def test_ties_go_to_the_lowest_index_and_half_precision_runs_in_float32(tmp_path):
    alike = {"W_enc": torch.ones(1, 50), "b_enc": torch.zeros(50), "W_dec": torch.ones(50, 1), "b_dec": torch.zeros(1)}
    folder = tiny.sae_lens_folder(tmp_path, {name: tensor.bfloat16() for name, tensor in alike.items()})
    codes, _ = coded(folder, torch.full((2, 1), 1.0001))
    assert torch.equal(codes[0], torch.tensor([1.0001] * 3 + [0] * 47))


def sparsify_folder(folder, **config):
    folder.mkdir(exist_ok=True)
    (folder / "cfg.json").write_text(json.dumps({"d_in": tiny.WIDTH, "num_latents": tiny.LATENTS, "k": 4} | config))
    tensors = {"encoder.weight": W_ENC.T.contiguous(), "encoder.bias": B_ENC, "W_dec": W_DEC, "b_dec": B_DEC}
    save_file(tensors, folder / "sae.safetensors")
    return folder


def test_sparsify(tmp_path):
    assert_coded(sparsify_folder(tmp_path, normalize_decoder=True), top(P, 4))
    groups = torch.cat([top(group, 1) for group in P.split(5, dim=1)], dim=1)
    assert_coded(sparsify_folder(tmp_path, activation="groupmax"), groups)
    for option in ("skip_connection", "signed"):
        with pytest.raises(cg.InputError, match=f"`{option}` is true"):
            coded(sparsify_folder(tmp_path, **{option: True}))
    case = cg.testing.Case(
        model=tiny.model(), data=tiny.sentences(2, 0), concepts=cg.SAE(sparsify_folder(tmp_path / "h.1.mlp"))
    )
    with case.opened() as (_, encoder):
        assert encoder.layer.address["layer"] == "transformer.h.1.mlp"


def test_a_training_run_of_sparsify_names_the_context_of_each_seeds_dictionary(tmp_path):
    (tmp_path / "h.1").mkdir()
    (tmp_path / "config.json").write_text(json.dumps({"sae": {}, "model": "gpt2", "ctx_len": 7}))
    concepts = cg.SAE(sparsify_folder(tmp_path / "h.1" / "seed0"))
    with cg.testing.Case(model=tiny.model(), data=tiny.sentences(2, 0), concepts=concepts).opened() as (run, encoder):
        assert (encoder.layer.address["layer"], run.model.max_length) == ("transformer.h.1", 7)


def test_gemma_scope(tmp_path):
    np.savez(tmp_path / "params.npz", w_enc=W_ENC, b_enc=B_ENC, w_dec=W_DEC, b_dec=B_DEC, threshold=EXTRA[0])
    products = X @ W_ENC + B_ENC
    assert_coded(tmp_path / "params.npz", products * (products > EXTRA[0]))
    releases = ("gemma-scope-2b-pt-res", "gemma-scope-9b-pt-mlp", "gemma-scope-2b-pt-att", "downloads")
    hooks = [gemma_scope_settings([release, "layer_12", "width_16k"]).hook for release in releases]
    assert hooks == ["blocks.12.hook_resid_post", "blocks.12.hook_mlp_out", "blocks.12.attn.hook_z", None]
    cached = gemma_scope_settings(["models--google--gemma-scope-9b-it-res", "snapshots", "0a1b", "layer_9", "width_1m"])
    assert (cached.hook, cached.model_name) == ("blocks.9.hook_resid_post", "gemma-2-9b-it")
    with pytest.raises(cg.InputError, match="transcoder"):
        gemma_scope_settings(["gemma-scope-2b-pt-transcoders", "layer_12"])


def test_only_one_dictionary_is_fetched_from_the_hub(tmp_path, monkeypatch):
    requests = []

    def download(repository, *, revision, allow_patterns):
        requests.append((repository, revision, {pattern.partition("/")[0] for pattern in allow_patterns}))
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    sparsify_folder(tmp_path / "layers.3")
    assert_coded("hf:owner/name/layers.3", top(P, 4), revision="v2")
    assert requests == [("owner/name", "v2", {"layers.3", "config.json"})]


@pytest.mark.parametrize(
    ("tensors", "config", "message"),
    [
        (W, {"architecture": "temporal"}, "the architecture 'temporal' is not supported"),
        (W, {"architecture": "skip_transcoder"}, "is a transcoder"),
        (W, {"activation_fn_str": "tanh-relu"}, "'tanh-relu' is not supported"),
        (W, {"normalize_activations": True}, "Give that as `scale`"),
        (W, {"normalize_activations": "other"}, "normalize_activations 'other'"),
        (W, {"metadata": {"hook_head_index": 0}}, "hook_head_index"),
        (W, {"seqpos_slice": ["a"]}, "`seqpos_slice` should be"),
        (W, {"k": "3"}, "`k` should be a whole number"),
        (W, {"k": 21}, "k = 21 does not fit the 20 latents"),
        (W, {"d_sae": 21}, "its config is for 21 latents"),
        (W, {"architecture": "jumprelu"}, "needs threshold"),
        (W | {"W_skip": torch.eye(8)}, {}, "it has W_skip"),
        (W | {"W_enc": W_DEC.clone()}, {}, r"W_enc has shape \(20, 8\)"),
        (W | {"b_dec": B_DEC / 0}, {}, "b_dec holds NaN"),
        (tiny.weights(width=6), {}, "its width is 6, but layer '0' has 8 channels"),
    ],
)
def test_what_is_not_known_is_refused_by_name(tensors, config, message, tmp_path):
    with pytest.raises(cg.InputError, match=f"The dictionary at .*{message}"):
        coded(tiny.sae_lens_folder(tmp_path, tensors, **config))


def test_damaged_and_missing_files_are_named(tmp_path):
    folder = tiny.sae_lens_folder(tmp_path / "blocks.0")
    with pytest.raises(cg.InputError, match="Choose one of its folders: blocks.0"):
        coded(tmp_path)
    (folder / "sae_weights.safetensors").write_text("version https://git-lfs")
    with pytest.raises(cg.InputError, match="Cannot read tensors from .*sae_weights"):
        coded(folder)
    (folder / "cfg.json").write_text("{")
    with pytest.raises(cg.InputError, match="cannot read its cfg.json"):
        coded(folder)


def test_a_given_layer_wins_with_a_warning_if_it_holds_other_values(tmp_path):
    folder = tiny.sae_lens_folder(tmp_path, metadata={"hook_name": "blocks.1.hook_resid_pre"})

    def warnings_at(layer):
        results = measure(tiny.model(), ["the cat"], cg.SAE(folder, layer=layer), cg.Duplicates())
        return results["nearest_cosine"].warnings

    assert warnings_at("transformer.h.0") == ()
    assert "for the input of layer 'transformer.h.1', but" in warnings_at("transformer.h.1")[0]
    tiny.sae_lens_folder(tmp_path, metadata={"hook_name": "blocks.0.attn.hook_q"})
    with pytest.raises(cg.InputError, match="'blocks.0.attn.hook_q', which the model does not have. Give `layer`"):
        warnings_at(None)
