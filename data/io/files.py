"""The files that captune writes: versioned JSON, atomic writes, and checks of their paths."""

import hashlib
import json
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from data.errors import InputError, first_problem

_Model = TypeVar("_Model", bound=BaseModel)


def read_versioned(
    path: Path,
    kind: type[_Model],
    remedy: str,
    newest: int,
    migrate: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> _Model:
    """Read one of captune's JSON files, refusing a format version above `newest`.

    `migrate` brings the content of any earlier version up to date. The file is left as it is.
    """
    if not path.exists():
        raise InputError(f"{path} is missing. {remedy}")
    try:
        # A pipe or a device in a file's place would be read for ever.
        content = json.loads(path.read_bytes() if path.is_file() else b"")
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). {remedy}") from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > newest:
        raise InputError(
            f"{path} has format version {version}, but this captune reads up to {newest}. "
            "Upgrade captune."
        )
    try:
        return kind.model_validate(migrate(content) if isinstance(version, int) else content)
    except ValidationError as error:
        raise InputError(f"{path} is damaged ({first_problem(error)}). {remedy}") from error


def digest_of(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file atomically."""
    with new_file(path) as draft:
        # A file name that is not valid Unicode must not cost the user their results.
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a draft path that replaces `path` only if the block succeeds."""
    draft = path.with_name(f".{path.name}.draft-{secrets.token_hex(4)}")
    try:
        yield draft
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def require_plain(paths: Iterable[Path]) -> None:
    """Refuse a link, a pipe or a device where captune is about to write."""
    for path in paths:
        if path.is_symlink() or (path.exists() and not (path.is_file() or path.is_dir())):
            raise InputError(
                f"{path} is a link or a special file, and writing there could harm what lies "
                "outside the folder. Put a real file or folder in its place."
            )


def holder_of(path: Path) -> Path | None:
    """The folder of a model, run or training that `path` is or lies in, if there is one.

    People pass such folders around, so what they hold is trusted less than the user's files.
    """
    for place in dict.fromkeys((path.absolute(), path.resolve())):
        if holder := next(filter(_is_output, (place, *place.parents)), None):
            return holder
    return None


def _is_output(folder: Path) -> bool:
    """Whether the folder holds a saved model, a training or a run."""

    def has(*names: str) -> bool:
        return all(os.path.lexists(folder / name) for name in names)

    if has("model.json", "weights.safetensors") or has("metrics.json", "model/model.json"):
        return True
    if not os.path.isfile(description := folder / "run.json"):  # noqa: PTH113 (it never raises)
        return False
    with suppress(OSError, ValueError, TypeError, RecursionError):  # It may be another tool's.
        return {"format_version", "space"} <= set(json.loads(description.read_bytes()))
    return has("journal.jsonl")


def sync(path: Path) -> None:
    """Flush a file to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
