"""Small runs of real code with known answers: a dissection, and a text model."""

import numpy as np
import torch
from PIL import Image
from torch import nn

import conceptgauge as cg

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
WORDS = ["good", "bad", "food", "the", "was", "and", "!", "##ness"]
VOCABULARY = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
REVIEWS = [
    "The food was GOOD",
    "The food was GOOD!",
    "the food and " * 30 + "goodness " + "the food was " * 30,
    "bad food",
    "<b>bad</b> and </script>",
]
REVIEW_GROUPS = ["a", "a", "b", "c", "d"]


def dissection(units=40):
    """Picture n has a square of colour n % 3 in its upper left or lower right quarter. Unit n sees colour n % 3."""
    pictures, masks = [], []
    for sample in range(18):
        corner = 4 + 16 * (sample % 2)
        pixels, mask = np.zeros((32, 32, 3), np.uint8), np.zeros((3, 32, 32), bool)
        dimming = sample // 3 * (np.arange(3) == sample % 3)
        pixels[corner : corner + 8, corner : corner + 8] = np.array(list(COLOURS.values())[sample % 3]) - dimming
        mask[sample % 3, corner : corner + 8, corner : corner + 8] = True
        pictures.append(Image.fromarray(pixels))
        masks.append(mask)
    layer = nn.Conv2d(3, units, 4, 4, bias=False)
    layer.weight.data = torch.eye(3)[torch.arange(units) % 3, :, None, None].repeat(1, 1, 4, 4)
    layer.weight.data *= torch.arange(1.0, units + 1)[:, None, None, None]
    data = cg.Data(pictures, masks=np.array(masks), mask_names=list(COLOURS))
    model = cg.Model(nn.Sequential(layer), normalize="none")
    metrics = cg.UnitIoU(quantile=0.97, mask_size=32)
    return cg.evaluate(model, data, concepts={"units": cg.Units("0")}, metrics=metrics, progress=False)


class OneHotReader(nn.Module):
    """Unit n of `embedding` is 1 at token n of the vocabulary, and 0 elsewhere."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(torch.eye(len(VOCABULARY)))

    def forward(self, input_ids, attention_mask):
        return (self.embedding(input_ids) * attention_mask[..., None]).sum(1)[:, 5:7]


class MeanScore(cg.Metric):
    name = "mean_score"
    dimension = 3

    def update(self, batch):
        return {"scores": cg.Rows(batch.scores)}

    def compute(self, state, context):
        import pandas as pd

        estimate = context.bootstrap.mean(state["scores"].mean(1))
        result = cg.Result.of("mean", estimate, baseline=0, better="neither", meaning="The mean score.")
        table = pd.DataFrame({"concept": context.names, "mean": state["scores"].mean(0)})
        return cg.Outcome(results=[result], table=table)


def reviews(concepts=None, **options):
    from small_tokenizers import bert_tokenizer

    tokenizer = bert_tokenizer(VOCABULARY)
    model = cg.Model(OneHotReader(), tokenizer=tokenizer, max_length=256)
    concepts = concepts or {"tokens": cg.Units("embedding", names=[f"is {word}" for word in VOCABULARY])}
    data = cg.Data(REVIEWS, groups=REVIEW_GROUPS)
    return cg.evaluate(model, data, concepts=concepts, metrics=MeanScore(), progress=False, **options)
