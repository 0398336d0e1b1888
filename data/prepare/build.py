"""`captune prepare`: making a store from captions, and photos or their features."""

import hashlib
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

from data.captions import read_captions
from data.captions.caption_set import CaptionedImage, CaptionSet, LeftOut, ReadOptions
from data.captions.names import NameIndex, has_photo_extension
from data.errors import InputError
from data.features.grids import find_grid
from data.features.vectors import open_features
from data.io.archives import Member, is_container, list_members
from data.io.cache import cache_folder
from data.io.photos import BrokenPhotoError, thumbnail
from data.precision import Precision
from data.prepare.selection import complete_splits, match_features, match_names, select, usable
from data.prepare.writer import check_destination, require_room, write_store
from data.store.encoder import Encoder
from data.store.grid import PatchesByRow
from data.store.reader import WATCHED_IMAGES, Features, Store, is_store

log = logging.getLogger(__name__)

DEFAULT_ENCODER = "resnet50.a1_in1k"


@dataclass(frozen=True)
class Request:
    """The arguments of `captune prepare`."""

    source: Path
    out: Path
    images: Path | None = None
    features: Path | None = None
    feature_order: str | None = None
    encoder: str | None = None
    weights: Path | None = None
    max_images: int | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    whole: bool = False
    """Whether a photo that is missing from `images` is an error, instead of being left out."""
    all_test: bool = False
    precision: Precision | None = None
    grid: int | None = None

    def flags(self) -> list[str]:
        """The flags that say which photos are encoded and how, with absolute paths."""
        names = ("images", "encoder", "weights", "precision", "max_images")
        given = {name: getattr(self, name) for name in names} | asdict(self.options)
        if self.encoder and "/" in self.encoder and Path(self.encoder).is_dir():
            given["encoder"] = Path(self.encoder)
        flags = ["--all-test"] if self.all_test else []
        for name, value in given.items():
            if value is not None:
                text = str(value.absolute() if isinstance(value, Path) else value)
                flags += [f"--{name.replace('_', '-')}", text]
        return flags


def prepare(request: Request, arguments: list[str] | None = None) -> Store:
    """Read the captions, find or compute each image's features, and write the store.

    `arguments` go into the manifest as the way to make the store again. By default they are the
    request's source and flags.
    """
    check_destination(request.out)
    found = read_captions(request.source, request.options)
    if request.all_test:
        for image in found.images:
            image.split = "test"
    images = usable(found.images, found.left_out)
    if not images:
        raise InputError(
            f"{request.source} holds no captions with words in them. Check the source."
        )
    if request.features is not None:
        return _from_features(request, found, images, request.features)
    arguments = arguments or [str(request.source.absolute()), *request.flags()]
    return _from_photos(request, found, images, arguments)


def _from_features(
    request: Request, found: CaptionSet, images: list[CaptionedImage], path: Path
) -> Store:
    """Write a store whose features come from the file at `path`."""
    file = open_features(path, found.images, request.feature_order, request.options.encoding)
    rows, how = match_features(images, found, file, str(path), request.options.keyed_by)
    if request.images:
        _attach_photos_for_thumbnails(images, request.images, found.left_out)
    keys = {name: file.names[row] for name, row in rows.items()}
    chosen = select(images, keys, request.max_images, found.left_out)
    ordered = sorted(chosen, key=lambda name: chosen[name].name)
    new_rows = {rows[name]: row for row, name in enumerate(ordered)}
    if grid := find_grid(file, new_rows, request.grid):
        grid.warn_if_axes_are_ambiguous()
        require_room(request.out, len(new_rows), grid.shape)
        features = grid.scan(file.gather(new_rows) if file.grid_beside() else None)
        found.fields["grid"] = str(grid)
    else:
        features = file.gather(new_rows)
    shape, patches = (grid.shape, grid.by_row()) if grid else (None, ())
    encoder = Encoder(name=request.encoder, feature_size=features.shape[1], grid=shape)
    if not file.is_in_order:
        how += f" ({keys[ordered[0]]} is {chosen[ordered[0]].name})"
    found.fields["features"] = f"{path.name}: {how}"
    return _write(request, found, list(chosen.values()), features, encoder, patches)


def _from_photos(
    request: Request, found: CaptionSet, images: list[CaptionedImage], arguments: list[str]
) -> Store:
    """Write a store whose features an encoder computes. Broken photos are left out."""
    left_out = found.left_out
    found_as = _attach_photos(images, request, left_out)
    chosen = list(select(images, found_as, request.max_images, left_out).values())
    # These bring in torch, which a store made from features has no need to wait for.
    from data.encoders import PhotoEncoder
    from data.encoders.extraction import Extraction

    name, precision = request.encoder or DEFAULT_ENCODER, request.precision or "float32"
    encoder = PhotoEncoder(name, request.weights, precision=precision, grid=request.grid)
    job = hashlib.sha256(bytes(request.out.resolve())).hexdigest()[:16]
    extraction = Extraction(encoder, folder := cache_folder() / "extractions" / job)
    names = sorted(image.name for image in chosen)
    rows = {name: row for row, name in enumerate(names)}
    # Encode in the source's order, which is the quick way through a zip or a Parquet file.
    photos = {rows[image.name]: image.photo for image in chosen if image.photo}
    if shape := encoder.record.grid:
        waiting = len(photos) - extraction.count_done(photos)
        require_room(request.out, len(photos), shape, staging=(folder, waiting))
    features = extraction.run(photos)
    broken = extraction.broken
    left_out.report("broken photo", "in all", [f"{names[r]} ({broken[r]})" for r in sorted(broken)])
    intact = [row for row in range(len(names)) if row not in broken]
    for new_row, row in enumerate(intact):  # In place: a copy would double the memory.
        features[new_row] = features[row]
    chosen = [image for image in chosen if rows[image.name] not in broken]
    found.fields["features"] = f"{encoder.record.name}, from the photo of each name"
    grid = extraction.patches({new_row: photos[row] for new_row, row in enumerate(intact)})
    store = _write(request, found, chosen, features[: len(intact)], encoder.record, grid, arguments)
    extraction.clean_up()
    return store


