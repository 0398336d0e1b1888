"""An export's numpy against captune's torch, part by part and with no graph."""

import itertools
import json
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from timm.data import create_transform
from torchvision.models import Inception_V3_Weights, ResNet50_Weights

from data.encoders.hugging_face import _pixels
from data.errors import InputError
from data.store.encoder import Encoder
from data.store.grid import GridShape
from models.decoding import decode
from models.export.onnx import encoder as encoders
from models.export.onnx.decoder import look
from models.export.onnx.runtime import decoding
from models.export.onnx.runtime.features import Inputs, load_features
from models.network import Words
from models.saved.inputs import as_file, in_groups
from models.settings import Decoding
from tests.models.test_decoding import FEATURES, opinionated

DECODINGS = [
    Decoding(**method, no_repeat_ngram=ngram, max_length=length)
    for method in (
        {},
        {"temperature": 0.7},
        {"temperature": 1e-40},
        {"beam_width": 2},
        {"beam_width": 3, "length_penalty": 1},
        {"beam_width": 12, "length_penalty": 2.5},
    )
    for ngram, length in ((0, 1), (0, 7), (1, 9), (2, 7), (3, 7))
]


def test_every_decoding_writes_what_captunes_does():
    network, written = opinionated("par_inject", tokens=8), set()

    def step(token, state):
        logits, state = network.logits(Words.one_each(torch.tensor([token])), state)
        return logits[0].numpy(), state

    for how in DECODINGS:
        ours = decoding.Decoding(**how.model_dump())
        for vector, wanted in zip(FEATURES, decode(network, FEATURES[:4], how, 5), strict=False):
            state = look(network, {"features": torch.from_numpy(vector[None])})
            assert decoding.decode(step, state, vector, ours, 5) == wanted, how
            written.add(tuple(wanted))
    assert len(written) > len(DECODINGS)


def test_a_decoding_that_was_edited_to_sample_with_a_beam_is_refused():
    with pytest.raises(InputError, match="needs a beam width of 1"):
        decoding.Decoding(**Decoding(temperature=0.7, beam_width=3).model_dump())


def of_timm(**changes):
    settings = {
        "input_size": (3, 32, 32), "interpolation": "bicubic", "crop_pct": 0.9,
        "crop_mode": "center", "mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25),
    } | changes  # fmt: skip
    return create_transform(**settings), settings


def of_torchvision(weights):
    transform = weights.transforms()
    return transform, vars(transform) | {"interpolation": transform.interpolation.value}


def of_hugging_face(name, **changes):
    processor = getattr(transformers, name)(**changes)
    return partial(_pixels, processor), json.loads(processor.to_json_string())


def as_encoder(transform, settings):
    record = Encoder(name="an/encoder", preprocessing=settings, feature_size=1)
    return SimpleNamespace(transform=transform, record=record)


@pytest.mark.parametrize(
    "make",
    [
        of_timm,
        partial(of_timm, crop_mode="squash", interpolation="bilinear"),
        partial(of_timm, crop_mode="border"),
        partial(of_timm, input_size=(3, 48, 32)),
        partial(of_timm, crop_pct=1.15),
        partial(of_torchvision, ResNet50_Weights.IMAGENET1K_V2),
        partial(of_torchvision, Inception_V3_Weights.IMAGENET1K_V1),
        partial(of_hugging_face, "SiglipImageProcessor"),
        partial(of_hugging_face, "SiglipImageProcessor", resample=1),
        partial(of_hugging_face, "ViTImageProcessor", size={"height": 48, "width": 32}),
        partial(of_hugging_face, "BitImageProcessor", size={"shortest_edge": 256}),
        partial(of_hugging_face, "CLIPImageProcessorPil"),
        partial(of_hugging_face, "ConvNextImageProcessor", size={"shortest_edge": 64}),
        partial(of_hugging_face, "DINOv3ViTImageProcessor"),
        partial(of_hugging_face, "MobileViTImageProcessor"),
        partial(of_hugging_face, "ViTImageProcessor", resample=0),
        partial(of_hugging_face, "ViTImageProcessorPil", resample=0),
    ],
)
def test_a_photo_gets_the_pixels_that_its_library_gives(make):
    encoder = as_encoder(*make())
    colours = encoders._colour_map(encoder)
    preprocessing = encoders._reproducing(encoder, colours)
    for number, size in enumerate([(640, 360), (224, 224), (31, 290), (1, 1), (259, 256)]):
        noise = np.random.default_rng(number).integers(0, 256, (*size[::-1], 3), np.uint8)
        photo = Image.fromarray(noise)
        ours = encoders._normalised(torch.from_numpy(preprocessing(photo))[None], colours)
        torch.testing.assert_close(ours[0], encoder.transform(photo), atol=2e-4, rtol=0)


