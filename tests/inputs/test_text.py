import codecs

import pytest

from conceptgauge.errors import InputError
from conceptgauge.files import text
from conceptgauge.files.text import read_json, read_text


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
        ("a\nпривет!и\n".encode("cp1251"), "line 2.*Save it as UTF-8"),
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
