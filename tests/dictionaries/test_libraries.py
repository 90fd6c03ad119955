"""The real objects of SAELens, sparsify and overcomplete, and the files that they save, give the codes that we do."""

import matplotlib.cm
import pytest
import torch
from toys import exposed, randn, seeded

import conceptgauge as cg

pytestmark = pytest.mark.slow
WIDTH, LATENTS = 8, 32
ROWS = 2 * randn(50, WIDTH) + 0.5


def ours(concepts):
    """The codes of `ROWS`, and their reconstruction."""
    with cg.testing.Case(model=cg.Model(exposed()), data=cg.Data(ROWS), concepts=concepts).opened() as (_, encoder):
        codes = encoder.coder.encode_rows(ROWS, encoder.count)
        return codes.to_dense(), encoder.coder.decode_rows(codes, ROWS)


def assert_gives(concepts, codes, reconstruction):
    assert 0 < codes.count_nonzero() < codes.numel()
    torch.testing.assert_close(ours(concepts), (codes, reconstruction), atol=1e-4, rtol=1e-4)


def scrambled(module):
    """Libraries start biases and thresholds at 0, which would hide their misuse."""
    for seed, weight in enumerate(module.parameters()):
        weight.data = randn(*weight.shape, seed=seed) / 2
    return module.requires_grad_(False).eval()


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("Standard", {}),
        ("Standard", {"apply_b_dec_to_input": False}),
        ("Standard", {"normalize_activations": "constant_norm_rescale"}),
        ("TopK", {"k": 4}),
        ("TopK", {"k": 4, "rescale_acts_by_decoder_norm": True}),
        ("TopK", {"k": 4, "normalize_activations": "layer_norm"}),
        ("AbsTopK", {"k": 4, "rescale_acts_by_decoder_norm": True}),
        ("JumpReLU", {}),
        ("Gated", {}),
    ],
    ids=str,
)
def test_sae_lens(architecture, options, tmp_path):
    library = pytest.importorskip("sae_lens")
    config = getattr(library, f"{architecture}SAEConfig")(d_in=WIDTH, d_sae=LATENTS, **options)
    theirs = scrambled(getattr(library, f"{architecture}SAE")(config))
    codes = theirs.encode(ROWS)
    reconstruction = theirs.decode(codes)
    theirs.save_model(tmp_path)
    assert_gives(cg.Autoencoder("0", theirs), codes, reconstruction)
    assert_gives(cg.SAE(tmp_path, layer="0"), codes, reconstruction)


def test_a_batch_top_k_in_training_is_scored_as_it_would_be_saved(tmp_path):
    library = pytest.importorskip("sae_lens")
    training = scrambled(
        library.BatchTopKTrainingSAE(library.BatchTopKTrainingSAEConfig(d_in=WIDTH, d_sae=LATENTS, k=4))
    )
    training.topk_threshold.fill_(2)
    training.save_inference_model(tmp_path)
    theirs = library.SAE.load_from_disk(tmp_path)
    codes = theirs.encode(ROWS).detach()
    assert_gives(cg.Autoencoder("0", training), codes, theirs.decode(codes).detach())


@pytest.mark.parametrize("activation", ["topk", "groupmax"])
def test_sparsify(activation, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSIFY_DISABLE_TRITON", "1")
    library = pytest.importorskip("sparsify")
    config = library.SparseCoderConfig(num_latents=LATENTS, k=4, activation=activation)
    theirs = scrambled(library.SparseCoder(WIDTH, config))
    values, indices = theirs.encode(ROWS)[:2]
    codes = torch.zeros(len(ROWS), LATENTS).scatter(1, indices, values)
    reconstruction = theirs.decode(values, indices)
    theirs.save_to_disk(tmp_path)
    assert_gives(cg.Autoencoder("0", theirs), codes, reconstruction)
    assert_gives(cg.SAE(tmp_path, layer="0"), codes, reconstruction)


@pytest.mark.parametrize(("kind", "options"), [("SAE", {}), ("TopKSAE", {"top_k": 4}), ("JumpSAE", {})])
def test_overcomplete(kind, options, monkeypatch):
    # Its plots still use a name that matplotlib has dropped.
    monkeypatch.setattr(matplotlib.cm, "get_cmap", matplotlib.colormaps.get_cmap, raising=False)
    library = pytest.importorskip("overcomplete.sae")
    theirs = seeded(lambda: getattr(library, kind)(WIDTH, nb_concepts=LATENTS, **options)).requires_grad_(False).eval()
    _, codes, reconstruction = theirs(ROWS)
    assert_gives(cg.Autoencoder("0", theirs), codes, reconstruction)
