"""CoNLL-U, the format of Universal Dependencies."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from conceptgauge.data.dataset import Data
from conceptgauge.data.readers.arguments import reader
from conceptgauge.data.words import Word
from conceptgauge.errors import InputError, count_of
from conceptgauge.files.text import read_text
from conceptgauge.utilities.options import ExistingPath

_COLUMNS = 10
_ID = re.compile(r"(?P<first>[0-9]{1,9})(?:-(?P<last>[0-9]{1,9})|(?P<empty>\.[0-9]+))?")


@dataclass
class _Token:
    """A piece of the text, and the (form, tag) of its words: one, or several, as in "don't" and German "zum"."""

    line: int
    form: str
    has_space_after: bool
    last_word: int
    words: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class _Sentence:
    line: int
    comments: dict[str, str] = field(default_factory=dict)
    tokens: list[_Token] = field(default_factory=list)


@reader
def conllu(path: ExistingPath) -> Data:
    """The sentences of a CoNLL-U file. Each word is labelled with its part of speech, from the column UPOS.

    A sample is a sentence's `# text =` line, or without one its tokens, spaced as the column MISC says.

    Args:
        path: The file.

    Examples:
        >>> data = cg.data.conllu("en_ewt-ud-test.conllu", limit=400)  # doctest: +SKIP
    """
    file = Path(path)
    texts = []
    words = []
    ids = []
    wordless = 0
    for sentence in _sentences(file):
        if all(set(token.form) == {"_"} for token in sentence.tokens) and len(sentence.tokens) > 1:
            wordless += 1
            continue
        spaced = "".join(token.form + " " * token.has_space_after for token in sentence.tokens)
        texts.append(sentence.comments.get("text") or spaced.rstrip())
        words.append(_located(sentence.tokens, texts[-1], file))
        ids.append(sentence.comments.get("sent_id") or f"{file.name}, line {sentence.line}")
    notes = []
    if wordless:
        what = f"{count_of(wordless, 'sentence')} with an underscore for each word, as licensed texts are published"
        if all(set(text) <= {"_", " "} for text in texts):
            raise InputError(f"{file} has no words: it has {what}. The treebank's README says how to add them.")
        notes.append(f"Left out {what}.")
    if not texts:
        raise InputError(f"{file} holds no sentence.")
    return Data(texts, words=words, ids=ids).noting(notes)


def _sentences(file: Path) -> Iterator[_Sentence]:
    sentence = _Sentence(1)
    for number, line in enumerate([*read_text(file).split("\n"), ""], start=1):
        line = line.strip()
        if line.startswith("#") and not sentence.tokens:
            key, _, value = line[1:].partition("=")
            sentence.comments[key.strip()] = value.strip()
        elif line and not line.startswith("#"):
            _add_row(sentence.tokens, line.split("\t"), number, file)
        elif not line and sentence.tokens:
            yield sentence
            sentence = _Sentence(number + 1)
    if "text" in sentence.comments:
        raise InputError(f"{file}, line {sentence.line}: the sentence has no words. The file may be cut short.")


def _add_row(tokens: list[_Token], cells: list[str], line: int, file: Path) -> None:
    place = f"{file}, line {line}"
    if len(cells) != _COLUMNS:
        raise InputError(
            f"{place}: CoNLL-U has {_COLUMNS} columns between tabs; found {count_of(len(cells), 'column')}."
        )
    number = _ID.fullmatch(cells[0])
    if number is None:
        raise InputError(f"{place}: expected an id such as 3, 3-4 or 3.1; found {cells[0]!r}.")
    if number["empty"]:  # a word that is understood, and not in the text
        return
    first = int(number["first"])
    expected = sum(len(token.words) for token in tokens) + 1
    if first != expected:
        raise InputError(f"{place}: expected word {expected}, found {first}. An empty line must end each sentence.")
    if not tokens or first > tokens[-1].last_word:
        has_space_after = "SpaceAfter=No" not in cells[9].split("|")
        tokens.append(_Token(line, cells[1], has_space_after, int(number["last"] or first)))
    if not number["last"]:
        tokens[-1].words.append((cells[1], cells[3]))


def _located(tokens: list[_Token], text: str, file: Path) -> list[Word]:
    """The words with a tag, found in the text from left to right."""
    words = []
    end = 0
    for token in tokens:
        start = text.find(token.form, end)
        if start < 0 or not token.form:
            raise InputError(
                f"{file}, line {token.line}: {token.form!r} is not in the rest of the text, {text[end:]!r}."
            )
        end = start + len(token.form)
        is_spelt_out = "".join(form for form, _ in token.words) == token.form
        for form, tag in token.words:
            if is_spelt_out:
                words.append(Word(start, start + len(form), tag))
                start += len(form)
            else:
                words.append(Word(start, end, tag))
    if text[end:].strip():
        raise InputError(f"{file}, line {tokens[-1].line}: the words end before the text's {text[end:].strip()!r}.")
    return [word for word in words if word.label != "_"]
