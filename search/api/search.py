"""`run`: a search, from its space to its winner."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, overload

import torch

from data.errors import CaptuneError, InputError, require_extra
from data.io.addresses import is_s3
from data.io.s3_copies import NothingThereError
from data.store.stores import Stores
from search.api.arguments import (
    Count,
    DataGiven,
    Duration,
    File,
    GpuShare,
    Overrides,
    Place,
    Places,
    Seed,
    Services,
    SpaceGiven,
    optional_path,
    places_of,
    seconds_of,
    services_of,
)
from search.api.dry_run import dry_run as preview
from search.api.run import Run
from search.api.stores import name_of_data, open_stores, space_on
from search.clock import start_time
from search.cluster.resources import RunOptions
from search.cluster.submitted import lasting
from search.cluster.target import Private
from search.console.output import note, tensorboard_command
from search.constraints.data_checks import check_fit, warn_of_slow_precision
from search.constraints.limits import constraints_on
from search.record.fetching import fetch_results, fetch_run
from search.record.folder import RunFolder, check_run_folder, open_run
from search.record.priors import Priors
from search.remote import cluster_file
from search.remote.cluster_file import Head, JobRecord
from search.remote.discovery import Target, choose_target
from search.remote.mirror import Mirror
from search.space import Space
from search.space.auto import auto_entries
from search.space.fitting import Compute
from search.space.loading import fit_space


class JobError(CaptuneError):
    """A cluster's job has failed, and has printed why."""

    def __init__(self, status: int) -> None:
        super().__init__(f"The job ended with exit status {status}, for the reason printed above.")
        self.status = status


@overload
def run(
    space: SpaceGiven | None = None, *, dry_run: Literal[True], **flags: object
) -> dict[str, Any]: ...


@overload
def run(
    space: SpaceGiven | None = None,
    *,
    data: DataGiven | None = None,
    out: Place | None = None,
    seed: Seed = 0,
    set: Overrides = (),
    trials: Count | None = None,
    time_budget: Duration | None = None,
    reuse: Places = (),
    track: Services = (),
    cpus_per_trial: Count | None = None,
    gpus_per_trial: GpuShare | None = None,
    local: bool = False,
    cluster: File | None = None,
    address: str | None = None,
    dry_run: Literal[False] = False,
) -> Run: ...


def run(  # type: ignore[misc]
    space: SpaceGiven | None = None,
    *,
    data: DataGiven | None = None,
    out: Place | None = None,
    seed: Seed = 0,
    set: Overrides = (),
    trials: Count | None = None,
    time_budget: Duration | None = None,
    reuse: Places = (),
    track: Services = (),
    cpus_per_trial: Count | None = None,
    gpus_per_trial: GpuShare | None = None,
    local: bool = False,
    cluster: File | None = None,
    address: str | None = None,
    dry_run: bool = False,
    estimate: bool = False,
) -> Run | dict[str, Any]:
    """Search a space, given as a YAML file or a dict, or continue the search that is in `out`.

    With no `space` it searches spaces/auto.yaml, fitted to the data, the hardware and the time.
    With `dry_run`, nothing is trained, and the resolved space is returned. Add `estimate` to
    have the search's time printed. `track` is "mlflow", "wandb" or a list of both. `out`, `data`
    and `reuse` may be addresses in S3.
    """
    for service in (services := services_of(track)):
        require_extra(service, f"--track {service}")
    started, resolved = start_time(), space_on(space, data, set, trials)
    if sum(map(bool, (local, cluster, address))) > 1:
        raise InputError("Give only one of local, cluster and address.")
    if estimate and not dry_run:
        raise InputError("An estimate is part of a dry run. Add --dry-run.")
    seconds = None if time_budget is None else seconds_of(time_budget)
    options = RunOptions(started, seconds, cpus_per_trial, gpus_per_trial, track=services)
    if dry_run:
        # Only `auto` entries depend on where it would run, and a named cluster may be down.
        is_here = not cluster and (
            not auto_entries(resolved.document.content)
            or isinstance(choose_target(local, None, address, Path(out or "runs")), Private)
        )
        compute = Compute(seconds, cpus_per_trial, gpus_per_trial, is_here)
        return preview(resolved, _run_so_far(out), compute, options if estimate else None)
    if mirror := Mirror(str(out)) if out and is_s3(out) else None:
        mirror.check()  # before any download
        out = mirror.folder.path
    name, is_demo = name_of_data(resolved)
    folder = optional_path(out) or lasting(Path("runs") / f"{resolved.path.stem}-{name}")
    if not mirror:
        check_run_folder(folder)  # before any download
    target = choose_target(local, optional_path(cluster), address, folder)
    note(f"Running on {target}, with {'DEMO DATA' if is_demo else name}.")
    has_a_job = isinstance(target, Head) and bool((job := JobRecord.read(folder)) and job.job)
    with mirror.driving(may_follow=has_a_job) if mirror else nullcontext():
        earlier = list(_folders_to_reuse(places_of(reuse), folder, mirror))
        stores = open_stores(resolved, folder)
        if status := _search(resolved, stores, folder, seed, target, options, earlier, mirror):
            raise JobError(status)
    return Run(folder, resolved.import_folders)


