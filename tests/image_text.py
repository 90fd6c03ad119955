"""Image-text models that are small enough for tests."""

import itertools
import zlib

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.preprocessing import normalize
from toys import inputs_of, seeded

import conceptgauge as cg

UNRELATED = [f"other{number}" for number in range(100)]
VOCABULARY = ["".join(letters) for letters in itertools.product("mnprst", "aeiou", "kz", "ey")]


class Quarters:
    """An image is its four quarters' colours. `red` and `green` mean those colours, and other words anything."""

    def __init__(self):
        self.images_seen = 0

    def embed_images(self, images):
        self.images_seen += len(images)
        pixels = np.stack([np.asarray(image, float) for image in images])
        return pixels.reshape(len(images), 2, -1, 2, pixels.shape[2] // 2, 3).mean((2, 4)).reshape(len(images), 12)

    def embed_texts(self, texts):
        known = {"red": np.tile([2.0, -2, 0], 4), "green": np.tile([-2.0, 2, 0], 4)}
        drawn = {text: np.random.default_rng(zlib.crc32(text.encode())).normal(size=12) for text in texts}
        return 1 + np.stack([known.get(text, drawn[text]) for text in texts])


def toy_words(words=("red", "green", "wool"), layer="late", **options):
    return cg.Words(layer, words=words, **{"image_text_model": Quarters(), "unrelated": UNRELATED, **options})


def plain_words(case):
    """At the toy network's layer `late`, by scikit-learn: for the words and then the unrelated ones, the scores, the
    images' own cosines, and the vectors."""
    concepts, network = case.concepts, case.model.source

    def read(data):
        with torch.no_grad():
            means = network.late(network.early(inputs_of(data))).mean((2, 3)).numpy()
        pixels = (inputs_of(data) * 255).round().movedim(1, -1).numpy()
        return means, normalize(Quarters().embed_images(pixels))

    (means, images), (fit_means, fit_images) = read(case.data), read(case.fit_data)

    def error(penalty):
        folds = {"cv": LeaveOneGroupOut(), "groups": case.fit_data.groups}
        return ((cross_val_predict(Ridge(penalty), fit_means, fit_images, **folds) - fit_images) ** 2).sum()

    penalty = min(fit_means.var(0).sum() * len(fit_means) * 10.0 ** np.arange(-8, 1), key=error)
    framed = [concepts.template.format(word) for word in [*concepts.words, *concepts.unrelated]]
    texts = normalize(Quarters().embed_texts(framed))
    meanings = normalize(texts - texts[len(concepts.words) :].mean(0))
    vectors = meanings @ Ridge(penalty).fit(fit_means, fit_images).coef_
    return (means - fit_means.mean(0)) @ vectors.T, images @ meanings.T, vectors


def word_relevance(case):
    scores, cosines, _ = (values[:, : len(case.concepts.words)] for values in plain_words(case))
    correlations = [np.corrcoef(pair)[0, 1] for pair in zip(scores.T, cosines.T, strict=True)]
    return {"relevance": scores.max(1).mean(), "mean_correlation": np.mean(correlations)}


def save_tiny(folder, family):
    """An untrained `CLIP` or `Siglip`, with its processor. Only `VOCABULARY` and "green" are whole words."""
    import transformers
    from small_tokenizers import bert_tokenizer

    entries = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "red", "green", "##less", "2001", *VOCABULARY]
    tokenizer = bert_tokenizer(entries, model_max_length=7)
    tower = {"hidden_size": 12, "intermediate_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2}
    texts = {"vocab_size": len(entries), "max_position_embeddings": 7}
    config = getattr(transformers, f"{family}Config")(
        text_config=tower | texts | {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3},
        vision_config=tower | {"image_size": 8, "patch_size": 4},
        projection_dim=12,
    )
    module = seeded(lambda: getattr(transformers, f"{family}Model")(config).eval())
    module.logit_scale.data.fill_(2)
    if family == "Siglip":
        module.logit_bias.data.fill_(-3)
    images = getattr(transformers, f"{family}ImageProcessor")(size={"height": 8, "width": 8}, do_center_crop=False)
    processor = getattr(transformers, f"{family}Processor")(image_processor=images, tokenizer=tokenizer)
    for part in (module, processor, images):
        part.save_pretrained(folder)
    return module, processor


def tinted(count, seed):
    """Photos of 8 x 8 pixels, each of its own colour."""
    random = np.random.default_rng(seed)
    pixels = random.integers(200, size=(count, 1, 1, 3)) + random.integers(56, size=(count, 8, 8, 3))
    return [Image.fromarray(image) for image in pixels.astype(np.uint8)]
