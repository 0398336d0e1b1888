"""Data sets by name: where they are published, and their stores in the cache."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from data.errors import InputError
from data.io.addresses import is_s3
from data.io.cache import cache_folder, cache_path, taking_turns
from data.io.download import Download, fetch
from data.io.publishing import check_output
from data.io.s3_copies import fetch as fetch_from_s3
from data.prepare.build import Request, prepare
from data.prepare.demo import DEMO, redraw_if_outdated, write_demo_store
from data.store.encoder import DEFAULT_FEATURE_SIZE
from data.store.output import STORE
from data.store.reader import MANIFEST, Store, is_store, read_manifest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PublicSet:
    """A published data set: its downloads, and the sizes that estimates need before those."""

    captions: Download
    photos: tuple[Download, ...]
    gigabytes: float
    photos_by_split: tuple[int, int, int]
    vocabulary_size: int
    """Roughly, at a `min_token_count` of 2. It sizes models before the set is downloaded."""
    caption_file: str | None = None

    @property
    def size(self) -> str:
        return f"about {self.gigabytes:.0f} GB"


FIRST_SET = "flickr8k"
FEATURE_SIZE = DEFAULT_FEATURE_SIZE
"""The feature width of the default encoder, which prepares the sets that are asked for by name."""

_FLICKR8K = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k"
_COCO = "http://images.cocodataset.org/zips"
PUBLIC_SETS = {
    "flickr8k": PublicSet(
        Download(f"{_FLICKR8K}/Flickr8k_text.zip", "md5", "bf6c1abcb8e4a833b7f922104de18627"),
        (Download(f"{_FLICKR8K}/Flickr8k_Dataset.zip", "md5", "f18a1e2920de5bd84dae7cf08ec78978"),),
        gigabytes=1.1,
        photos_by_split=(6_000, 1_000, 1_000),
        vocabulary_size=4_500,
    ),
    "coco2014": PublicSet(
        Download(
            "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip",
            "sha256",
            "4cfd70132527b80933105e5829dc9034eaab9573482e2e680abbab6130244817",
        ),
        (
            Download(
                f"{_COCO}/train2014.zip",
                "sha256",
                "ede4087e640bddba550e090eae701092534b554b42b05ac33f0300b984b31775",
            ),
            Download(
                f"{_COCO}/val2014.zip",
                "sha256",
                "fe9be816052049c34717e077d9e34aa60814a55679f804cd043e3cbee3b9fde0",
            ),
        ),
        gigabytes=20.1,
        photos_by_split=(113_287, 5_000, 5_000),
        vocabulary_size=15_000,
        caption_file="dataset_coco.json",
    ),
}


def advice_on_data() -> str:
    """A sentence on how to move from the demo set to real photos. The README has it too."""
    return (
        f"For real photos, start with `--data {FIRST_SET}` (a download of "
        f"{PUBLIC_SETS[FIRST_SET].size}), or make a store of your own with `captune prepare`."
    )


def is_name(data: str) -> bool:
    """Whether `data` names a data set. A store of that name in the current folder comes first."""
    return data in (DEMO, *PUBLIC_SETS, "flickr30k") and not is_store(Path(data))


def is_unprepared(data: str) -> bool:
    """Whether `data` names a data set that must be downloaded and encoded before it is used."""
    return is_name(data) and data != DEMO and not is_store(cache_path(data))


def open_data(data: str) -> Store:
    """Open a store by its path, its address in S3 or a data set's name, downloading as needed."""
    if is_s3(data):
        return Store(fetch_from_s3(data, "a store", {MANIFEST: rf"{MANIFEST}|\w+\.arrow"}))
    if not is_name(data):
        return Store(Path(data).expanduser())
    path = cache_path(data)
    if data == DEMO:
        redraw_if_outdated(path)
    if not is_store(path):
        with taking_turns(f"{data}-store"):
            if not is_store(path):
                return prepare_named(data, Request(Path(data), path))
    return Store(path)


def prepare_named(name: str, request: Request) -> Store:
    """Carry out `request` with a named data set as its source."""
    check_output(request.out, STORE)
    if name == DEMO:
        return write_demo_store(request.out, request.grid, request.all_test)
    if name not in PUBLIC_SETS:
        raise InputError(
            "Flickr30k's photos come through a request form, so captune cannot download them: "
            "https://forms.illinois.edu/sec/229675. With the files at hand, run "
            "`captune prepare dataset_flickr30k.json --images flickr30k-images --out STORE`."
        )
    request = _with_the_cached_encoder(name, request)
    public, folder = PUBLIC_SETS[name], cache_folder() / "downloads" / name
    needs_photos = request.images is None and request.features is None
    with taking_turns(f"{name}-download"):
        # The small captions come first, so that a dead address shows before a long download.
        captions = fetch(public.captions, folder)
        for download in public.photos if needs_photos else ():
            fetch(download, folder)
    options = replace(request.options, match=request.options.match or public.caption_file)
    images = folder if needs_photos else request.images
    resolved = replace(request, source=captions, images=images, options=options)
    return prepare(resolved, replace(request, source=Path(name)))


def _with_the_cached_encoder(name: str, request: Request) -> Request:
    """A request to make a cached set again keeps the set's encoder, unless it names another."""
    is_cached = request.out.resolve() == cache_path(name).resolve() and is_store(request.out)
    if not is_cached or request.encoder or request.weights or request.features:
        return request
    try:
        kept = read_manifest(request.out).encoder
    except InputError:
        return request
    log.info(
        "The cached %s keeps its encoder, %s. For another, add --encoder and --out.",
        name,
        kept.name,
    )
    return replace(request, encoder=kept.pinned_name)
