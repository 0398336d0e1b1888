"""Deep pictures, HEIC, and formats that can only be named."""

import io
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from data.captions.photo_files import photos_in
from data.io.archives import Member
from data.io.photos import BrokenPhotoError, open_photo, thumbnail
from data.store.reader import Store
from models.saved.photos import pictures_in
from tests.data.photos import encoded, picture, write_photos

CASES = Path(__file__).with_name("input_cases")
HEIC = Path(__file__).with_name("heic")
RGB = np.asarray(picture(0))
GREY = np.asarray(picture(0).convert("L"))
RAMP = np.linspace(0, 255, GREY.size).round().reshape(GREY.shape)
DICOM = bytes(128) + b"DICM" + bytes(400)


def deepened(pixels, bits):
    return (pixels * ((2**bits - 1) / 255)).round()


def png(samples):
    """A PNG of 16-bit samples [height, width, channels], which Pillow cannot write in colour."""
    height, width, channels = samples.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def tiff(samples, dtype, *, packed=False, inverted=False, orientation=1):
    """A TIFF of one strip, in the byte order of `dtype`."""
    samples = np.atleast_3d(samples).astype(dtype)
    (height, width, channels), order = samples.shape, dtype[0]
    strip = zlib.compress(samples.tobytes()) if packed else samples.tobytes()
    tags = {
        256: width, 257: height, 258: 8 * samples.itemsize, 259: 8 if packed else 1,
        262: 2 if channels == 3 else int(not inverted), 273: 8, 274: orientation, 277: channels,
        278: height, 279: len(strip), 339: 1 + "uif".index(samples.dtype.kind),
    }  # fmt: skip
    entries = b"".join(struct.pack(f"{order}HHIHH", t, 3, 1, value, 0) for t, value in tags.items())
    start = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(f"{order}I", 8 + len(strip))
    return start + strip + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def member(folder, content, name="photo.png"):
    (folder / name).write_bytes(content)
    return Member.of_file(folder / name)


