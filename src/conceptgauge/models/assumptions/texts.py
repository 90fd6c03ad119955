"""That the tokenizer knows the texts' words, and that padding does not change a sample's output."""

import numpy as np
import torch

from conceptgauge.data.dataset import Data
from conceptgauge.errors import InputError
from conceptgauge.models.model_inputs import Feeder
from conceptgauge.models.network import Network
from conceptgauge.models.padding import Side, padded_on
from conceptgauge.models.tokens import ids_in
from conceptgauge.utilities.arrays import spread_over

_TEXTS_TRIED = 64
_CHARACTERS_TRIED = 1000
_MOST_UNKNOWN = 0.9
_MANY_UNKNOWN = 0.1
_TOKENS_TRIED = 6
_PADDING_TRIED = 2


def check_words_are_known(data: Data, name: str, feeder: Feeder) -> None:
    """Refuse a tokenizer that makes nothing but unknown tokens of the texts, and warn if it makes many."""
    if not isinstance(data.item(0), str) or feeder.known_tokenizer is None:
        return
    tokenizer = feeder.known_tokenizer
    samples = spread_over(len(data), _TEXTS_TRIED)
    texts = [str(data.item(sample))[:_CHARACTERS_TRIED] for sample in samples.tolist()]
    if not any(text.strip() for text in texts):
        return
    ids = np.concatenate(tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"])
    unknown = np.mean(ids == tokenizer.unk_token_id) if len(ids) else 1
    finding = f"The tokenizer does not know {unknown:.0%} of the tokens in a sample of the {name}"
    if unknown > _MOST_UNKNOWN:
        raise InputError(
            f"{finding}, so scores would say nothing of the texts. A model that was saved without its tokenizer gets "
            "an empty one. Give the one that it was trained with, in the model's `tokenizer`."
        )
    if unknown > _MANY_UNKNOWN:
        feeder.notes[f"{finding}. Check the model's `tokenizer`."] = None


def place_padding(network: Network, data: Data) -> bool:
    """Have the padding put where it changes no output. It returns False if texts can only be right without any."""
    feeder = network.feeder
    if feeder.predicts_tokens or network.trial.tokens is None:
        return True
    sides = _harmless_sides(network)
    if sides is None:
        return True
    if sides:
        feeder.rules.padding_side = sides[0]
        return True
    cause = "The model's output for a sample changes with its padding, on either side and in spite of the mask"
    if isinstance(data.item(0), str):
        feeder.notes[f"{cause}. So each text is run alone, whatever `batch_size` says."] = None
        return False
    feeder.notes[f"{cause}. Pad the ids as they were padded in its training."] = None
    return True


def _harmless_sides(network: Network) -> list[Side] | None:
    """Where padding leaves the output for the first sample as it is without any. None if that cannot be tried."""
    prepared = network.prepared(1)
    ids = ids_in(prepared)
    if ids is None or not isinstance(prepared, dict) or "attention_mask" not in prepared:
        return None
    if any(values.shape != ids.shape for values in prepared.values()):
        return None
    real = prepared["attention_mask"][0].nonzero()[:, 0]
    kept = torch.cat([real[:-1][: _TOKENS_TRIED - 1], real[-1:]])  # a model may look for the last token
    # Two rows, since a model that calls squeeze() would lose the axis of one.
    alone = {name: values[[0, 0]][:, kept] for name, values in prepared.items()}
    padded = {name: torch.nn.functional.pad(values, (0, _PADDING_TRIED)) for name, values in alone.items()}
    site = network.output_site
    tolerance = 1e-4 if network.is_exact else 3e-2
    sides: list[Side] = []
    try:
        expected = site.tensor_in(network.call(alone))
        for side in ("right", "left"):
            moved = padded_on(side, padded, network.feeder.pad_ids)
            found = site.tensor_in(network.call(moved))
            if found.shape != expected.shape:  # it has an output for each token
                found = found[moved["attention_mask"].bool()].reshape(expected.shape)
            if (found - expected).abs().max() <= tolerance * expected.abs().max():
                sides.append(side)
    except Exception:  # a model that needs its full length, or gives no such output, fails in many ways
        return None
    return sides
