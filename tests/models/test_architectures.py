"""Published architectures with random weights: each gets its own inputs, and its head reproduces it.

The reference is each library's own preprocessing, and a plain forward hook that changes the layer.
"""

import pytest
import timm
import torch
import transformers
from models.checks import given_to, grey_levels_between, photos
from small_tokenizers import bert_tokenizer
from toys import context_of, seeded

import conceptgauge as cg

pytestmark = pytest.mark.slow

# The smallest member of each family, at its own input size. The layer is its last stage but one unless named.
TIMM = {
    "beit_base_patch16_224": ("blocks.0", {"embed_dim": 24, "depth": 2, "num_heads": 2}),
    "cait_xxs24_224": ("blocks.0", {"embed_dim": 24, "depth": 2, "num_heads": 2}),
    "coat_lite_tiny": ("patch_embed3.norm", {"embed_dims": [16] * 4, "serial_depths": [1] * 4}),
    "coatnet_nano_rw_224": (None, {"embed_dim": (32,) * 4, "depths": (1,) * 4, "stem_width": (8, 16)}),
    "convit_tiny": ("blocks.0", {"embed_dim": 6, "depth": 2}),
    "convnext_atto": (None, {"depths": (1,) * 4, "dims": (16,) * 4}),
    "convnextv2_atto": (None, {"depths": (1,) * 4, "dims": (16,) * 4}),
    "davit_tiny": (None, {"depths": (1,) * 4, "embed_dims": (24,) * 4}),
    "deit_tiny_distilled_patch16_224": ("blocks.0", {"embed_dim": 24, "depth": 2}),
    "deit3_small_patch16_384": ("blocks.0", {"embed_dim": 24, "depth": 2}),
    "densenet121": ("features.denseblock3", {"growth_rate": 4, "block_config": (1,) * 4}),
    "dla46_c": (None, {}),
    "edgenext_xx_small": (None, {}),
    "efficientformer_l1": (None, {"depths": (1,) * 4}),
    "efficientvit_b0": (None, {}),
    "eva02_tiny_patch14_336": ("blocks.0", {"embed_dim": 48, "depth": 2}),
    "ghostnet_050": ("blocks.5", {}),
    "hgnetv2_b0": (None, {}),
    "inception_next_atto": (None, {"depths": (1,) * 4}),
    "lcnet_035": ("blocks.3", {}),
    "levit_128s": (None, {"depth": (1, 1, 1)}),
    "mambaout_femto": (None, {"depths": (1,) * 4, "dims": (16,) * 4}),
    "maxvit_tiny_tf_384": (None, {"embed_dim": (32,) * 4, "depths": (1,) * 4, "stem_width": 8}),
    "mixer_s32_224": ("blocks.0", {}),
    "mobilenetv2_035": ("blocks.4", {}),
    "mobilenetv3_small_050": ("blocks.3", {}),
    "mobilevit_xxs": (None, {}),
    "pit_ti_224": ("transformers.1", {"base_dims": [8] * 3, "depth": [1] * 3}),
    "poolformerv2_s12": (None, {}),
    "pvt_v2_b0": (None, {"depths": (1,) * 4}),
    "regnety_002": (None, {}),
    "repvit_m0_9": (None, {"depth": (1,) * 4}),
    "resnet18": (None, {"channels": (8,) * 4}),
    "swin_tiny_patch4_window7_224": (None, {"embed_dim": 12, "depths": (1,) * 4}),
    "swinv2_tiny_window8_256": (None, {"embed_dim": 12, "depths": (1,) * 4}),
    "test_byobnet": (None, {}),
    "test_efficientnet": ("blocks.3", {}),
    "test_nfnet": (None, {}),
    "twins_svt_small": ("blocks.2.0", {"embed_dims": [16] * 4, "depths": [1] * 4}),
    "vit_small_patch14_reg4_dinov2": ("blocks.0", {"embed_dim": 24, "depth": 2, "img_size": 112}),
    "vit_tiny_patch16_224": ("blocks.0", {"embed_dim": 24, "depth": 2}),
    "xcit_nano_12_p16_224": ("blocks.0", {"embed_dim": 32, "depth": 2}),
}

