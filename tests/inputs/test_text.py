import codecs

import pytest

from conceptgauge.data import table
from conceptgauge.errors import InputError
from conceptgauge.files import text
from conceptgauge.files.text import noting_encodings, read_json, read_text


@pytest.mark.parametrize(
    ("content", "encoding"),
    [('path = "größe/鸟"\n', name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")]
    + [("id,颜色\n1,红\n", "gb18030"), ("id,a\n1,größe\n", "gb18030")]
    + [(f"id,a\n1,{word}\n", "cp1252") for word in ("größe", "crème", "café", "Übung", "été", "€5")],
)
def test_encodings_and_line_ends(tmp_path, content, encoding):
    (tmp_path / "file").write_bytes(content.replace("\n", "\r\n").encode(encoding))
    assert read_text(tmp_path / "file") == content


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\n\x81 \x8d \x90 \xff", "line 2.*Save it as UTF-8"),
        (codecs.BOM_UTF8 + b"a\n\xff", "line 2"),
        (b"plain text, and then a zero \0", "not a text file"),
        (b'{\n"a": 1,\n}', "line [23]: not valid JSON"),
        (b"[" * 200_000, "nested too deeply"),
    ],
    ids=range(5),
)
def test_refusals_name_the_cause(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_json(tmp_path / "file")


def test_what_is_no_readable_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 3)
    (tmp_path / "large").write_text("1234")
    for name, message in (("large", "the limit is 3"), ("absent", "does not exist"), (".", "not a file")):
        with pytest.raises(InputError, match=message):
            read_text(tmp_path / name)


@pytest.mark.parametrize(
    ("words", "encoding", "name"),
    [
        (["Éléphant", "ação"], "cp1252", "Windows-1252"),
        (["créé", "œil"], "cp1252", "Windows-1252"),
        (["Möwe"], "cp1252", "Windows-1252"),
        (["麻雀", "海鸥"], "gb18030", "GB18030"),
        (["是", "顏色"], "gb18030", "GB18030"),
    ],
)
def test_a_legacy_encoding_is_named_once(tmp_path, words, encoding, name):
    content = "".join(f"{row};{word}\n" for row, word in enumerate(words))
    (tmp_path / "file").write_bytes(content.encode(encoding))
    with noting_encodings() as notes:
        assert read_text(tmp_path / "file") == read_text(tmp_path / "file") == content
    assert len(notes) == 1 and name in notes[0] and str(tmp_path / "file") in notes[0]


@pytest.mark.parametrize("encoding", ["cp1251", "cp1252", "gb18030"])
@pytest.mark.parametrize(("plain_rows", "repeats"), [(0, 200), (5000, 1)])
def test_an_encoding_that_may_be_mistaken_is_never_read_in_silence(tmp_path, encoding, plain_rows, repeats):
    word = {"cp1251": "привет", "cp1252": "créé", "gb18030": "顏色"}[encoding]
    (tmp_path / "file").write_bytes(("plain\n" * plain_rows + f"{word}\n" * repeats).encode(encoding))
    with noting_encodings() as notes:
        try:
            read_text(tmp_path / "file")
        except InputError as refusal:
            notes.append(str(refusal))
    assert len(notes) == 1 and "ave it as UTF-8" in notes[0]


def test_utf8_is_found_after_any_length_of_ascii(tmp_path):
    content = "plain\n" * 100_000 + "Möwe\n"
    (tmp_path / "file").write_text(content, encoding="utf-8")
    assert read_text(tmp_path / "file") == content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_unicode_needs_no_note(tmp_path, encoding):
    (tmp_path / "file").write_bytes("id,a\n1,größe\n".encode(encoding))
    with noting_encodings() as notes:
        read_text(tmp_path / "file")
    assert notes == []


def test_a_reader_keeps_the_note_in_its_data_and_nobody_else_gets_it(tmp_path):
    (tmp_path / "t.csv").write_bytes("x;bird\n1;Möwe\n2;Grünfink\n".encode("cp1252"))
    with noting_encodings() as outer_notes:
        data = table(tmp_path / "t.csv", features="x", label="bird")
    assert data.class_names == ["Grünfink", "Möwe"]
    assert len(data.notes) == 1 and "Windows-1252" in data.notes[0] and outer_notes == []
