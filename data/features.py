"""Image features that were computed elsewhere, from a NumPy .npz file."""

import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data.errors import InputError, counted, first_few
from data.store import Features

_RECIPE = (
    "Save it with numpy.savez(path, names=list_of_file_names, features=matrix), "
    "with one row of numbers for each name."
)


def read_features(path: Path) -> tuple[list[str], Features]:
    """The image names in an .npz file, and a row of features for each."""
    raw_names, features = _read_arrays(path)
    if raw_names.ndim != 1 or raw_names.dtype.kind not in "USiu":
        raise InputError(f"{path}: `names` is not a list of file names. {_RECIPE}")
    names = [
        name.decode(errors="replace") if isinstance(name, bytes) else str(name)
        for name in raw_names.tolist()
    ]
    if features.ndim != 2 or features.size == 0 or features.dtype.kind not in "fiub":
        raise InputError(
            f"{path}: `features` has shape {features.shape} and type {features.dtype}, "
            f"where a matrix of numbers is needed. {_RECIPE}"
        )
    if len(features) != len(names):
        raise InputError(
            f"{path} has {counted(len(names), 'name')} but "
            f"{counted(len(features), 'row')} of features. {_RECIPE}"
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} names {first_few(repeated)} more than once. Keep one row each.")
    with np.errstate(over="ignore"):
        features = features.astype(np.float16 if features.dtype == np.float16 else np.float32)
    broken = np.flatnonzero(~np.isfinite(features).all(axis=1))
    if broken.size:
        raise InputError(
            f"{path} holds NaN or infinite features for {first_few(names[row] for row in broken)}. "
            "Compute those rows again, or leave them out."
        )
    return names, features


def _read_arrays(path: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    if not path.is_file():
        raise InputError(f"There is no features file at {path}. Check --features.")
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an .npz file, or was cut short. {_RECIPE}")
    try:
        with np.load(path, allow_pickle=False) as archive:
            if not {"names", "features"} <= set(archive.files):
                raise InputError(
                    f"{path} needs the arrays `names` and `features`, but has "
                    f"{first_few(archive.files) or 'none'}. {_RECIPE}"
                )
            return archive["names"], archive["features"]
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}). {_RECIPE}") from error