def _run_so_far(out: Place | None) -> Path | None:
    """A local path for `out`, whose defaults a dry run keeps if a run has begun there."""
    with suppress(NothingThereError):
        return None if out is None else fetch_results(out)
    return None


def _folders_to_reuse(places: list[str], out: Path, mirror: Mirror | None) -> Iterator[Path]:
    """A local path for each. Of a run in S3 that `out` has taken in, no weights are fetched."""
    from search.scheduler.reuse import read_earlier_runs

    for place in places:
        try:
            path = out if mirror and place == mirror.address else fetch_results(place)
        except NothingThereError:
            if not Priors.read(out).has_run_called(Path(place).name):
                raise
        else:
            yield fetch_run(place) if is_s3(place) and read_earlier_runs([path], out) else path


def _search(
    space: Space,
    stores: Stores,
    out: Path,
    seed: int,
    target: Target,
    options: RunOptions,
    earlier_runs: Sequence[Path],
    mirror: Mirror | None,
) -> int:
    """Start or continue the search in `out`. Returns the exit status of a cluster's job, or 0."""
    from search.driver import drive, require_room_here
    from search.remote.follow import run_on_cluster
    from search.scheduler.reuse import read_earlier_runs, reuse
    from search.trial.fingerprints import changed_code

    compute = Compute(options.seconds, options.cpus, options.gpus, isinstance(target, Private))
    space = fit_space(space, stores, out, compute)
    record = check_fit(space, stores, out)
    constraints = constraints_on(space, stores, out, is_on_driver=not isinstance(target, Head))
    space = constraints.space
    if isinstance(target, Private):
        require_room_here(constraints, stores, options)
    earlier = read_earlier_runs(earlier_runs, out)
    if earlier and isinstance(target, Head) and JobRecord.read(out):
        place = mirror.address if mirror else out
        raise InputError(
            f"{place} is already on {target.host}, where a new --reuse cannot reach it. "
            f"Choose another --out, and add --reuse {place}."
        )
    with open_run(out, space, record, seed, partial(changed_code, stores)) as folder:
        if earlier:
            reuse(earlier, constraints, folder)
        note(f"Watch with: {tensorboard_command(out)}")
        if isinstance(target, Head):
            status = run_on_cluster(target, space, stores, folder, options, mirror)
            if mirror and not status:
                mirror.add_results()
            return status
        _detach_from_cluster(folder)
        if options.gpus == 0 or not torch.cuda.device_count():
            warn_of_slow_precision(space, "cpu")
        drive(target, constraints, stores, folder, options)
    return 0


def _detach_from_cluster(folder: RunFolder) -> None:
    """Forget the cluster job that a folder mirrored, so that the run goes on from the folder."""
    record = JobRecord.read(folder.path)
    if record and record.job:
        note(
            f"This run was last on {record.head}, in ~/{record.folder}. It goes on from what had "
            f"reached this folder. If its job still runs there: `ray job stop {record.job}`."
        )
    (folder.path / cluster_file.FILE).unlink(missing_ok=True)