def _attach_photos(
    images: list[CaptionedImage], request: Request, left_out: LeftOut
) -> dict[str, str]:
    """Set each image's photo. Returns, by the image's name, the name of its photo."""
    if request.images is None and any(image.photo for image in images):
        left_out.report("image", "with no photo", [i.name for i in images if i.photo is None])
        return {image.name: image.name for image in images if image.photo}
    place = request.images or _default_photo_folder(request.source)
    photos = _photos_in(place)
    if not photos:
        raise InputError(
            f"There are no photos in {place}. Say where they are with --images FOLDER_OR_ZIP, "
            "or give their features with --features FILE."
        )
    positions = match_names(
        images, [photo.name for photo in photos], str(place), "--images", left_out
    )
    if request.whole and len(positions) < len(images):
        raise InputError(
            f"{place} lacks photos of the published set, and the cache keeps a set whole. "
            "Add them, or say where this store goes, with --out STORE."
        )
    for image in images:
        image.photo = photos[positions[image.name]] if image.name in positions else None
    return {name: photos[position].name for name, position in positions.items()}


def _attach_photos_for_thumbnails(
    images: list[CaptionedImage], place: Path, left_out: LeftOut
) -> None:
    """Set each image's photo where `place` has one. A missing photo costs only a thumbnail."""
    photos = _photos_in(place)
    index = NameIndex(photo.name for photo in photos)
    for image in images:
        position = index.find(image.name)
        image.photo = None if position is None else photos[position]
    left_out.report("thumbnail", f"missing from {place}", [i.name for i in images if not i.photo])


def _default_photo_folder(source: Path) -> Path:
    """Where to look without --images: beside the captions, or above COCO's `annotations`."""
    place = source if is_container(source) else source.parent
    return place.resolve().parent if place.resolve().name == "annotations" else place


def _photos_in(place: Path) -> list[Member]:
    return [member for member in list_members(place) if has_photo_extension(member.name)]


def _write(
    request: Request,
    found: CaptionSet,
    images: list[CaptionedImage],
    features: Features,
    encoder: Encoder,
    grid: PatchesByRow,
    arguments: list[str] | None = None,
) -> Store:
    """Write the store, with its splits and thumbnails. `features` are in the order of names."""
    splits = "all test, as --all-test asks" if request.all_test else _make_splits(found, images)
    watched = sorted(image.name for image in images if image.split == "val")[:WATCHED_IMAGES]
    shown = {
        i.name: i.photo for i in images if i.photo and (i.split == "test" or i.name in watched)
    }
    with ThreadPoolExecutor() as pool:
        jpegs = dict(zip(shown, pool.map(_thumbnail_or_none, shown.values()), strict=True))
    found.left_out.report("thumbnail", "of a broken photo", [n for n in jpegs if not jpegs[n]])
    return write_store(
        request.out,
        sorted(images, key=lambda image: image.name),
        features,
        encoder,
        source=f"{request.source.resolve().name} ({found.form})",
        thumbnails={name: jpeg for name, jpeg in sorted(jpegs.items()) if jpeg},
        demo=is_store(request.source) and Store(request.source).manifest.demo,
        understood=_describe_reading(found, images, splits),
        grid=grid,
        arguments=arguments,
    )


def _make_splits(found: CaptionSet, images: list[CaptionedImage]) -> str:
    """Make the splits that the source lacks, and say where they all come from."""
    is_divided = len({image.split for image in images}) > 1
    made = complete_splits(images)
    return ". ".join(filter(None, [found.fields.get("split") if is_divided else None, made]))


def _describe_reading(
    found: CaptionSet, images: list[CaptionedImage], splits: str
) -> dict[str, str]:
    """The manifest's `understood`: what was taken for the photo, the caption and so on."""
    has_ids = any(image.source_id for image in images)
    fields = found.fields | {"split": splits, "id": found.fields.get("id", "") if has_ids else ""}
    roles = ("photo", "caption", "split", "id", "features", "grid")
    described = {role: fields[role] for role in roles if fields.get(role)}
    return described | {"left out": str(found.left_out)}


def _thumbnail_or_none(photo: Member) -> bytes | None:
    try:
        return thumbnail(photo)
    except BrokenPhotoError:
        return None
