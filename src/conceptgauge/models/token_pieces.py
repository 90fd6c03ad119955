"""Cutting a text where the model's tokens end, so that a report can mark them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from conceptgauge.models.model_inputs import Feeder

_TEXTS_AT_ONCE = 128


class Pieces(NamedTuple):
    """`tokens` has a piece of the text for each position, or a name at the positions listed as `special`.

    `rest` is the end of the text that no token covers.
    """

    tokens: list[str]
    special: list[int]
    rest: str


def pieces_of(texts: Sequence[str], feeder: Feeder | None) -> Iterator[Pieces]:
    """Only a fast Hugging Face tokenizer tells where its tokens lie. With any other, the whole text is the rest."""
    if feeder is None or not getattr(feeder.tokenizer, "is_fast", False):
        yield from (Pieces([], [], str(text)) for text in texts)
        return
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        some = list(texts[start : start + _TEXTS_AT_ONCE])
        if feeder.predicts_tokens:  # a conversation is shown as the model sees it
            some = list(feeder.whole_texts(some))
        tokens = feeder.tokenize(some, spans=True)
        assert isinstance(tokens, dict)
        for row, text in enumerate(some):
            real = tokens["attention_mask"][row].bool() if "attention_mask" in tokens else slice(None)
            names = feeder.tokenizer.convert_ids_to_tokens(tokens["input_ids"][row, real].tolist())
            yield _cut(text, names, tokens["offset_mapping"][row, real].tolist())


def _cut(text: str, names: Sequence[str], spans: Sequence[Sequence[int]]) -> Pieces:
    """A piece includes the spaces before its token. Of tokens that share a character, the first gets it."""
    tokens = []
    special = []
    done = 0
    for position, (name, (_, end)) in enumerate(zip(names, spans, strict=True)):
        if end == 0:
            special.append(position)
            tokens.append(name)
        else:
            tokens.append(text[done:end])
            done = max(done, end)
    return Pieces(tokens, special, text[done:])
