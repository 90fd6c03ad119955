import numpy as np
import pytest
from inputs.miniatures import picture, write
from PIL import Image, ImageOps

from conceptgauge.data import images
from conceptgauge.data.images import find_images, image_size, read_image
from conceptgauge.errors import InputError

NOISE = np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8)


def turned(path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return picture(path, NOISE, exif=exif)


@pytest.mark.parametrize(
    ("mode", "value", "name", "expected"),
    [
        ("L", 90, "grey.PNG", (90, 90, 90)),
        ("1", 1, "bits.png", (255, 255, 255)),
        ("P", (10, 20, 30), "palette.gif", (10, 20, 30)),
        ("RGBA", (10, 20, 30, 255), "opaque.png", (10, 20, 30)),
        ("RGBA", (10, 20, 30, 0), "clear.png", (255, 255, 255)),
        ("LA", (0, 128), "half.png", (127, 127, 127)),
        ("CMYK", (0, 255, 255, 0), "print.jpg", (255, 0, 0)),
        ("I;16", 100 * 257, "深い.png", (100, 100, 100)),
        ("F", 0.2, "float.tif", (51, 51, 51)),
    ],
)
def test_every_mode_becomes_the_rgb_that_a_viewer_shows(tmp_path, mode, value, name, expected):
    Image.new(mode, (8, 6), value).save(tmp_path / name)
    image = read_image(tmp_path / name, "upright")
    assert (image.mode, image.size, image.getpixel((3, 3))) == ("RGB", (8, 6), expected)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_rotation_agrees_with_pillow(tmp_path, suffix, orientation):
    path = turned(tmp_path / f"a.{suffix}", orientation)
    with path.open("rb") as file:
        expected = ImageOps.exif_transpose(Image.open(file))
    np.testing.assert_array_equal(read_image(path, "upright"), expected)
    assert image_size(path, "upright") == ((60, 80) if orientation >= 5 else (80, 60))


def test_a_rotation_is_ignored_or_refused_on_request(tmp_path):
    path = turned(tmp_path / "a.png", 6)
    np.testing.assert_array_equal(read_image(path, "stored"), NOISE)
    assert image_size(path, "stored") == (80, 60)
    for function in (read_image, image_size):
        with pytest.raises(InputError, match="a.png has an EXIF rotation"):
            function(path, None)


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png"])
def test_a_cut_off_file_has_a_size_but_is_refused(tmp_path, name):
    path = picture(tmp_path / name, NOISE)
    path.write_bytes(path.read_bytes()[:1000])
    assert image_size(path, "upright") == (80, 60)
    with pytest.raises(InputError, match=f"{name}.*truncated"):
        read_image(path, "upright")


def test_unreadable_and_oversized_images_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    Image.new("F", (2, 2), 300).save(tmp_path / "float.tif")
    cases = {
        write(tmp_path / "page.jpg", "<html>"): "damaged",
        tmp_path / "absent.jpg": "No such file",
        tmp_path / "float.tif": "expected 0 to 1",
        picture(tmp_path / "large.png", NOISE): "the limit is 100 pixels",
    }
    for path, message in cases.items():
        with pytest.raises(InputError, match=f"{path.name}.*{message}"):
            read_image(path, "upright")


def test_finding_images_skips_strays_and_circles(tmp_path):
    wanted = ["a/b/é.JPG", "a/c.png", "z.jpeg"]
    for name in (*wanted, ".DS_Store", "a/._c.png", "Thumbs.db", "__MACOSX/x.jpg", ".ipynb_checkpoints/x.jpg"):
        write(tmp_path / name, "")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]
