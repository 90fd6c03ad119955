"""Transcoders, and outlying norms, against each text run alone."""

import copy
import json

import pytest
import torch
from dictionaries import tiny
from pytest import approx
from safetensors.torch import save_file
from toys import randn

import conceptgauge as cg

MLP = "transformer.h.0.mlp"
DATA, FIT_DATA = tiny.sentences(12, 0), tiny.sentences(12, 1)
SKIP = randn(tiny.WIDTH, tiny.WIDTH, seed=5) / 3
HOOKS = {"hook_name": "blocks.0.mlp.hook_in", "hook_name_out": "blocks.0.hook_mlp_out"}


def transcoder(folder, tensors=None, **options):
    tensors = tensors or tiny.weights() | {"W_skip": SKIP}
    architecture = "topk_skip_transcoder" if "W_skip" in tensors else "topk_transcoder"
    return cg.SAE(tiny.sae_lens_folder(folder, tensors, architecture=architecture, metadata=HOOKS), **options)


def predicted(x, skip=SKIP):
    codes = tiny.top_codes(x, tiny.weights() | {"b_dec": torch.zeros(tiny.WIDTH)})
    return tiny.decoded(codes, tiny.weights()) + x @ skip.T.to(x)


def rows(data, layer=MLP, *, at_input=False, network=None):
    network = network or tiny.network()
    return [tiny.run_alone(network, text, layer, at_input=at_input)[0] for text in tiny.texts_of(data)]


def log_probabilities(replacements, layer=MLP, network=None):
    """At each counted position but a text's last."""
    found = []
    for text, own in zip(tiny.texts_of(DATA), replacements, strict=True):
        found.append(tiny.run_alone(network or tiny.network(), text, layer, lambda _, own=own: own)[1][1:-1])
    return torch.cat(found).log_softmax(1)


def losses(*arguments):
    truth = torch.cat([tiny.ids_of(text)[0, 2:] for text in tiny.texts_of(DATA)])
    return torch.nn.functional.nll_loss(log_probabilities(*arguments), truth, reduction="none")


def explained(y, guess):
    return float(1 - (y - guess).square().sum() / (y - y.mean(0)).square().sum())


@pytest.mark.parametrize("has_skip", [True, False])
def test_a_transcoder_is_scored_on_what_it_predicts_against_itself_without_latents(has_skip, tmp_path):
    skip = SKIP.double() * has_skip
    sets = {"it": transcoder(tmp_path / "a", None if has_skip else tiny.weights())}
    sets["beside"] = cg.SAE(tiny.sae_lens_folder(tmp_path / "b"), layer=MLP, center=False, scale=1)
    metrics = [cg.Reconstruction(rotations=3), cg.LossRecovered()]
    report = cg.evaluate(tiny.model(), DATA, fit_data=FIT_DATA, concepts=sets, metrics=metrics, batch_size=5)
    own = {result.score: result for result in report.results if result.set == "it"}
    inputs, outputs = rows(DATA, at_input=True), rows(DATA)
    mean_x, mean_y = (torch.cat(rows(FIT_DATA, at_input=side)).mean(0) for side in (True, False))
    spliced, bare = [predicted(x, skip) for x in inputs], [mean_y + (x - mean_x) @ skip.T for x in inputs]
    assert own["explained_variance"].value == approx(explained(torch.cat(outputs), torch.cat(spliced)))
    assert own["explained_variance"].baseline == approx(explained(torch.cat(outputs), torch.cat(bare)))
    assert own["l0"].value == approx(3, abs=0.05)
    clean, mean = (losses(values).mean().item() for values in (outputs, [mean_y.expand_as(y) for y in outputs]))
    table = report["loss_recovered"].table
    assert table.iloc[0][["loss_clean", "loss_mean"]].tolist() == approx([clean, mean])
    assert table["loss_spliced"].tolist() == approx(
        [losses(spliced).mean().item(), losses(map(tiny.reconstructed, outputs)).mean().item()]
    )
    clean_logs, bare_logs = (log_probabilities(values) for values in (outputs, bare))
    assert own["kl"].baseline == approx((clean_logs.exp() * (clean_logs - bare_logs)).sum(1).mean().item())
    assert (own["kl_recovered"].baseline == approx(0, abs=1e-9)) != has_skip


