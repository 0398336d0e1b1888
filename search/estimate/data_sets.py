"""What it takes to get each data set, and then to search on it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from data.catalog import FEATURE_SIZE, PUBLIC_SETS, is_unprepared, open_data
from data.errors import CaptuneError
from data.stores import Stores
from models.hardware import threads_restored
from search.cluster.resources import Limits
from search.estimate.encoding import seconds_for_a_photo
from search.estimate.material import Material, standing_in_for
from search.estimate.total import estimate, has_sound_gpu, rough
from search.report.table import Table
from search.space import Space
from search.space.grid_fit import require_no_grid
from search.space.limits import within_limits

_MEGABITS = 100
_NOT_KNOWN = "not known"


def table_of_choices(space: Space, names: Sequence[str], limits: Limits | None) -> Table:
    """`limits` are those of a search. Without them, the time is that of one training."""
    photo, rows = None, []
    with suppress(CaptuneError):
        has_sound_gpu(limits)
        photo = seconds_for_a_photo()
    for name in names:
        getting = ["none", "none"]
        if is_unprepared(name):
            public = PUBLIC_SETS[name]
            download = rough(public.gigabytes * 8000 / _MEGABITS)
            encoding = rough(photo * sum(public.photos_by_split)) if photo else _NOT_KNOWN
            getting = [f"{public.size}, {download}", encoding]
        rows.append([name, *getting, _time_on(space, name, limits)])
    headings = ["Data", f"Download, at {_MEGABITS} Mbit/s", "Encoding the photos"]
    return Table(
        "Rough times on this machine:",
        [*headings, "This search" if limits else "This training"],
        rows,
        note="`--time-budget 2h` keeps a search shorter." if limits and not limits.seconds else "",
    )


def _time_on(space: Space, name: str, limits: Limits | None) -> str:
    try:
        # The encoder comes next, and is to have every core.
        with threads_restored(), _material(space, name) as (gauged, material):
            found = estimate(gauged, material, limits or Limits(0, None, None, None), most_timed=1)
    except CaptuneError:  # If this set is chosen, the command says what is wrong.
        return _NOT_KNOWN
    if limits and limits.seconds and limits.seconds < found.total:
        return f"{rough(found.total)}, cut to {rough(limits.seconds)}"
    return rough(found.total if limits else found.one_training)


@contextmanager
def _material(space: Space, name: str) -> Iterator[tuple[Space, Material]]:
    if is_unprepared(name):
        require_no_grid(space, "", name)
        with standing_in_for(public := PUBLIC_SETS[name]) as material:
            yield within_limits(space, (FEATURE_SIZE, public.vocabulary_size)), material
    else:
        stores = Stores(open_data(name))
        yield within_limits(space, stores), Material.of(stores)