def test_a_preprocessing_that_cannot_be_reproduced_is_refused():
    transform, settings = of_timm()
    encoder = as_encoder(lambda photo: transform(photo).flip(2), settings)
    with pytest.raises(InputError, match="an/encoder does more to a photo"):
        encoders._reproducing(encoder, encoders._colour_map(encoder))


GRIDS = [
    GridShape(patches=4, width=12, columns=2, is_averaged=True),
    GridShape(patches=4, width=12, columns=2),
    GridShape(patches=6, width=12, columns=3, is_averaged=True),
    GridShape(patches=4, width=12, is_averaged=True),
    GridShape(patches=6, width=12, varies=True, is_averaged=True),
]
SHAPES = [(12,), (1, 12), (7,), (3, 12), (4, 12), (4, 7), (6, 12), (9, 12), (2, 2, 12), (12, 2, 2)]
SHAPES += [(2, 3, 12), (3, 2, 12), (12, 5, 5), (1, 4, 12), (2, 2, 2, 12)]


def test_features_are_read_as_captune_reads_them_or_refused():
    rng, read = np.random.default_rng(0), 0
    cases = itertools.product(GRIDS, SHAPES, *[[False, True]] * 3)
    for shape, size, needs_grid, has_vectors, is_padded in cases:
        given = rng.normal(size=(1, *size))
        if is_padded and len(size) == 2:
            given[:, -1] = 0
        features, grid = (rng.normal(size=(1, 12)), given) if has_vectors else (given, None)
        trained = Encoder(name=None, feature_size=12, grid=shape)
        inputs = Inputs(12, needs_grid, **shape.model_dump(exclude={"view"}))
        case = shape, size, needs_grid, has_vectors, is_padded
        try:
            [(vectors, patches)] = in_groups(
                as_file(features, grid), trained, needs_grid=needs_grid
            )
        except InputError:
            vectors = patches = None
        try:
            ours = inputs.read(features[0], None if grid is None else grid[0])
        except InputError:
            # The graphs have room for as many regions as the model was trained with.
            assert vectors is None or patches.patches.shape[1] > shape.patches, case
            continue
        if vectors is None:
            assert (has_vectors, needs_grid) == (True, False), case  # Its grid is never read.
            continue
        assert np.array_equal(ours["features"], vectors), case
        if needs_grid:
            assert np.array_equal(ours["patches"], patches.patches), case
            count = shape.patches if patches.counts is None else patches.counts[0]
            assert shape.columns or ours["present"].sum() == count, case
        read += 1
    assert read > 300


def test_features_that_are_broken_or_unclear_are_refused(tmp_path):
    for numbers in ([np.nan, 0], [1e60, 0]):
        with pytest.raises(InputError, match="NaN, or numbers beyond float32"):
            Inputs(2, needs_grid=False).read(np.array(numbers))
    np.savez(tmp_path / "counted.npz", features=np.ones((1, 2, 2)), num_boxes=[1])
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    (tmp_path / "empty.npy").touch()
    for file in [*tmp_path.iterdir(), tmp_path / "absent.npy"]:
        with pytest.raises(InputError, match=file.name):
            load_features(file)
