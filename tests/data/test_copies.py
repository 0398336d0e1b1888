"""Copies are told from look-alikes, whatever the scale and the shape of the features."""

import io
import itertools
import random

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from data.prepare import demo
from data.store.copies import connected, distinct, find_copies, random_directions, sketch
from data.store.twins import find_twins, signature
from tests.data.photos import encoded, picture

KINDS = {
    "signed": lambda features: features,
    "non-negative": lambda features: np.maximum(features, 0),
    "all close in cosine": lambda features: features + 300,
    "tiny": lambda features: features * 1e-7,
    "huge": lambda features: features * 1e12,
    "half floats": lambda features: features.astype(np.float16),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def groups(features, signatures=None, captions=None):
    twins = find_twins(captions or [[]] * len(features), features, signatures)
    labels = np.array(connected(len(features), [rows for rows, _ in twins]))
    found = (np.flatnonzero(labels == label).tolist() for label in set(labels.tolist()))
    return sorted(rows for rows in found if len(rows) > 1)


def groups_of(pictures):
    signatures = np.stack([signature(each) for each in pictures])
    return groups(np.zeros((len(pictures), 1)), signatures)


def saved_again(image, scale=1, quality=60):
    resized = image.resize((round(image.width * scale), round(image.height * scale)))
    return Image.open(io.BytesIO(encoded(resized, quality=quality)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("photos", "width"), [(12, 64), (300, 16), (300, 512)])
def test_copies_are_found_among_any_features(rng, kind, photos, width):
    features = rng.normal(size=(photos, width))
    features[1] = features[0]
    features[3:5] = features[2] + 0.08 * rng.normal(size=(2, width))
    assert groups(KINDS[kind](features)) == [[0, 1], [2, 3, 4]]


@pytest.mark.parametrize(("times", "noise"), [(2, 0.1), (4, 0.1), (15, 0.07), (50, 0), (50, 1e-6)])
def test_every_photo_may_have_copies(rng, times, noise):
    features = rng.normal(size=(20, 64)).repeat(times, axis=0)
    found = groups(features + noise * rng.normal(size=features.shape))
    assert found == np.arange(20 * times).reshape(20, times).tolist()


@pytest.mark.parametrize(("photos", "times"), [(6, 2), (10, 5)])
def test_even_a_tiny_set_may_be_all_copies(rng, photos, times):
    features = rng.random((photos, 64)).repeat(times, axis=0)
    found = groups(features * (1 + 0.06 * rng.normal(size=features.shape)))
    assert found == np.arange(photos * times).reshape(photos, times).tolist()


def test_many_kinds_of_photo_are_no_copies(rng):
    features = rng.normal(size=(30, 64)).repeat(8, axis=0)
    assert groups(features + 0.15 * rng.normal(size=features.shape)) == []


def test_a_short_caption_in_common_settles_a_doubtful_copy_and_joins_no_other_photo(rng):
    features = rng.normal(size=(200, 64))
    features[1] = features[0] + 0.8 * rng.normal(size=64)
    assert groups(features) == []
    assert groups(features, captions=[[f"dog {row // 2}"] for row in range(200)]) == [[0, 1]]
    assert groups(features, captions=[["a dog"]] * 200) == []


@pytest.mark.parametrize("width", [1, 2, 4, 8])
def test_near_neighbours_by_chance_are_no_copies(rng, width):
    assert groups(rng.normal(size=(40, width))) == []


def test_look_alikes_make_no_chain(rng):
    others, start, step = rng.normal(size=(400, 64)), *rng.normal(size=(2, 64))
    frames = start + 0.02 * np.arange(80)[:, None] * step
    x_rays = rng.normal(size=64) + 0.05 * rng.normal(size=(80, 64))
    assert groups(frames) == groups(x_rays) == groups(np.vstack([x_rays, others])) == []
    assert all(len(rows) == 2 for rows in groups(np.vstack([frames, others])))
    x_rays[1] = x_rays[0] + 0.005 * rng.normal(size=64)
    assert groups(np.vstack([x_rays, others])) == [[0, 1]]


@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_few_kinds_of_photo_are_no_copies(rng, noise):
    assert groups(np.eye(9).repeat(7, axis=0) + noise * rng.normal(size=(63, 9))) == []


def test_pixels_tell_many_copies_of_every_photo_from_kinds():
    copies = [saved_again(picture(n), quality=q) for n in range(10) for q in range(70, 94, 4)]
    assert groups_of(copies) == np.arange(60).reshape(10, 6).tolist()


def test_blank_features_say_nothing_of_the_photos(rng):
    features = rng.normal(size=(30, 16))
    features[:5] = 0
    assert groups(features) == groups(np.ones((30, 16))) == []


def test_pixels_know_a_photo_saved_again_resized_brightened_or_trimmed():
    photos = [picture(number, (192, 128)) for number in range(40)]
    copies = [
        saved_again(photos[0], quality=20),
        saved_again(photos[1], 0.3),
        saved_again(photos[2], 2),
        ImageEnhance.Brightness(photos[3]).enhance(0.8),
        photos[4].crop((4, 3, 188, 125)),
    ]
    assert groups_of(photos + copies) == [[row, 40 + row] for row in range(5)]


def test_drawings_and_plain_colours_are_not_joined():
    draws = random.Random(0)
    kinds = itertools.product(demo.RADII, demo.COLOURS, demo.SHAPES, demo.PLACES, demo.BACKGROUNDS)
    drawings = [demo._Scene(*kind).draw(draws) for kind in draws.sample(list(kinds), 200)]
    groups = groups_of([*drawings, saved_again(drawings[7], quality=85)])
    groups.remove([7, 200])
    assert sum(map(len, groups)) <= 2  # Two small crosses in one place, red and orange, look alike.
    assert groups_of([Image.new("RGB", (8, 8), (grey,) * 3) for grey in range(0, 256, 16)]) == []


def test_the_directions_that_stored_sketches_depend_on_never_change():
    assert random_directions(2, 2).ravel() == pytest.approx([1.7641, 0.4002, 0.9787, 2.2409], 1e-3)


@pytest.mark.parametrize("count", [200, 401])
def test_equal_vectors_have_one_sketch_wherever_they_stand(rng, count):
    assert len(distinct(sketch(np.tile(rng.normal(size=256).astype("f4"), (count, 1))))[0]) == 1


def test_a_set_of_only_two_photos_and_their_copies(rng):
    vectors = rng.normal(size=(2, 256)).astype("f4")[[0, 1, 0, 1, 0]]
    assert sorted(rows for rows, _ in find_copies(sketch(vectors), 0, [])) == [[0, 2, 4], [1, 3]]
