"""`captune prepare`: making a store from captions, and photos or their features."""

import hashlib
import logging
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from data.captions import read_captions
from data.captions.caption_set import CaptionedImage, CaptionSet, LeftOut, ReadOptions
from data.captions.names import NameIndex
from data.captions.photo_files import photos_in, require_readable
from data.errors import InputError
from data.features.grids import find_grid
from data.features.vectors import open_features
from data.io.archives import is_container
from data.io.cache import cache_folder
from data.io.publishing import check_output
from data.precision import Precision
from data.prepare.encoded import Encoded, keep_rows
from data.prepare.selection import match_features, match_names, select, usable
from data.prepare.splits import Division, divide
from data.prepare.writer import require_room, write_store
from data.store.encoder import Encoder, encoder_to_use
from data.store.output import STORE
from data.store.reader import Store, is_store
from data.store.twins import find_twins

log = logging.getLogger(__name__)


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

    @property
    def asks_to_encode(self) -> bool:
        return any((self.images, self.encoder, self.weights, self.precision, self.grid))

    def flags(self) -> list[str]:
        """The flags that say which photos are encoded and how, with absolute paths."""
        names = ("images", "encoder", "weights", "precision", "max_images")
        given = {name: getattr(self, name) for name in names} | asdict(self.options)
        flags = ["--all-test"] if self.all_test else []
        for name, value in given.items():
            if value is not None:
                text = str(value.absolute() if isinstance(value, Path) else value)
                flags += [f"--{name.replace('_', '-')}", text]
        return flags


def prepare(request: Request, named: Request | None = None) -> Store:
    """Read the captions, find or compute each image's features, and write the store.

    For a data set that was asked for by name, `named` is the request as the user made it. The
    manifest records that as the way to make the store again.
    """
    check_output(request.out, STORE)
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
    if is_store(request.source) and not request.asks_to_encode:
        return _from_store(request, found, images, Store(request.source))
    asked = named or replace(request, source=request.source.absolute())
    return _from_photos(request, found, images, asked)


def _from_features(
    request: Request, found: CaptionSet, images: list[CaptionedImage], path: Path
) -> Store:
    """Write a store whose features come from the file at `path`."""
    file = open_features(path, found.images, request.feature_order, request.options.encoding)
    rows, how = match_features(images, found, file, str(path), request.options.keyed_by)
    if request.images:
        _attach_photos_at_hand(images, request.images, found.left_out)
    keys = {name: file.names[row] for name, row in rows.items()}
    chosen = select(images, keys, request.max_images, found.left_out)
    ordered = sorted(chosen, key=lambda name: chosen[name].name)
    new_rows = {rows[name]: row for row, name in enumerate(ordered)}
    if grid := find_grid(file, new_rows, request.grid):
        grid.require_clear_axes()
        require_room(request.out, len(new_rows), grid.shape)
        features = grid.scan(file.gather(new_rows) if file.grid_beside() else None)
        found.fields["grid"] = str(grid)
    else:
        features = file.gather(new_rows)
    shape, patches = (grid.shape, grid.by_row()) if grid else (None, ())
    encoder = Encoder(name=request.encoder, feature_size=features.shape[1], grid=shape)
    if request.encoder and request.images:
        from data.encoders.given import identify  # It brings in torch.

        photos = {row: photo for row, name in enumerate(ordered) if (photo := chosen[name].photo)}
        encoder = identify(encoder, features, photos)
    elif request.encoder:
        log.info("Without --images, a model of this store will caption features, but not photos.")
    if not file.is_in_order:
        how += f" ({keys[ordered[0]]} is {chosen[ordered[0]].name})"
    found.fields["features"] = f"{path.name}: {how}"
    return _write(request, found, Encoded(chosen, features, encoder, patches))


def _from_store(
    request: Request, found: CaptionSet, images: list[CaptionedImage], store: Store
) -> Store:
    """Write a store with the features of another, whose splits or captions are to be mended."""
    store.verify()
    rows = {name: row for row, (name, _, _) in enumerate(store.images())}
    chosen = select(images, {i.name: i.name for i in images}, request.max_images, found.left_out)
    old_rows = [rows[name] for name in sorted(chosen, key=lambda name: chosen[name].name)]
    manifest, patches = store.manifest, dict(store.grid.by_row()) if store.grid else {}
    if shape := manifest.encoder.grid:
        require_room(request.out, len(old_rows), shape)
    found.fields["features"] = "the store's"
    grid = ((new, patches[old]) for new, old in enumerate(old_rows) if patches)
    encoded = Encoded(chosen, store.features[old_rows], manifest.encoder, grid)
    encoded.signatures = None if store.signatures is None else store.signatures[old_rows]
    encoded.thumbnails = store.thumbnails("val") | store.thumbnails("test")
    return _write(request, found, encoded, manifest.arguments)


