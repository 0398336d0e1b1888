"""A model's record knows the photos that it saw, and gives nothing else away."""

import numpy as np
import pytest

from data.captions.caption_set import CaptionedImage
from data.prepare.writer import write_store
from data.store.encoder import Encoder
from data.store.seen import SeenPhotos
from data.store.twins import signature
from tests.data.photos import picture

REPORT = "The heart is of normal size and a small nodule lies in the left upper zone."


@pytest.fixture
def store(tmp_path):
    def write(split, features, captions=(), signatures=None):
        texts = dict(enumerate(captions))
        images = [
            CaptionedImage(f"{n}.jpg", [texts.get(n, "a dog runs")], split)
            for n in range(len(features))
        ]
        encoder, features = (
            Encoder(name=None, feature_size=features.shape[1]),
            features.astype("f4"),
        )
        out = tmp_path / split
        return write_store(out, images, features, encoder, source="", signatures=signatures)

    return write


def seen_in(trained_on, other):
    return (
        SeenPhotos.from_bytes(SeenPhotos.of(trained_on).to_bytes()).twins_in(other, "test").tolist()
    )


@pytest.mark.parametrize(("offset", "scale", "width"), [(0, 1, 16), (50, 1, 512), (0, 1e-6, 64)])
def test_copies_are_known_but_not_photos_with_the_same_names_and_captions(
    store, offset, scale, width
):
    rng = np.random.default_rng(0)
    trained, new = rng.normal(size=(2, 200, width))
    new[:10] = trained[50:60] + np.linspace(0, 0.12, 10)[:, None] * rng.normal(size=(10, width))
    trained_on = store("train", trained * scale + offset)
    assert seen_in(trained_on, store("test", new * scale + offset)) == list(range(10))


def test_pixels_and_long_captions_tell_where_features_do_not(store):
    trained, new = np.random.default_rng(0).normal(size=(2, 30, 32))
    pixels = np.stack([signature(picture(n)) for n in range(60)])
    pixels[35] = signature(picture(3).resize((30, 20)))
    trained_on = store("train", trained, ["a cat", REPORT], pixels[:30])
    assert seen_in(trained_on, store("test", new, [REPORT.lower()], pixels[30:])) == [0, 5]


def test_the_record_is_small_and_shows_neither_text_nor_the_photos_order(store):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(400, 256)) + 20 * rng.normal(size=256)
    record = SeenPhotos.of(store("train", features, [REPORT]))
    content = record.to_bytes()
    assert len(content) < 40 * len(features)
    assert not any(text in content for text in (b".jpg", b"nodule", b"dog"))
    assert SeenPhotos.of(store("train", features[::-1], [REPORT])).to_bytes() == content