ENCODER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
PATCHES = {"image_size": 224, "patch_size": 32, **ENCODER}
STAGES = {"hidden_sizes": [8] * 4, "depths": [1] * 4}
CROP = {"size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 224}}
# For each: the processor's family, its settings, and the model's config.
HUB_IMAGES = {
    "beit": ("Beit", {"size": 256, "do_center_crop": True}, PATCHES),
    "bit": ("Bit", {}, {**STAGES, "num_groups": 2, "embedding_size": 8}),
    "convnext": ("ConvNext", {"size": {"shortest_edge": 224}}, STAGES),
    "convnextv2": ("ConvNext", {"size": {"shortest_edge": 384}}, STAGES),
    "deit": ("DeiT", {}, {**PATCHES, "architectures": ["DeiTForImageClassificationWithTeacher"]}),
    "dinov2": ("Bit", CROP, PATCHES),
    "efficientnet": ("EfficientNet", {}, {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}),
    "levit": ("Levit", {}, {"depths": [1] * 3, "architectures": ["LevitForImageClassification"]}),
    "mobilenet_v2": ("MobileNetV2", {}, {"depth_multiplier": 0.25}),
    "mobilevit": ("MobileViT", {"size": {"shortest_edge": 72}, "crop_size": 64}, {"hidden_sizes": [8] * 3}),
    "poolformer": ("PoolFormer", {}, STAGES),
    "resnet": ("ConvNext", {"size": {"shortest_edge": 224}}, {**STAGES, "embedding_size": 8}),
    "segformer": (
        "Segformer",
        {"size": 128},
        {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4},
    ),
    "siglip": ("Siglip", {}, {"vision_config": PATCHES, "text_config": ENCODER}),
    "clip": ("CLIP", {}, {"vision_config": PATCHES, "text_config": ENCODER}),
    "swin": ("ViT", {}, {"embed_dim": 12, "depths": [1] * 4}),
    "vit": ("ViT", {}, PATCHES),
}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "small", "bird", "sings", "loudly"]
TEXTS = ["a small bird sings loudly", "a bird"]
HUB_TEXTS = {
    "bert": ENCODER,
    "deberta-v2": {**ENCODER, "pooler_hidden_size": 16},
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 16},
    "electra": {**ENCODER, "embedding_size": 16},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2},
    "llama": ENCODER,
    "roberta": {**ENCODER, "pad_token_id": 0},
}


def enlivened(module):
    """Weights through which a signal gets: many families start with gains near 0, which hide a wrong head."""
    generator = torch.Generator().manual_seed(0)
    for weight in module.parameters():
        if weight.ndim > 1 and weight[0].numel() > 1 and len(weight) > 1:
            gain = 2 if weight.ndim == 4 else 1  # a convolution's activation passes about half
            weight.data = torch.randn(weight.shape, generator=generator) * (gain / weight[0].numel()) ** 0.5
        elif weight.abs().max() < 0.01:
            weight.data = torch.rand(weight.shape, generator=generator) / 4
    for part in module.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.weight.data.fill_(1)
    return module.eval()


def change(_module, _inputs, output):
    """Not a scaling, which a normalising layer would undo."""
    return (output[0].cos(), *output[1:]) if isinstance(output, tuple) else output.cos()


@torch.no_grad()
def check_head(model, data, name, forward):
    """The head gives the model's logits, also for changed activations. It returns what the model was called with."""
    with context_of(model, data) as context:
        layer, module = context.layer(name), context.model.module
        batch = context.trial(cg.core.Needs([layer]))
        features, prepared = batch.features(layer), context.model.prepare(batch.inputs)
        rest = context.model.head(layer).bind(features, batch.inputs)
        expected = forward(module, prepared)
        with module.get_submodule(name).register_forward_hook(change):
            changed = forward(module, prepared)
        tolerance = float(expected.abs().max()) * 1e-4
        assert (changed - expected).abs().max() > 3 * tolerance
        torch.testing.assert_close(rest(features.values), expected, atol=tolerance, rtol=0)
        torch.testing.assert_close(rest(features.values.cos()), changed, atol=tolerance, rtol=0)
    return prepared


