import numpy as np
import pytest
from hypothesis import given, strategies as st
from PIL import Image

from conceptgauge.data.framing import Framing
from conceptgauge.errors import InputError


def test_a_landmark_follows_crop_and_scale():
    frame = Framing((60, 80)).frame((200, 100), np.array([50, 20, 40, 30]))
    np.testing.assert_array_equal(frame.points(np.array([[60, 40], [10, 40]])), [[20, 40], [np.nan, np.nan]])


def test_a_resized_mask_holds_only_its_own_ids():
    mask = np.zeros((32, 48), np.uint8)
    mask[:16, :12] = 7
    resized = Framing((224, 224)).frame((48, 32)).mask(Image.fromarray(mask), (10, 20))
    assert set(np.unique(resized)) == {0, 7}
    assert (resized[:5, :5] == 7).all() and resized.sum() == 7 * 25


def test_a_box_is_clipped_to_the_image_and_must_cover_some_of_it():
    assert Framing().frame((10, 8), np.array([-2, 3, 50, 50])).box == (0, 3, 10, 8)
    with pytest.raises(InputError, match="covers none"):
        Framing().frame((10, 8), np.array([12, 3, 5, 5]))


@st.composite
def frames(draw):
    original = draw(st.tuples(st.integers(8, 90), st.integers(8, 90)))
    box = draw(st.none() | st.tuples(*[st.integers(-3, 5)] * 2, *[st.integers(6, 100)] * 2).map(np.array))
    size = draw(st.tuples(st.integers(4, 40), st.integers(4, 40)))
    resize, fraction = draw(st.sampled_from([("stretch", 1), ("center_crop", 1), ("center_crop", 0.875)]))
    return Framing(size, resize, fraction, Image.Resampling.NEAREST).frame(original, box), size


@given(frames())
def test_image_mask_and_landmarks_move_together(case):
    frame, size = case
    x, y = np.meshgrid(*map(np.arange, frame.original))
    places = Image.fromarray(np.dstack([x, y, x]).astype(np.uint8))  # each pixel holds its own position
    image, mask = np.asarray(frame.image(places)), frame.mask(places, size)
    assert image.shape[:2] == mask.shape[:2] == size
    assert np.abs(image.astype(int) - mask).max() <= 1
    centres = np.dstack(np.meshgrid(np.arange(size[1]), np.arange(size[0]))) + 0.5
    moved = frame.points(mask[..., :2] + 0.5)
    near = np.abs(moved - centres) <= frame.scale / 2 + 1e-4
    # A source pixel whose centre is just outside the window can still reach into it.
    at_edge = (np.minimum(centres, frame.size - centres) <= frame.scale / 2).any(axis=-1)
    assert (near.all(axis=-1) | (np.isnan(moved[..., 0]) & at_edge)).all()


@given(frames())
def test_a_mask_may_have_another_resolution(case):
    frame, size = case
    mask = np.zeros(frame.original[::-1], np.uint8)
    mask[:, frame.original[0] // 2 :] = 1
    plain, doubled = (frame.mask(Image.fromarray(m), size) for m in (mask, mask.repeat(2, 0).repeat(2, 1)))
    assert (plain != doubled).any(axis=0).sum() <= 1
