"""What it takes to get each data set, and then to search on it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import timm
import torch

from data.errors import CaptuneError
from data.prepare.catalog import FEATURE_SIZE, PUBLIC_SETS, is_unprepared, open_data
from data.store.encoder import DEFAULT_ENCODER_IN_TIMM
from data.store.stores import Stores
from models.device.hardware import default_device, threads_restored, usable_cores
from models.training.timing import usual_seconds
from search.cluster.resources import RunOptions
from search.console.table import Table
from search.constraints.checker import Constraints
from search.constraints.data_checks import require_no_grid
from search.constraints.limits import constraints_on
from search.estimate.timing import TimingData, standing_in_for
from search.estimate.total import estimate, has_healthy_gpu, rough
from search.space import Space

_PHOTOS, _SIDE = 2, 224
_ENCODER_GIGABYTES = 0.8
_SECONDS_TO_READ_A_PHOTO = 0.01  # on one core, and what a GPU waits for
_MEGABITS = 100
_NOT_KNOWN = "not known"


def table_of_choices(space: Space, names: Sequence[str], options: RunOptions | None) -> Table:
    """For each data set, the time to download it, encode it and search on it.

    With no `options`, the last is the time of one training.
    """
    photo, rows = None, []
    with suppress(CaptuneError):
        has_healthy_gpu(options)
        photo = _seconds_for_a_photo()
    for name in names:
        getting = ["none", "none"]
        if is_unprepared(name):
            public = PUBLIC_SETS[name]
            download = rough((public.gigabytes + _ENCODER_GIGABYTES) * 8000 / _MEGABITS)
            encoding = rough(photo * sum(public.photos_by_split)) if photo else _NOT_KNOWN
            getting = [f"{public.size}, {download}", encoding]
        rows.append([name, *getting, _time_on(space, name, options)])
    headings = ["Data", f"Download, at {_MEGABITS} Mbit/s", "Encoding the photos"]
    headings.append("This search" if options else "This training")
    hint = f"A download's time includes the encoder's {_ENCODER_GIGABYTES} GB."
    if options and not options.seconds:
        hint += " `--time-budget 2h` keeps a search shorter."
    return Table("Rough times on this machine:", headings, rows, note=hint)


def _time_on(space: Space, name: str, options: RunOptions | None) -> str:
    try:
        # The encoder comes next, and is to have every core.
        with threads_restored(), _timing_data(space, name) as (constraints, timing_data):
            found = estimate(constraints, timing_data, options or RunOptions(), most_timed=1)
    except CaptuneError:  # If this set is chosen, the command says what is wrong.
        return _NOT_KNOWN
    if options and options.seconds and options.seconds < found.total:
        return f"{rough(found.total)}, cut to {rough(options.seconds)}"
    return rough(found.total if options else found.one_training)


@contextmanager
def _timing_data(space: Space, name: str) -> Iterator[tuple[Constraints, TimingData]]:
    if is_unprepared(name):
        require_no_grid(space, "", name)
        with standing_in_for(public := PUBLIC_SETS[name]) as timing_data:
            yield constraints_on(space, (FEATURE_SIZE, public.vocabulary_size)), timing_data
    else:
        stores = Stores(open_data(name))
        yield constraints_on(space, stores), TimingData.of(stores)


@torch.inference_mode()
def _seconds_for_a_photo() -> float:
    """How long the default encoder takes here, timed on random weights so as to fetch none."""
    place: Any = {"device": default_device(), "memory_format": torch.channels_last}
    network = timm.create_model(DEFAULT_ENCODER_IN_TIMM, num_classes=0).eval().to(**place)
    photos = torch.rand(_PHOTOS, 3, _SIDE, _SIDE).to(**place)
    network(photos)
    encoding = usual_seconds(lambda: network(photos)) / _PHOTOS
    return encoding + _SECONDS_TO_READ_A_PHOTO / usable_cores()