def _from_photos(
    request: Request, found: CaptionSet, images: list[CaptionedImage], asked: Request
) -> Store:
    """Write a store whose features an encoder computes. Broken photos are left out."""
    left_out = found.left_out
    found_as = _attach_photos(images, request, left_out)
    chosen = select(images, found_as, request.max_images, left_out)
    require_readable([image.photo for image in chosen.values() if image.photo])
    # These bring in torch, which a store made from features has no need to wait for.
    from data.encoders import PhotoEncoder
    from data.encoders.extraction import Extraction
    from data.encoders.image_tokens import TokenEncoder, is_vision_language

    name = encoder_to_use(request.encoder, request.weights)
    precision = request.precision or "float32"
    kind = TokenEncoder if is_vision_language(name) else PhotoEncoder
    encoder = kind(name, request.weights, precision=precision, grid=request.grid)
    job = hashlib.sha256(bytes(request.out.resolve())).hexdigest()[:16]
    extraction = Extraction(encoder, folder := cache_folder() / "extractions" / job)
    names = sorted(image.name for image in chosen.values())
    rows = {name: row for row, name in enumerate(names)}
    # Encode in the source's order, which is the quick way through a zip or a Parquet file.
    photos = {rows[image.name]: image.photo for image in chosen.values() if image.photo}
    if shape := encoder.record.grid:
        waiting = len(photos) - extraction.count_done(photos)
        require_room(request.out, len(photos), shape, staging=(folder, waiting))
    features = extraction.run(photos)
    broken = extraction.broken
    left_out.report("broken photo", "in all", [f"{names[r]} ({broken[r]})" for r in sorted(broken)])
    intact = [row for row in range(len(names)) if row not in broken]
    chosen = {key: image for key, image in chosen.items() if rows[image.name] not in broken}
    found.fields["features"] = f"{encoder.record.name}, from the photo of each name"
    if encoder.record.language_model:
        found.fields["grid"] = f"{shape}: image tokens, for `architecture: pretrained` too"
    grid = extraction.patches({new_row: photos[row] for new_row, row in enumerate(intact)})
    encoded = Encoded(chosen, keep_rows(features, intact), encoder.record, grid)
    flags = replace(asked, encoder=encoder.record.pinned_name).flags()
    store = _write(request, found, encoded, [str(asked.source), *flags])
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
    photos = photos_in(place, [image.name for image in images])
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


def _attach_photos_at_hand(images: list[CaptionedImage], place: Path, left_out: LeftOut) -> None:
    """Set each image's photo where `place` has one. An image needs none beside its features."""
    photos = photos_in(place, [image.name for image in images])
    index = NameIndex(photo.name for photo in photos)
    for image in images:
        position = index.find(image.name)
        image.photo = None if position is None else photos[position]
    left_out.report("thumbnail", f"missing from {place}", [i.name for i in images if not i.photo])


def _default_photo_folder(source: Path) -> Path:
    """Where to look without --images: beside the captions, or above COCO's `annotations`."""
    place = source if is_container(source) else source.parent
    return place.resolve().parent if place.resolve().name == "annotations" else place


def _write(
    request: Request, found: CaptionSet, encoded: Encoded, arguments: list[str] | None = None
) -> Store:
    """Write the store, with its splits and thumbnails."""
    encoded.read_signatures()
    if request.all_test:
        division = Division(changes=["all test, as --all-test asks"])
    else:
        division = _divide(request.out, found, encoded)
    twins = [encoded.images[row].name for row in sorted(division.left_out)]
    encoded.leave_out(division.left_out)
    return write_store(
        request.out,
        encoded.images,
        encoded.features,
        encoded.encoder,
        source=f"{request.source.resolve().name} ({found.form})",
        thumbnails=encoded.read_thumbnails(found.left_out),
        demo=is_store(request.source) and Store(request.source).manifest.demo,
        understood=_describe_reading(found, encoded.images, "\n".join(division.changes)),
        grid=encoded.grid,
        arguments=arguments,
        signatures=encoded.signatures,
        carved=division.carved,
        twins_left_out=twins,
    )


def _divide(out: Path, found: CaptionSet, encoded: Encoded) -> Division:
    """Find the twins, and make the splits that the source lacks."""
    images, replaced = encoded.images, None
    captions, groups = [i.captions for i in images], [i.group for i in images]
    twins = find_twins(captions, encoded.features, encoded.signatures, groups)
    with suppress(InputError):  # There may be none, or a damaged one.
        (store := Store(out)).verify()
        replaced = store
    given = found.fields.get("split") if len({image.split for image in images}) > 1 else None
    division = divide(images, encoded.source_order, twins, replaced, found.left_out)
    return replace(division, changes=[*filter(None, [given]), *division.changes])


def _describe_reading(
    found: CaptionSet, images: list[CaptionedImage], splits: str
) -> dict[str, str]:
    """The manifest's `understood`: what was taken for the photo, the caption and so on."""
    has_ids = any(image.source_id for image in images)
    fields = found.fields | {"split": splits, "id": found.fields.get("id", "") if has_ids else ""}
    roles = ("photo", "caption", "split", "group", "id", "features", "grid")
    described = {role: fields[role] for role in roles if fields.get(role)}
    return described | {"left out": str(found.left_out)}
