"""What is taken for granted about a dictionary: its model, its reading of the activations, and its `decode`."""

import copy

import pytest
import torch
from dictionaries import tiny
from toys import exposed, measure, randn

import conceptgauge as cg

DATA = tiny.sentences(6, 0)
PAIRS = torch.cat([torch.eye(tiny.WIDTH), -torch.eye(tiny.WIDTH)])
ROWS = randn(24, tiny.WIDTH) * torch.linspace(0.5, 4, 24)[:, None]


def explained(model, concepts, data=DATA):
    return measure(model, data, concepts, cg.Reconstruction(rotations=3))["explained_variance"]


def exact_if_centred(folder, **config):
    tensors = {"W_enc": (torch.eye(tiny.WIDTH) + 5 * randn(tiny.WIDTH)) @ PAIRS.T, "W_dec": PAIRS}
    tensors |= {"b_enc": torch.zeros(len(PAIRS)), "b_dec": torch.zeros(tiny.WIDTH)}
    return tiny.sae_lens_folder(folder, tensors, architecture="standard", **config)


def test_a_centring_that_the_files_omit_is_found_and_one_that_is_stated_is_obeyed(tmp_path):
    found = explained(tiny.model(), cg.SAE(exact_if_centred(tmp_path)))
    assert found.value == pytest.approx(1)
    assert "read with center=True" in found.warnings[0]
    assert explained(tiny.model(), cg.SAE(tmp_path, center=False)).value < 0
    exact_if_centred(tmp_path, model_from_pretrained_kwargs={"center_writing_weights": False})
    assert explained(tiny.model(), cg.SAE(tmp_path)).value < 0


def test_a_model_without_layer_norm_is_centred_only_if_the_user_says_so(tmp_path):
    exact_if_centred(tmp_path, model_from_pretrained_kwargs={"center_writing_weights": True})
    assert explained(tiny.model("Llama"), cg.SAE(tmp_path)).value < 0
    assert explained(tiny.model("Llama"), cg.SAE(tmp_path, center=True)).value == pytest.approx(1)


def test_a_scaling_that_the_files_omit_is_found(tmp_path):
    """The dictionary drops values below 0.02, which is nearly all of them until they are scaled up."""
    network = copy.deepcopy(tiny.network())
    for embedding in (network.transformer.wte, network.transformer.wpe):
        embedding.weight.data /= 100
    tensors = {"W_enc": PAIRS.T.contiguous(), "W_dec": PAIRS, "b_dec": torch.zeros(tiny.WIDTH)}
    tensors |= {"b_enc": torch.zeros(len(PAIRS)), "threshold": torch.full((len(PAIRS),), 0.02)}
    tiny.sae_lens_folder(tmp_path, tensors, architecture="jumprelu", metadata={"hook_name": "blocks.0.hook_resid_pre"})
    model = cg.Model(network, tokenizer=tiny.tokenizer())
    found = explained(model, cg.SAE(tmp_path))
    assert found.value > 0.99
    assert "scale='constant_norm_rescale'" in found.warnings[0]
    assert explained(model, cg.SAE(tmp_path, scale=1)).value < 0.1


def test_a_dictionary_is_refused_on_another_model(tmp_path):
    folder = tiny.sae_lens_folder(tmp_path, model_name="gpt2-small")

    def warnings_on(name, **options):
        network = copy.copy(tiny.network())
        network.name_or_path = name
        model = cg.Model(network, tokenizer=tiny.tokenizer())
        return measure(model, DATA, cg.SAE(folder, **options), cg.Duplicates())["nearest_cosine"].warnings

    assert warnings_on("openai-community/gpt2") == ()
    with pytest.raises(cg.InputError, match="'gpt2-small', but the model is 'distilbert/distilgpt2'.*other_model"):
        warnings_on("distilbert/distilgpt2")
    assert "trained on 'gpt2-small'" in warnings_on("distilbert/distilgpt2", other_model=True)[0]
    assert "A folder's name" in warnings_on(str(tmp_path))[0]


class Exact:
    def encode(self, rows):
        return (rows @ PAIRS.T).relu()

    def decode(self, codes):
        return codes @ PAIRS


class Remembering(Exact):
    def encode(self, rows):
        self.sizes = rows.norm(dim=1, keepdim=True)
        return super().encode(rows / self.sizes)

    def decode(self, codes):
        return super().decode(codes) * vars(self).pop("sizes")


class InputFirst(Exact):
    def encode(self, rows):
        return rows, super().encode(rows)


@pytest.mark.parametrize("coder", [Remembering(), InputFirst()], ids=["remembering", "input_first"])
def test_an_exact_autoencoder_is_exact_however_it_is_written(coder):
    def scores(source):
        data = cg.Data(ROWS, labels=ROWS.argmax(1))
        metrics = [cg.Reconstruction(rotations=3), cg.LossRecovered(), cg.Sobol(points=8, latents=2)]
        report = cg.evaluate(exposed(), data, concepts=cg.Autoencoder("0", source), metrics=metrics)
        return report["reconstruction"]["explained_variance"].value, report["loss_recovered"]["recovered_mean"].value

    assert scores(coder) == pytest.approx((1, 1), abs=1e-5)


def test_codes_that_depend_on_the_batch_are_refused_but_not_those_of_a_bounded_input():
    class BatchTopK(Exact):
        def encode(self, rows):
            codes = super().encode(rows)
            return codes * (codes >= codes.flatten().topk(3 * len(rows)).values[-1])

    class Logits:
        def encode(self, rows):
            return rows.logit()

    with pytest.raises(cg.InputError, match="beside other rows"):
        explained(exposed(), cg.Autoencoder("0", BatchTopK()), ROWS)
    case = cg.testing.Case(
        model=cg.Model(exposed()), data=cg.Data(ROWS.sigmoid()), concepts=cg.Autoencoder("0", Logits())
    )
    with case.opened() as (_, encoder):
        assert encoder.count == tiny.WIDTH
