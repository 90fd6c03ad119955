"""A model from a source is the one that its own library would load, and weights that are missing are noticed."""

import huggingface_hub
import pytest
import timm
import torch
import transformers
from models.checks import given_to, outputs_of, photos
from safetensors.torch import load_file, save_file
from small_tokenizers import bert_tokenizer
from toys import context_of, seeded

import conceptgauge as cg
from conceptgauge.models.loading import published_class_names

ENCODER = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
IMAGES = seeded(lambda: torch.randn(2, 3, 32, 32))
IDS = torch.tensor([[1, 4, 5], [1, 6, 7]])


def vit():
    config = transformers.ViTConfig(image_size=32, patch_size=16, num_labels=3, **ENCODER)
    return seeded(lambda: transformers.ViTForImageClassification(config)).eval()


def gemma():
    """Its embedding is tied to its last layer, and is scaled by a buffer that it computes."""
    config = transformers.GemmaConfig(vocab_size=9, num_key_value_heads=2, head_dim=4, **ENCODER)
    return seeded(lambda: transformers.GemmaForCausalLM(config)).eval()


class Unchanged:
    encode = decode = staticmethod(torch.clone)


def saved(module, folder, change=dict):
    module.save_pretrained(folder)
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(change(weights), folder / "model.safetensors", metadata={"format": "pt"})
    return f"hf:{folder}"


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "module._orig_mod."])
@pytest.mark.skipif(transformers.__version__ < "5", reason="transformers 4 refuses such a checkpoint")
def test_weights_that_were_saved_from_a_wrapper_are_loaded(tmp_path, prefix):
    source = saved(vit(), tmp_path, lambda weights: {prefix + name: tensor for name, tensor in weights.items()})
    torch.testing.assert_close(outputs_of(source, IMAGES), vit()(IMAGES).logits)


def test_only_what_depends_on_missing_weights_is_refused(tmp_path):
    source = saved(vit(), tmp_path, lambda weights: {k: v for k, v in weights.items() if "classifier" not in k})
    with context_of(source, IMAGES) as context:
        assert context.layer("vit.layernorm").grid == (2, 2)
        with pytest.raises(cg.InputError, match=r"checkpoint lacks.*classifier\.weight"):
            context.task.require("A metric")
    vit().save_pretrained(tmp_path / "whole")
    completed = cg.Model(source, weights=tmp_path / "whole" / "model.safetensors")
    torch.testing.assert_close(outputs_of(completed, IMAGES), vit()(IMAGES).logits)


def test_a_language_model_without_its_last_weights_gets_no_loss(tmp_path):
    source = saved(gemma(), tmp_path, lambda weights: {k: v for k, v in weights.items() if k != "model.norm.weight"})
    with pytest.raises(cg.InputError, match=r"checkpoint lacks.*model\.norm\.weight"):
        cg.evaluate(source, IDS, concepts=cg.Autoencoder("model.layers.0", Unchanged()), metrics=cg.LossRecovered())


def test_a_classifier_of_another_size_is_untrained(tmp_path):
    resized = cg.Model(saved(vit(), tmp_path), arguments={"num_labels": 5, "ignore_mismatched_sizes": True})
    with context_of(resized, IMAGES) as context:
        assert "classifier.weight" in context.task.obstacle


def test_timms_own_arguments(tmp_path):
    network = seeded(lambda: timm.create_model("test_resnet")).eval()
    save_file(network.state_dict(), file := str(tmp_path / "weights.safetensors"))
    from_file = cg.Model("timm:test_resnet", arguments={"checkpoint_path": file})
    torch.testing.assert_close(outputs_of(from_file, IMAGES), network(IMAGES))
    resized = cg.Model("timm:test_resnet", arguments={"pretrained_cfg_overlay": {"file": file}, "num_classes": 5})
    with context_of(resized, IMAGES) as context:
        assert "fc.weight" in context.task.obstacle


def test_a_file_may_hold_tied_weights_once(tmp_path):
    trained = gemma()
    trained.lm_head.weight.data *= 2
    trained.save_pretrained(tmp_path / "trained")
    model = cg.Model(saved(gemma(), tmp_path), weights=tmp_path / "trained" / "model.safetensors")
    torch.testing.assert_close(outputs_of(model, IDS), trained(IDS).logits[:, -1])


def test_a_half_checkpoint_gives_the_float32_result_unless_its_type_is_chosen(tmp_path):
    source = saved(gemma().bfloat16(), tmp_path)
    exact = transformers.GemmaForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    torch.testing.assert_close(outputs_of(source, IDS), exact(IDS).logits[:, -1], atol=1e-6, rtol=0)
    with context_of(cg.Model(source, arguments={"dtype": "auto"}), IDS) as context:
        assert context.model.module.dtype == torch.bfloat16


def test_a_revision_holds_for_the_config_the_tokenizer_and_the_processor(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "bird"]
    bert = transformers.BertModel(transformers.BertConfig(vocab_size=6, **ENCODER))
    processor = transformers.ViTImageProcessor(size=32, image_mean=[0.2] * 3)
    for name, parts in {"texts": [bert, bert_tokenizer(words)], "images": [vit(), processor]}.items():
        repository = tmp_path / f"models--lab--{name}"
        for part in parts:
            part.save_pretrained(repository / "snapshots" / ("a" * 40))
        (repository / "refs").mkdir()
        (repository / "refs" / "v1").write_text("a" * 40)
    place = {"revision": "v1", "cache_dir": str(tmp_path), "local_files_only": True}
    assert given_to(cg.Model("hf:lab/texts", arguments=place), ["bird"] * 2)["input_ids"][0].tolist() == [2, 5, 3]
    pixels = given_to(cg.Model("hf:lab/images", arguments=place), photos())
    torch.testing.assert_close(pixels, processor(photos(), return_tensors="pt")["pixel_values"], atol=0.02, rtol=0)


def test_a_checkpoint_in_a_subfolder_may_share_the_processor_at_the_top(tmp_path):
    vit().save_pretrained(tmp_path / "step-9")
    transformers.ViTImageProcessor(size=32).save_pretrained(tmp_path)
    assert given_to(cg.Model(f"hf:{tmp_path}", arguments={"subfolder": "step-9"}), photos()).shape == (2, 3, 32, 32)


@pytest.mark.slow
def test_only_timms_published_weights_get_imagenets_class_names():
    numbers = list(map(str, range(1000)))
    assert published_class_names(cg.Model("timm:resnet18"), numbers)[340] == "zebra"
    assert published_class_names(cg.Model("timm:resnet18", arguments={"pretrained": False}), numbers) == ()
    assert published_class_names(cg.Model("timm:resnet18"), numbers[:10]) == ()
    assert published_class_names(cg.Model("hf:other"), numbers) == ()
