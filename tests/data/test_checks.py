"""Data that cannot give a meaningful score is named, and what is too large is refused."""

import zipfile

import numpy as np
import pytest

from data.prepare.checks import check_store, faults_of_features
from data.store.reader import Store
from tests.helpers import write_space

NAMES = [f"{number}.jpg" for number in range(300)]
SPLITS = ["train"] * 200 + ["val"] * 50 + ["test"] * 50


@pytest.fixture
def features():
    return np.random.default_rng(0).random((300, 64), dtype=np.float32)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda f: 0 * f, "all zero"),
        (lambda f: 0 * f + f[0], "all alike"),
        (lambda f: 1e25 * f, "overflows"),
    ],
)
def test_features_that_show_nothing(features, change, words):
    [warning] = faults_of_features(change(features), SPLITS)
    assert words in warning


def test_one_split_may_be_blank_and_one_huge_feature_makes_none_alike(features):
    features[:, 0] = 1e5
    assert faults_of_features(features, SPLITS) == []
    features[200:250] = 0
    assert "of the val split are all zero" in faults_of_features(features, SPLITS)[0]


def test_nothing_is_trained_on_features_that_show_nothing(captune, tmp_path):
    rows = "".join(f"{name},dog {name},{s}\n" for name, s in zip(NAMES, SPLITS, strict=True))
    (tmp_path / "captions.csv").write_text(f"image,caption,split\n{rows}")
    np.savez(tmp_path / "features.npz", names=NAMES, features=np.zeros((300, 4), np.float32))
    flags = ("--features", tmp_path / "features.npz", "--out", store := tmp_path / "store")
    assert "all zero" in captune("prepare", tmp_path / "captions.csv", *flags).succeeded().err
    space = write_space(tmp_path, "parameters: {hidden_size: 4, max_epochs: 1}")
    for command in (["train"], ["run", "--local"], ["run", "--dry-run"]):
        captune(*command, space, "--data", store, "--out", tmp_path / "out").refused("all zero")
    assert "all zero" in check_store(Store(store), is_new=False)[0]


def test_a_zip_that_unpacks_to_far_too_much_is_refused_unread(captune, tmp_path):
    with zipfile.ZipFile(bomb := tmp_path / "captions.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("captions.txt", b"junk line\n" * 10**6)
    captune("prepare", bomb, "--out", tmp_path / "store").refused("captions.txt", "100 times")
