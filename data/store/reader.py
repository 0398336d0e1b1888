"""Reading a store: immutable Arrow files that every process on a machine maps and shares."""

import copy
import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel, Field, model_validator

from data.errors import InputError
from data.io.files import read_versioned
from data.store.base_model import files_key
from data.store.encoder import Encoder
from data.store.grid import Grid
from data.store.migrate import STORE_VERSION, migrate_manifest
from data.store.tokenizer import is_character, usual_apostrophes

MANIFEST = "manifest.json"
CAPTIONS = "captions.arrow"
FEATURES = "features.arrow"
TOKENS = "tokens.arrow"
THUMBNAILS = "thumbnails.arrow"
VAL_THUMBNAILS = "val_thumbnails.arrow"
IDS = "ids.arrow"
GRID = "grid.arrow"
SIGNATURES = "signatures.arrow"

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
Features = NDArray[np.floating[Any]]

WATCHED_IMAGES = 3
"""How many validation images, from the first, have their captions shown after each epoch."""

_REMEDY = "Make the store again with `captune prepare`."


class SplitCounts(BaseModel):
    """The size of one split."""

    images: int
    captions: int


class FileRecord(BaseModel):
    """What one of a store's files must be, so that damage is found."""

    size: int
    sha256: str


class Manifest(BaseModel):
    """The content of a store's manifest.json."""

    format_version: int
    name: str
    source: str
    demo: bool
    encoder: Encoder
    counts: dict[Split, SplitCounts]
    files: dict[Annotated[str, Field(pattern=r"^\w+\.arrow$")], FileRecord]
    doubts: list[str] | None
    """Warnings that the features may make scores meaningless. None if they were never checked."""
    tokenizer: int
    """The version of the tokenizer that cut the captions into words."""
    understood: dict[str, str] = {}
    """How `prepare` read the source, in words for the user."""
    arguments: list[str] | None = None
    """The arguments of `prepare` that would encode the same photos, without --grid and --out."""
    carved: list[Split]
    """The splits that `prepare` carved out of train, because the source lacked them."""
    twins_left_out: list[str] | None
    """The photos that had a twin in another split. None if twins were never looked for."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, content: Any) -> Any:
        """Migrate during validation, which also covers a manifest that another node sends."""
        return migrate_manifest(content) if isinstance(content, dict) else content


@dataclass(frozen=True)
class TokenTable:
    """Every caption's words end to end, as positions in `words`.

    Caption `c` is `ids[caption_starts[c]:caption_starts[c + 1]]`, and the captions of image `i`
    are those from `image_starts[i]` up to `image_starts[i + 1]`.
    """

    words: list[str]
    ids: NDArray[np.int32]
    caption_starts: NDArray[np.int32]
    image_starts: NDArray[np.int32]

    def captions_of(self, row: int) -> list[list[str]]:
        """The words of each caption of the image in `row`."""
        starts = self.caption_starts[self.image_starts[row] : self.image_starts[row + 1] + 1]
        pieces = np.split(self.ids[starts[0] : starts[-1]], starts[1:-1] - starts[0])
        return [[self.words[index] for index in piece.tolist()] for piece in pieces]


def is_store(path: Path) -> bool:
    return (path / MANIFEST).is_file() and any(
        (path / name).is_file() for name in (CAPTIONS, FEATURES, TOKENS)
    )


class Store:
    """A prepared data set: captions, tokens and features, with one row for each image.

    Its files are memory-mapped when it is opened and read on demand, so it keeps its data even if
    the folder is then moved, deleted or prepared again.
    """

    def __init__(self, path: Path) -> None:
        if not is_store(path):
            problem = "is not a store" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}. Give a folder that `captune prepare` wrote.")
        self.path = path.resolve()
        self.manifest = read_manifest(path)
        self._files: dict[str, pa.MemoryMappedFile] = {}
        for name in sorted({CAPTIONS, FEATURES, TOKENS, *self.manifest.files}):
            file, record = path / name, self.manifest.files.get(name)
            if record is None or not file.is_file() or file.stat().st_size != record.size:
                raise InputError(f"{file} is missing or has the wrong size. {_REMEDY}")
            self._files[name] = pa.memory_map(str(file))
        if read_manifest(path) != self.manifest:
            raise InputError(f"{path} was replaced while it was being opened. Try again.")
        self._written_at = self._modification_times()

    def verify(self) -> None:
        """Read every file, and compare it with its recorded hash and with the manifest."""
        for name, record in self.manifest.files.items():
            # A file that has shrunk cannot be read through its mapping.
            is_whole = os.fstat(self._files[name].fileno()).st_size == record.size
            if not is_whole or hashlib.sha256(self._bytes(name)).hexdigest() != record.sha256:
                raise InputError(f"{self.path / name} is damaged: its hash is wrong. {_REMEDY}")
        stated = {split: counts.images for split, counts in self.manifest.counts.items()}
        found = {split: len(self.rows(split)) for split in SPLITS}
        fits = (stated, self.manifest.encoder.feature_size) == (found, self.features.shape[1])
        if not (fits and self._grid_fits()):
            raise InputError(f"{self.path / MANIFEST} does not fit the store's files. {_REMEDY}")

    def require_unchanged(self) -> None:
        """Verify the store again if any of its files has been written to since the last check.

        Writing into a file, as `cp` does, changes the mapped data under a running trial.
        """
        if (written_at := self._modification_times()) != self._written_at:
            self.verify()
            self._written_at = written_at

    @property
    def content_hash(self) -> str:
        """A hash of the data, which does not depend on the store's name or place."""
        files = self.manifest.files
        hashes = [files[n].sha256 for n in (CAPTIONS, FEATURES, TOKENS, GRID) if n in files]
        # Two language models may share a vision tower, and so their image tokens.
        if language := self.manifest.encoder.language_model:
            hashes += [files_key(self.manifest.encoder), language.tokenizer]
        return hashlib.sha256(" ".join(hashes).encode()).hexdigest()

    @cached_property
    def features(self) -> Features:
        """[images, width]: a read-only view of the file, never copied."""
        return self._matrix(FEATURES, "features")

    @cached_property
    def signatures(self) -> NDArray[np.float32] | None:
        """[images, width]: what each photo looks like, if the store was made with its photos."""
        return self._matrix(SIGNATURES, "signature") if SIGNATURES in self._files else None

    @cached_property
    def grid(self) -> Grid | None:
        """The patch features, if the store has any: a view of the file, like `features`."""
        if (shape := self.manifest.encoder.grid) is None:
            return None
        if not self._grid_fits():
            raise InputError(f"{self.path / MANIFEST} does not fit {GRID}. {_REMEDY}")
        flat = self._column(GRID, "patches").values.to_numpy(zero_copy_only=True)
        counts = self._column(GRID, "count").to_numpy()
        is_padded = counts.min() < shape.patches
        return Grid(flat.reshape(-1, shape.patches, shape.width), counts if is_padded else None)

    @cached_property
    def tokens(self) -> TokenTable:
        images = self._column(TOKENS, "tokens")
        captions = images.values
        return TokenTable(
            words=captions.values.dictionary.to_pylist(),
            ids=captions.values.indices.to_numpy(),
            caption_starts=captions.offsets.to_numpy(),
            image_starts=images.offsets.to_numpy(),
        )

    @cached_property
    def training_word_counts(self) -> dict[str, int]:
        counts = np.bincount(self._training_ids()).tolist()
        return {self.tokens.words[index]: count for index, count in enumerate(counts) if count}

    @cached_property
    def apostrophes(self) -> list[str]:
        """The apostrophes for `detokenize` to restore. The first tokenizer restores none."""
        if self.manifest.tokenizer == 1:
            return []
        captions = self._column(CAPTIONS, "captions").flatten()
        in_training = self._caption_mask("train")
        words, version = self.tokens.words, self.manifest.tokenizer
        return usual_apostrophes(captions, in_training, words, self._training_ids(), version)

    @cached_property
    def goes_by_character(self) -> bool:
        """Whether most tokens are characters, of a script without spaces, and not words."""
        counts = np.bincount(self.tokens.ids, minlength=len(self.tokens.words))
        return bool(2 * counts[list(map(is_character, self.tokens.words))].sum() > counts.sum())

    @cached_property
    def training_feature_mean(self) -> Features:
        """[width]: the mean of the training images' features."""
        in_training = (self._splits == "train")[:, None]
        mean: Features = self.features.mean(axis=0, dtype=np.float64, where=in_training)
        return mean

    def rows(self, split: Split) -> NDArray[np.intp]:
        return np.flatnonzero(self._splits == split)

    def without(self, rows: NDArray[np.intp]) -> "Store":
        """A view of the store in which these rows are in no split."""
        view = copy.copy(self)
        view._splits = self._splits.copy()
        view._splits[rows] = ""
        return view

    def images(self) -> list[tuple[str, Split, list[str]]]:
        """Each row's name, split and captions."""
        columns = (self._column(CAPTIONS, n).to_pylist() for n in ("image", "split", "captions"))
        return list(zip(*columns, strict=True))

    def image_names(self, split: Split) -> list[str]:
        return self._values(CAPTIONS, "image", split)

    def captions(self, split: Split) -> list[list[str]]:
        """Each image's captions, as they were typed."""
        return self._values(CAPTIONS, "captions", split)

    def typed_captions(self, numbers: NDArray[np.integer]) -> list[str]:
        """The captions with these numbers in `tokens`, as they were typed."""
        return list(self._column(CAPTIONS, "captions").values.take(numbers).to_pylist())

    def caption_lengths(self, split: Split) -> NDArray[np.int32]:
        """The number of tokens in each caption of the split."""
        return np.compress(self._caption_mask(split), np.diff(self.tokens.caption_starts))

    def image_ids(self, split: Split) -> list[int | str | None]:
        """Each image's id in the source, as a number or text like there; None if it had none."""
        if IDS not in self.manifest.files:
            return [None] * len(self.rows(split))
        return self._values(IDS, "id", split)

    def require_training_split(self) -> None:
        if not len(self.rows("train")):
            raise InputError(
                f"{self.path} is an evaluation set, with nothing to train on. Give another store, "
                "or prepare this one again without --all-test."
            )

    def thumbnails(self, split: Literal["val", "test"] = "test") -> dict[str, bytes]:
        """Small JPEGs by image name: all test images, or the first few validation images.

        A store that was prepared without photos has none.
        """
        if (file := THUMBNAILS if split == "test" else VAL_THUMBNAILS) not in self.manifest.files:
            return {}
        names, jpegs = (self._column(file, name).to_pylist() for name in ("image", "jpeg"))
        return dict(zip(names, jpegs, strict=True))

    @cached_property
    def _splits(self) -> NDArray[np.str_]:
        return np.array(self._column(CAPTIONS, "split").to_pylist())

    def _matrix(self, file: str, name: str) -> NDArray[Any]:
        column = self._column(file, name)
        flat: NDArray[Any] = column.values.to_numpy(zero_copy_only=True)
        return flat.reshape(len(column), -1)

    def _values(self, file: str, name: str, split: Split) -> list[Any]:
        """A column's values for the images of `split`."""
        return list(self._column(file, name).take(self.rows(split)).to_pylist())

    def _caption_mask(self, split: Split) -> NDArray[np.bool_]:
        """[captions]: whether each belongs to `split`."""
        return np.repeat(self._splits == split, np.diff(self.tokens.image_starts))

    def _grid_fits(self) -> bool:
        """Whether the grid file is present and shaped exactly as the manifest says."""
        shape = self.manifest.encoder.grid
        if shape is None or GRID not in self._files:
            return shape is None and GRID not in self._files
        patches, counts = self._column(GRID, "patches"), self._column(GRID, "count").to_numpy()
        return bool(
            (len(patches), patches.type.list_size)
            == (len(self.features), shape.patches * shape.width)
            and 1 <= counts.min() <= counts.max() <= shape.patches
            and shape.patches % (shape.columns or 1) == 0
        )

    def _training_ids(self) -> NDArray[np.int32]:
        """The tokens of all training captions end to end, as positions in `tokens.words`."""
        tokens = self.tokens
        words_per_image = np.diff(tokens.caption_starts[tokens.image_starts])
        ids: NDArray[np.int32] = tokens.ids[np.repeat(self._splits == "train", words_per_image)]
        return ids

    def _modification_times(self) -> list[int]:
        return [os.fstat(file.fileno()).st_mtime_ns for file in self._files.values()]

    def _bytes(self, name: str) -> pa.Buffer:
        self._files[name].seek(0)
        return self._files[name].read_buffer()

    def _column(self, file: str, name: str) -> pa.Array:
        try:
            # Each file is one record batch, so that a column is one run of bytes.
            return pa.ipc.open_file(self._bytes(file)).get_batch(0)[name]
        except (pa.ArrowException, OSError, KeyError) as error:
            raise InputError(f"{self.path / file} is damaged ({error}). {_REMEDY}") from error


def read_manifest(folder: Path) -> Manifest:
    return read_versioned(folder / MANIFEST, Manifest, _REMEDY, STORE_VERSION)
