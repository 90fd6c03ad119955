"""Plain text, CoNLL-U, and `limit`."""

import inspect

import numpy as np
import pytest

import conceptgauge as cg
from conceptgauge.config import load_job


def rows(*words):
    lines = []
    for word in words:
        number, form, tag, *misc = word.split()
        lines.append("\t".join([number, form, "_", tag, *"_____", *(misc or "_")]))
    return "\n".join(lines) + "\n"


CONLLU = (
    "# sent_id = a\n# text = I don't = #1.\n"
    + rows("1 I PRON", "2-3 don't _", "2 do AUX", "3 n't PART", "3.1 know VERB", "4 = SYM", "5 #1 _", "6 . PUNCT")
    + "\n"
    + rows("1-2 Zum _", "1 zu ADP", "2 dem DET", "3 Café NOUN SpaceAfter=No", "4 ! PUNCT")
)


def words_of(data):
    return [
        [(data.item(sample)[word.start : word.end], word.label) for word in data.words_at(sample)]
        for sample in range(len(data))
    ]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_conllu_finds_its_words_in_the_text(encoding, newline, tmp_path):
    (tmp_path / "a.conllu").write_text(CONLLU, encoding=encoding, newline=newline)
    data = cg.data.conllu(tmp_path / "a.conllu")
    assert [data.item(0), data.item(1), data.id(0), data.id(1)] == [
        "I don't = #1.",
        "Zum Café!",
        "a",
        "a.conllu, line 12",
    ]
    assert words_of(data) == [
        [("I", "PRON"), ("do", "AUX"), ("n't", "PART"), ("=", "SYM"), (".", "PUNCT")],
        [("Zum", "ADP"), ("Zum", "DET"), ("Café", "NOUN"), ("!", "PUNCT")],
    ]
    assert words_of(data.select([1])) == words_of(data)[1:]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CONLLU.replace("\t", " "), "line 3: CoNLL-U has 10 columns"),
        (CONLLU.replace("text = I", "text = We"), "line 3: 'I' is not in the rest of the text"),
        (CONLLU.replace("\n\n", "\n"), "line 11: expected word 7, found 1"),
        (CONLLU.replace("3.1", "x"), "line 7: expected an id"),
        (CONLLU.partition("4\t=")[0], "line 4: the words end before"),
        ("# text = I\n", "line 1: the sentence has no words"),
        ("", "holds no sentence"),
    ],
)
def test_a_faulty_conllu_file_is_refused_with_its_line(content, message, tmp_path):
    (tmp_path / "a.conllu").write_text(content, encoding="utf-8")
    with pytest.raises(cg.InputError, match=f"a.conllu.*{message}"):
        cg.data.conllu(tmp_path / "a.conllu")


def test_words_outside_their_text_are_refused():
    with pytest.raises(cg.InputError, match="sample 0: the word .* is not within the text's 3 characters"):
        cg.Data(["cat"], words=[[(0, 4, "NOUN")]]).words_at(0)


def test_text_by_line_paragraph_and_file(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbf one \r\ntwo\r\n \r\nthree")
    (tmp_path / "b.TXT").write_text("four\n")
    (tmp_path / "._a.txt").write_bytes(b"\0")

    def texts(path, **options):
        data = cg.data.text(path, **options)
        return [data.item(sample) for sample in range(len(data))]

    assert texts(tmp_path) == ["one", "two", "three", "four"]
    assert texts(tmp_path / "a.txt", sample="paragraph") == ["one \ntwo", "three"]
    assert texts(tmp_path, sample="file") == ["one \ntwo\n \nthree", "four"]
    assert texts(tmp_path, limit=2) == ["one", "two"]
    assert cg.data.text(tmp_path).id(2) == "a.txt, line 4"
    for limit in (0, -1, 1.5, True):
        with pytest.raises(cg.InputError, match="limit should be a whole number"):
            texts(tmp_path, limit=limit)


def test_every_reader_takes_a_limit():
    assert all("limit" in inspect.signature(getattr(cg.data, name)).parameters for name in cg.data.__all__)


@pytest.mark.parametrize("source", ['format = "text"\npath = "a.txt"', 'format = "own.py:read"'])
def test_a_configs_limit_also_cuts_a_users_format_and_saved_activations(source, tmp_path):
    (tmp_path / "a.txt").write_text("a\nb\nc")
    (tmp_path / "own.py").write_text("def read():\n    return list('abc')")
    np.savez(tmp_path / "saved.npz", layer=np.eye(3))
    (tmp_path / "run.toml").write_text(f'[data]\n{source}\nactivations = "saved.npz"\nlimit = 2')
    with load_job(tmp_path / "run.toml") as job:
        assert len(job.data) == 2
        assert job.data.activations_at(1)["layer"].tolist() == [0, 1, 0]
