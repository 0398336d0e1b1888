"""The errors that reach the user as a message, and helpers for wording them."""

import difflib
from collections.abc import Collection, Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # A cluster's job imports this before it has checked the libraries there.
    from pydantic import ValidationError


class CaptuneError(Exception):
    """Work that could not be done. The message names the cause and the remedy."""


class InputError(CaptuneError):
    """A file, a flag or a value that the user has to mend."""


class MachineError(CaptuneError):
    """A disk or an installation is at fault, and not the configuration that was being trained."""


_EXTRAS = {
    "hdf5": ("h5py",),
    "hf": ("peft",),
    "mlflow": ("mlflow-skinny",),
    "onnx": ("onnx", "onnxruntime", "onnxscript"),
    "wandb": ("wandb",),
}


def require_extra(extra: str, needed_by: str) -> None:
    """Refuse, with the line that installs it, unless an extra's packages are there."""
    packages = _EXTRAS[extra]
    found = (find_spec(package.removesuffix("-skinny")) for package in packages)
    # A plain folder on the import path, such as the wandb/ of W&B's runs, has no origin.
    if not all(spec and spec.origin for spec in found):
        raise InputError(
            f"{needed_by} needs captune's `{extra}` extra. Add it with `pip install "
            f"'.[{extra}]'` in captune's folder, or with `pip install {' '.join(packages)}`."
        )


def is_out_of_memory(error: BaseException) -> bool:
    """Whether memory ran out. torch raises a RuntimeError, worded differently on CPU and GPU."""
    words = ("allocate memory", "out of memory")
    return isinstance(error, MemoryError) or any(word in str(error) for word in words)


def is_cuda_error(error: BaseException) -> bool:
    """Whether CUDA, cuBLAS or cuDNN failed, after which any GPU call in the process may fail."""
    words = ("CUDA error", "CUDA driver error", "CUBLAS_STATUS_", "CUDNN_STATUS_")
    return isinstance(error, RuntimeError) and any(word in str(error) for word in words)


def first_few(names: Iterable[object], limit: int = 3) -> str:
    """List the first names and count the rest: 'a, b, c and 2 more'."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def last_line(output: object) -> str:
    """Of another process's output or a Ray task's error: a traceback ends with its cause."""
    return str(output).strip().rpartition("\n")[2]


def counted(count: int, noun: str) -> str:
    """A count with its noun: '1 photo', '2,000 photos'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def nearest(mistake: object, known: Collection[str]) -> str | None:
    """The known word that is spelled most like `mistake`, if any is close."""
    return next(iter(difflib.get_close_matches(str(mistake).lower(), known, n=1)), None)


def suggest(mistake: object, known: Collection[str]) -> str:
    """A sentence that offers the nearest known word, or all of them when none is near."""
    close = nearest(mistake, known)
    return f"Did you mean '{close}'?" if close else f"Use one of: {', '.join(known)}."


def first_problem(error: "ValidationError") -> str:
    """The first of pydantic's complaints, on one line."""
    problem = error.errors()[0]
    where = ".".join(str(part) for part in problem["loc"])
    return f"{where}: {problem['msg']}" if where else problem["msg"]
