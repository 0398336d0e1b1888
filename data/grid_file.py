"""Writing a store's grid, which may be far larger than memory, and finding room for it."""

import logging
import mmap
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa

from data.errors import CaptuneError, InputError, counted
from data.grid import GridShape, PatchesByRow

log = logging.getLogger(__name__)


def write_grid(path: Path, photos: int, shape: GridShape, patches_by_row: PatchesByRow) -> None:
    """Arrow writes a column only from one array. So it writes zeros, which are then filled in."""
    _write_zeros(path, photos, shape)
    patches_at, counts_at = _starts_of_columns(path)
    counts = np.zeros(photos, np.int32)
    with path.open("r+b") as file:
        for row, patches in patches_by_row:
            if len(patches) > shape.patches or patches.shape[1:] != (shape.width,):
                raise CaptuneError(f"Patches of shape {patches.shape} do not fit {shape}.")
            file.seek(patches_at + row * shape.bytes_per_photo)
            file.write(patches.astype(np.float16, copy=False).tobytes())
            counts[row] = len(patches)
        file.seek(counts_at)
        file.write(counts.tobytes())
    if missing := int((counts == 0).sum()):
        raise CaptuneError(
            f"The patches of {counted(missing, 'photo')} vanished while the store was being "
            "written. Give the same command again."
        )


def require_room(
    out: Path, photos: int, shape: GridShape, passing: tuple[Path, int] | None = None
) -> None:
    """Say what the grid will take. `passing` is a folder, and how many photos must wait there."""
    size = photos * shape.bytes_per_photo
    log.info(
        "The grid, %s for %s, takes %s on disk.", shape, counted(photos, "photo"), _sized(size)
    )
    places: dict[int, Path] = {}
    needs: Counter[int] = Counter()
    for path, count in [(out, photos), *filter(None, [passing])]:
        place = next(folder for folder in path.resolve().parents if folder.exists())
        places.setdefault(disk := place.stat().st_dev, place)
        needs[disk] += count * shape.bytes_per_photo
    for disk, need in needs.items():
        if need > (free := shutil.disk_usage(places[disk]).free):
            why = " Until it is written, a copy waits in the cache, which CAPTUNE_CACHE can move."
            raise InputError(
                f"The grid needs {_sized(need)} on the disk of {places[disk]}, which has "
                f"{_sized(free)} free.{why if passing else ''} Make room, put --out on another "
                "disk, or keep less with a smaller --grid or --max-images."
            )


def _sized(count: int) -> str:
    unit, power = ("GB", 9) if count >= 1e9 else ("MB", 6) if count >= 1e6 else ("kB", 3)
    return f"{count / 10**power:,.1f} {unit}"


def _write_zeros(path: Path, photos: int, shape: GridShape) -> None:
    # Pages that can only be read are all the kernel's one page of zeros, and take no memory.
    zeros = mmap.mmap(-1, photos * shape.bytes_per_photo, mmap.MAP_PRIVATE, mmap.PROT_READ)
    flat = pa.array(np.frombuffer(zeros, np.float16))
    batch = pa.record_batch(
        {
            "patches": pa.FixedSizeListArray.from_arrays(flat, shape.patches * shape.width),
            "count": pa.array(np.zeros(photos, np.int32)),
        }
    )
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)  # A grid of over 4 GB needs it.
    with (
        pa.OSFile(str(path), "wb") as file,
        pa.ipc.new_file(file, batch.schema, options=options) as writer,
    ):
        writer.write_batch(batch)


def _starts_of_columns(path: Path) -> tuple[int, int]:
    with pa.memory_map(str(path)) as file:
        whole = file.read_buffer()
        patches, counts = pa.ipc.open_file(whole).get_batch(0).columns
        return (
            patches.buffers()[-1].address - whole.address,
            counts.buffers()[-1].address - whole.address,
        )
