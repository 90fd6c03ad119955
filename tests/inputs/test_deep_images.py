"""Images with more bits, pages or bands than a photograph has."""

import struct
import zlib

import numpy as np
import pytest
from inputs.miniatures import picture, write
from PIL import Image
from torch import nn

import conceptgauge as cg

RAMP = np.linspace(0, 1, 48).reshape(6, 8)


def ramp_in(bits):
    return np.rint(RAMP * (2**bits - 1)).astype(np.uint16)


def tiff(path, strip, bits, photometric, extra=None):
    """A TIFF of 8 x 6 pixels in a form that Pillow does not write. `bits` has an entry for each band."""
    tags = {256: 8, 257: 6, 258: bits[0], 259: 1, 262: photometric, 273: 8, 277: len(bits), 278: 6, 279: len(strip)}
    tags |= {} if extra is None else {338: extra}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    path.write_bytes(
        b"II*\0" + struct.pack("<I", 8 + len(strip)) + strip + struct.pack("<H", len(tags)) + entries + bytes(4)
    )
    return path


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_the_stated_bits_give_the_whole_range(tmp_path, bits, suffix):
    picture(tmp_path / f"a.{suffix}", ramp_in(bits))
    write(tmp_path / "t.csv", f"file\na.{suffix}\n")
    for data in (cg.data.folder(tmp_path, bits=bits), cg.data.table(tmp_path / "t.csv", image="file", bits=bits)):
        np.testing.assert_allclose(np.asarray(data.item(0))[..., 1], RAMP * 255, atol=0.63)
        assert data.notes == []


@pytest.mark.parametrize(("bits", "is_warned"), [(10, True), (12, True), (14, True), (16, False)])
def test_a_run_warns_of_unused_bits_in_any_image(tmp_path, bits, is_warned):
    files = [picture(tmp_path / f"{n}.png", ramp_in(bits if n == 4 else 16)) for n in range(5)]
    model = cg.Model(nn.Sequential(nn.Identity()), normalize="none")
    report = cg.evaluate(model, files, concepts=cg.Units("0"), metrics=cg.Robustness(perturbation="flip"))
    assert any("`bits`" in warning for warning in report.warnings) == is_warned


def test_values_beyond_the_stated_bits_are_refused(tmp_path):
    with pytest.raises(cg.InputError, match="a.png.*0 to 4095; expected 0 to 1023"):
        cg.Data([picture(tmp_path / "a.png", ramp_in(12))], bits=10).item(0)
    with pytest.raises(cg.InputError, match="from 1 to 16"):
        cg.Data([tmp_path / "a.png"], bits=0)


def test_a_tiff_that_declares_twelve_bits_needs_no_option(tmp_path):
    strip = bytes.fromhex("".join(f"{value:03x}" for value in ramp_in(12).ravel()))
    data = cg.Data([tiff(tmp_path / "a.tif", strip, [12], photometric=1)])
    np.testing.assert_allclose(np.asarray(data.item(0))[..., 0], RAMP * 255, atol=0.6)
    assert data.notes == []


def test_twelve_bit_colours_are_warned_of(tmp_path):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in ramp_in(12))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 6, 16, 2, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )
    data = cg.data.folder(tmp_path)
    assert np.max(data.item(0)) == 15 and "16-bit colours" in data.notes[0]
    with pytest.raises(cg.InputError, match="only the upper 8 bits"):
        cg.data.folder(tmp_path, bits=12).item(0)


def test_a_stack_of_pages_is_refused_but_a_preview_is_not(tmp_path):
    first = Image.new("L", (8, 6), 50)
    for name, size in {"stack": (8, 6), "preview": (4, 3)}.items():
        first.save(tmp_path / f"{name}.tif", save_all=True, append_images=[Image.new("L", size, 200)])
    data = cg.data.folder(tmp_path)
    assert np.unique(data.item(0)).tolist() == [50] and data.item(0).size == (8, 6)
    with pytest.raises(cg.InputError, match="stack.tif.*2 pages"):
        data.item(1)


def test_an_animation_gives_its_first_frame_and_a_note(tmp_path):
    Image.new("L", (8, 6), 50).save(tmp_path / "a.gif", save_all=True, append_images=[Image.new("L", (8, 6), 200)])
    data = cg.data.folder(tmp_path)
    assert np.unique(data.item(0)).tolist() == [50] and "first frame" in data.notes[0]


@pytest.mark.parametrize(
    ("extra", "colour", "note"),
    [(None, (10, 20, 30), "left out"), (0, (10, 20, 30), "left out"), (2, (255, 255, 255), "transparency")],
)
def test_a_fourth_band_is_transparency_only_if_the_file_says_so(tmp_path, extra, colour, note):
    data = cg.Data([tiff(tmp_path / "a.tif", bytes([10, 20, 30, 0] * 48), [8] * 4, photometric=2, extra=extra)])
    assert data.item(0).getpixel((3, 3)) == colour
    assert len(data.notes) == 1 and note in data.notes[0]


def test_bands_that_are_no_colours_are_refused(tmp_path):
    with pytest.raises(cg.InputError, match="a.tif.*bands"):
        cg.Data([tiff(tmp_path / "a.tif", bytes(48 * 5), [8] * 5, photometric=1)]).item(0)
