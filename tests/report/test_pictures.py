import base64
import io

import numpy as np
import pytest
from PIL import Image

from conceptgauge.report.pictures import SKY_BLUE, THUMBNAIL, YELLOW, draw_gallery, spotlight
from conceptgauge.scores.outcome import Exhibit


class Grey:
    def item(self, sample):
        return Image.new("RGB", (2 * THUMBNAIL, THUMBNAIL), "grey")


def test_points_are_drawn_as_x_and_y_on_the_thumbnail():
    rows = {"wing": [Exhibit(sample=0, point=(200, 40), landmark=(40, 100))]}
    (picture,) = draw_gallery("part_distance", "s", rows, Grey()).rows["wing"]
    image = Image.open(io.BytesIO(base64.b64decode(picture.jpeg)))
    assert image.getpixel((100, 20)) == pytest.approx(YELLOW, abs=45)
    assert image.getpixel((20, 50)) == pytest.approx(SKY_BLUE, abs=45)


def test_spotlight_dims_only_where_the_map_is_low():
    image = Image.new("RGB", (40, 40), (200, 200, 200))
    lit = spotlight(image, np.array([[0.0, 1.0], [0.0, 0.0]]))
    assert (lit.getpixel((38, 1)), lit.getpixel((1, 38))) == ((200, 200, 200), (60, 60, 60))
    assert spotlight(image, np.ones((2, 2))) == image