def test_the_skip_connection_earns_nothing_and_exact_latents_do(tmp_path):
    """The module is linear, so that either part alone can predict it."""
    network = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(2, 3, bias=False), torch.nn.Linear(3, 2))
    matrix, both_signs = network[1].weight.detach(), torch.cat([torch.eye(2), -torch.eye(2)])
    verdicts = []
    for share in (0.0, 1.0):
        folder = tmp_path / str(share) / "1"
        folder.mkdir(parents=True)
        config = {"d_in": 2, "num_latents": 4, "k": 2, "transcode": True, "skip_connection": True}
        (folder / "cfg.json").write_text(json.dumps(config))
        tensors = {"encoder.weight": both_signs, "encoder.bias": torch.zeros(4), "b_dec": torch.zeros(3)}
        tensors |= {"W_dec": share * both_signs @ matrix.T, "W_skip": (0.9 - 0.9 * share) * matrix}
        save_file(tensors, folder / "sae.safetensors")
        report = cg.evaluate(network, randn(100, 2), concepts=cg.SAE(folder), metrics=[cg.Reconstruction()])
        result = report["reconstruction"]["explained_variance"]
        assert result.value > 0.98
        verdicts.append(result.beats_baseline)
        assert ("skip connection alone keeps 99%" in str(report)) == ("is weak" in str(report)) == (share == 0)
    assert verdicts == [False, True]


def test_directions_are_the_decoders_and_rivals_are_only_on_meaning(tmp_path):
    tensors = tiny.weights()
    tensors["W_dec"][1] = tensors["W_dec"][0]
    other = transcoder(tmp_path / "other", tiny.weights(1) | {"W_dec": tensors["W_dec"].flip(0)})
    metrics = [cg.Duplicates(threshold=0.999), cg.DictionaryStability(others=[other])]
    metrics += [cg.Reconstruction(), cg.UnitAgreement(min_count=3, rotations=3)]
    concepts = transcoder(tmp_path, tensors)
    report = cg.evaluate(tiny.model(), DATA, fit_data=FIT_DATA, concepts=concepts, metrics=metrics, rivals=True)
    assert report["duplicates"]["duplicate_share"].value == approx(2 / tiny.LATENTS)
    assert report["dictionary_stability"]["matched_cosine"].value == approx(1)
    assert {result.id for result in report.results if result.rival} == {"unit_agreement"}


@pytest.mark.parametrize(
    ("options", "metric", "message"),
    [
        ({"layer": MLP}, cg.Reconstruction(), "Leave `layer` out"),
        ({"scale": 2}, cg.Reconstruction(), "neither `scale`"),
        ({}, cg.TCAV(target=5), "tcav needs .* is a transcoder"),
        ({}, cg.Erasure(only=0), "erasure needs .* is a transcoder"),
        ({}, cg.Steering(only=0, target=" dog", versus=" ran"), "steering needs .* is a transcoder"),
        ({}, cg.Contributions(), "contributions needs .* is a transcoder"),
        ({}, cg.Deletion(target=5), "deletion needs .* is a transcoder"),
        ({}, cg.Robustness(explanation="importance"), "is a transcoder"),
    ],
)
def test_what_a_transcoder_cannot_do_is_refused(options, metric, message, tmp_path):
    with pytest.raises(cg.InputError, match=message):
        cg.evaluate(tiny.model(), DATA, concepts=transcoder(tmp_path, **options), metrics=[metric])