OPAQUE = np.full(GREY.shape, 2**16 - 1)
DEEP = {
    **{f"grey in {n} bits": (png(deepened(GREY, n)[..., None]), GREY) for n in (8, 10, 12, 14, 16)},
    **{f"colour in {n} bits": (png(deepened(RGB, n)), RGB) for n in (8, 10, 12, 14, 16)},
    "dark, widened from 8 bits": (png(deepened(GREY // 8, 16)[..., None]), GREY // 8),
    "dim 12 bits": (png(deepened(GREY // 2, 12)[..., None]), GREY // 2),
    "black": (png(np.zeros((32, 48, 1))), 0 * GREY),
    "grey with alpha": (png(np.dstack([deepened(GREY, 12), OPAQUE])), GREY),
    "colour with alpha": (png(np.dstack([deepened(RGB, 12), OPAQUE])), RGB),
    "clear": (png(np.dstack([deepened(RGB, 12), 0 * OPAQUE])), 0 * GREY + 255),
    "big-endian TIFF": (tiff(deepened(GREY, 12), ">u2"), GREY),
    "colour TIFF": (tiff(deepened(RGB, 14), "<u2"), RGB),
    "packed colour TIFF": (tiff(deepened(RGB, 12), ">u2", packed=True), RGB),
    "white is zero": (tiff(deepened(255 - GREY, 12), "<u2", inverted=True), GREY),
    "turned TIFF": (tiff(np.rot90(deepened(GREY, 12)), "<u2", orientation=6), GREY),
    "turned colour TIFF": (tiff(np.rot90(deepened(RGB, 12)), "<u2", orientation=6), RGB),
    "signed 16 bits": (tiff(deepened(GREY, 15), "<i2"), GREY),
    "Hounsfield units": (tiff(deepened(RAMP, 12) - 1024, "<i2"), RAMP),
    "12 bits in 32": (tiff(deepened(GREY, 12), "<i4"), GREY),
    "signed 32 bits": (tiff(deepened(GREY, 31), "<i4"), GREY),
    "unsigned 32 bits": (tiff(deepened(GREY, 32), "<u4"), GREY),
    "floats to 1": (tiff(GREY / 255, "<f4"), GREY),
    "floats to 255": (tiff(GREY, ">f4"), GREY),
    "floats to 4095": (tiff(deepened(GREY, 12), "<f4", packed=True), GREY),
    **{
        f"packed {kind}": (tiff(deepened(GREY, 12), kind, packed=True), GREY)
        for kind in (">u2", ">i2", ">i4", ">f4")
    },
    "floats in metres": (tiff(RAMP / 50, "<f4"), RAMP),
    "floats with gaps": (tiff(np.where(RAMP, RAMP / 255, np.nan), "<f4"), RAMP),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", DEEP)
def test_a_deep_picture_is_its_8_bit_copy(kind, tmp_path):
    content, wanted = DEEP[kind]
    photo, wanted = member(tmp_path, content), np.atleast_3d(wanted).astype(int)
    (from_python,) = pictures_in(Image.open(io.BytesIO(content)))
    for image in (open_photo(photo), from_python):
        assert np.abs(np.asarray(image) - wanted).max() <= 1
    assert abs(np.mean(Image.open(io.BytesIO(thumbnail(photo)))) - wanted.mean()) < 3


def test_a_deep_png_is_turned_as_its_exif_says(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    sideways = Image.fromarray(np.rot90(deepened(GREY, 12)).astype("u2"))
    upright = open_photo(member(tmp_path, encoded(sideways, "PNG", exif=exif)))
    assert np.array_equal(upright.convert("L"), GREY)


def test_a_heic_is_turned_once_and_may_be_deep():
    """Both have a bright top left quarter. The first says its turn twice, as an iPhone does."""
    for name, bright in (("turned.heic", (255, 0, 0)), ("grey10.heic", (255, 255, 255))):
        image = open_photo(Member.of_file(HEIC / name))
        assert image.size == (96, 64)
        assert np.allclose(image.getpixel((20, 15)), bright, atol=8)
        assert np.allclose(image.getpixel((70, 15)), 0, atol=8)


@pytest.fixture
def prepare(captune, tmp_path, tiny_encoder):
    return lambda folder: captune(
        "prepare", folder, *tiny_encoder, "--all-test", "--out", tmp_path / "s"
    )


def test_12_bit_photos_have_the_features_of_their_8_bit_copies(prepare, tmp_path):
    prepare(CASES / "deep-grey-photos").succeeded()
    deep, plain = np.split(Store(tmp_path / "s").features, 2)
    assert np.linalg.norm(deep - plain) < 0.2 * np.linalg.norm(plain - plain[[1, 2, 0]])


def test_an_iphones_photos_are_read(prepare, tmp_path):
    prepare(CASES / "unread-photo-format").succeeded()
    assert list(Store(tmp_path / "s").thumbnails()) == [f"IMG_000{n}.HEIC" for n in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("scan.jpg", DICOM, "DICOM"),
        ("photo.jxl", b"\xff\x0a" + bytes(20), "JPEG XL"),
        ("photo.NEF", encoded(picture(0), "TIFF"), "camera RAW"),
        ("photo.tif", tiff(RGB / 255, "<f4"), "floating-point colour"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_format_that_cannot_be_read_is_named(tmp_path, name, content, words):
    with pytest.raises(BrokenPhotoError, match=words):
        open_photo(member(tmp_path, content, name))


@pytest.mark.parametrize("extension", [".dcm", "", ".jpg"])
def test_a_set_in_such_a_format_is_refused_by_its_name(prepare, tmp_path, extension):
    for name in write_photos(folder := tmp_path / "photos", 4):
        (folder / name).unlink()
        (folder / name).with_suffix(extension).write_bytes(DICOM)
    prepare(folder).refused("DICOM", "PNG")


def test_a_few_such_photos_are_skipped_by_their_formats_name(prepare, tmp_path):
    write_photos(folder := tmp_path / "photos")
    (folder / "img03.jpg").unlink()
    (folder / "img03.cr3").write_bytes(bytes(40))
    assert "img03.cr3 (camera RAW" in prepare(folder).succeeded().err


def test_a_photo_in_two_formats_is_one_photo_unless_both_are_named(tmp_path):
    for name in ("a.jpg", "a.CR2", "b.jpg", "b.HEIC", "c.jpg", "c.heic", "d.heic"):
        shutil.copy(HEIC / "turned.heic", tmp_path / name)
    found = photos_in(tmp_path, ["a", "b", "c.jpg", "c.heic", "d"])
    assert sorted(photo.name for photo in found) == ["a.jpg", "b.jpg", "c.heic", "c.jpg", "d.heic"]
    assert len(photos_in(tmp_path)) == 6
