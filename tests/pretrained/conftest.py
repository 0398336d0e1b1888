from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from huggingface_hub import constants, snapshot_download

from data.store.reader import Store
from tests.tiny_models import FAMILIES, tiny_model, tiny_store

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


class Tiny(NamedTuple):
    """A tiny model's folder, a store that it encoded, and the folder of that store's photos."""

    model: Path
    store: Store
    photos: Path


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A function from a family to its `Tiny`, which all tests share and none may change."""

    @cache
    def of(family="idefics3"):
        folder = tmp_path_factory.mktemp(family)
        model = tiny_model(folder / f"tiny-{family}", family)
        return Tiny(model, tiny_store(folder / "store", model), folder / "photos")

    return of


@pytest.fixture(scope="session")
def smolvlm():
    """The name of the real SmolVLM, once it is in the hub's cache. Only this may download it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.delenv("HF_HUB_OFFLINE")
        try:
            snapshot_download(SMOLVLM, ignore_patterns="onnx/*")
        except OSError:
            pytest.skip(f"needs {SMOLVLM}, which could not be downloaded")
    return SMOLVLM