def test_outlying_norms_are_neither_counted_nor_replaced_nor_in_the_mean(tmp_path):
    network = copy.deepcopy(tiny.network("Llama"))
    network.model.embed_tokens.weight.data[tiny.ids_of("the")[0, 1]] *= 1000
    layer = "model.layers.0"
    concepts = cg.SAE(tiny.sae_lens_folder(tmp_path), scale=1)
    metrics = [cg.Reconstruction(rotations=3, max_norm_ratio=10), cg.LossRecovered(max_norm_ratio=10)]
    metrics.append(cg.Reconstruction(rotations=3, id="all"))
    model = cg.Model(network, tokenizer=tiny.tokenizer())
    report = cg.evaluate(model, DATA, fit_data=FIT_DATA, concepts=concepts, metrics=metrics)
    texts, fit = rows(DATA, layer, network=network), torch.cat(rows(FIT_DATA, layer, network=network))
    limit = 10 * fit.norm(dim=1).median()
    kept = [x.norm(dim=1) <= limit for x in texts]
    x = torch.cat(texts)[torch.cat(kept)]
    left_out = int((~torch.cat(kept)).sum())
    assert report["reconstruction"].table[["positions", "left_out"]].iloc[0].tolist() == [len(x), left_out]
    assert report["reconstruction"]["explained_variance"].value == approx(explained(x, tiny.reconstructed(x)))
    assert "`max_norm_ratio`" in report["all"]["explained_variance"].warnings[0]
    mean = fit[fit.norm(dim=1) <= limit].mean(0)
    for column, replace in {"loss_spliced": tiny.reconstructed, "loss_mean": lambda _: mean}.items():
        changed = [replace(x).where(own[:, None], x) for x, own in zip(texts, kept, strict=True)]
        expected = losses(changed, layer, network)[torch.cat([own[:-1] for own in kept])].mean()
        assert report["loss_recovered"].table[column].item() == approx(expected)


def test_an_ablated_stream_is_run_once_for_a_batch_and_gives_each_texts_own_loss(tmp_path):
    sizes = []
    concepts = cg.SAE(tiny.sae_lens_folder(tmp_path), center=False, scale=1)
    with tiny.model().source.transformer.ln_f.register_forward_hook(lambda *call: sizes.append(len(call[2]))):
        report = cg.evaluate(tiny.model(), DATA, concepts=concepts, metrics=[cg.LossRecovered()], batch_size=12)
    assert sizes[sizes.index(12) :][:4] == [12, 1, 1, 12]
    texts = rows(DATA, tiny.LAYER)
    for column, constant in {"loss_zero": torch.zeros(1).double(), "loss_mean": torch.cat(texts).mean(0)}.items():
        expected = losses([constant.expand_as(x) for x in texts], tiny.LAYER).mean()
        assert report["loss_recovered"].table[column].item() == approx(expected)


@pytest.mark.slow
def test_sparsifys_own_transcoder(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSIFY_DISABLE_TRITON", "1")
    library = pytest.importorskip("sparsify")
    config = library.SparseCoderConfig(num_latents=20, k=4, transcode=True, skip_connection=True)
    theirs = library.SparseCoder(tiny.WIDTH, config).requires_grad_(False)
    for seed, weight in enumerate(theirs.parameters()):
        weight.data = randn(*weight.shape, seed=seed) / 2
    theirs.save_to_disk(tmp_path / "h.0.mlp")
    report = cg.evaluate(tiny.model(), DATA, concepts=cg.SAE(tmp_path / "h.0.mlp"), metrics=[cg.Reconstruction()])
    x, y = torch.cat(rows(DATA, at_input=True)).float(), torch.cat(rows(DATA)).float()
    assert report["reconstruction"]["explained_variance"].value == approx(explained(y, theirs(x, y).sae_out), rel=1e-4)
    with pytest.raises(cg.InputError, match="Save it"):
        cg.evaluate(tiny.model(), DATA, concepts=cg.Autoencoder(MLP, theirs), metrics=[cg.Reconstruction()])