@pytest.mark.parametrize("name", TIMM)
def test_timm(name):
    layer, options = TIMM[name]
    module = enlivened(seeded(lambda: timm.create_model(name, num_classes=5, **options)))
    layer = layer or module.feature_info[-2]["module"]
    pixels = check_head(module, photos(), layer, lambda model, images: model(images))
    settings = timm.data.resolve_model_data_config(module)
    if side := options.get("img_size"):
        settings["input_size"] = (3, side, side)
    transform = timm.data.create_transform(**settings)
    torch.testing.assert_close(pixels, torch.stack([transform(photo) for photo in photos()]), atol=1e-5, rtol=0)


def saved(folder, kind, family, options):
    config = transformers.AutoConfig.for_model(family, num_labels=3, **options)
    module = enlivened(seeded(lambda: kind.from_config(config)))
    module.save_pretrained(folder)
    return module


def first_block(module):
    lists = [name for name, part in module.named_modules() if isinstance(part, torch.nn.ModuleList) and len(part) > 1]
    return f"{lists[0]}.0"


@pytest.mark.parametrize("family", HUB_IMAGES)
def test_hugging_face_images(tmp_path, family):
    processor_family, settings, options = HUB_IMAGES[family]
    module = saved(tmp_path, transformers.AutoModelForImageClassification, family, options)
    getattr(transformers, f"{processor_family}ImageProcessor")(**settings).save_pretrained(tmp_path)
    pixels = check_head(f"hf:{tmp_path}", photos(), first_block(module), lambda model, images: model(images).logits)
    expected = transformers.AutoImageProcessor.from_pretrained(tmp_path)(photos(), return_tensors="pt")["pixel_values"]
    assert grey_levels_between(pixels, expected) < 0.5


@pytest.mark.parametrize("family", HUB_TEXTS)
def test_hugging_face_texts(tmp_path, family):
    options = {"vocab_size": len(WORDS), **HUB_TEXTS[family]}
    module = saved(tmp_path, transformers.AutoModelForSequenceClassification, family, options)
    padding = {"pad_token": None} if family in ("gpt2", "llama") else {}
    tokenizer = bert_tokenizer(WORDS, **padding)
    model = cg.Model(f"hf:{tmp_path}", tokenizer=tokenizer)
    tokens = check_head(model, TEXTS, first_block(module), lambda model, tokens: model(**tokens).logits)
    with context_of(model, TEXTS) as context:
        outputs = context.trial(cg.core.Needs(outputs=True)).outputs
    for row, text in enumerate(TEXTS):  # each text on its own has no padding
        alone = tokenizer(text, return_tensors="pt")
        assert tokens["input_ids"][row][tokens["attention_mask"][row] == 1].tolist() == alone["input_ids"][0].tolist()
        torch.testing.assert_close(outputs[row], module(**alone).logits[0], atol=1e-4, rtol=0)


def test_a_timm_model_from_the_hub(tmp_path):
    network = enlivened(seeded(lambda: timm.create_model("test_resnet", num_classes=3)))
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    pixels = check_head(f"hf:{tmp_path}", photos(), "timm_model.layer3", lambda model, images: model(images).logits)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    torch.testing.assert_close(pixels, torch.stack([transform(photo) for photo in photos()]), atol=1e-5, rtol=0)
    with context_of(f"hf:{tmp_path}", photos()) as context:
        torch.testing.assert_close(
            context.trial(cg.core.Needs(outputs=True)).outputs, network(pixels), atol=1e-4, rtol=0
        )


@pytest.mark.parametrize(("family", "processor"), [("clip", "CLIP"), ("siglip", "Siglip")])
def test_an_image_text_model_gives_its_image_half_and_no_classes(tmp_path, family, processor):
    module = saved(tmp_path, transformers.AutoModel, family, HUB_IMAGES[family][2])
    getattr(transformers, f"{processor}ImageProcessor")().save_pretrained(tmp_path)
    source, name = f"hf:{tmp_path}", "vision_model.post_layernorm"
    seen = []
    module.get_submodule(name).register_forward_hook(lambda *call: seen.append(call[2]))
    module.get_image_features(given_to(source, photos()))
    with context_of(source, photos()) as context:
        layer = context.layer(name)
        found = context.trial(cg.core.Needs([layer])).features(layer).values
    torch.testing.assert_close(found.reshape(seen[0].shape), seen[0], atol=1e-4, rtol=0)
    with pytest.raises(cg.InputError, match="image-text model"):
        cg.evaluate(source, photos(), concepts=cg.Units(name), metrics=cg.TCAV(target=0))
