"""The Ray job: `python -m search.cli.job TICKET`, run on a head in the code that was sent."""

import json
import os
import socket
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from search.record.versions import installed_versions, mismatch


def main(ticket_file: Path) -> int:
    """Do what the ticket asks, a check of the cluster or a search. Returns the exit status."""
    started, ticket = time.monotonic(), json.loads(ticket_file.read_bytes())
    # This comes before any import that a wrong version could break.
    if problem := mismatch(socket.gethostname(), installed_versions(), ticket["versions"]):
        print(f"error: {problem}", file=sys.stderr)
        return 2
    from search.cli.main import exit_status

    if "check" in ticket:
        return exit_status(lambda: _check(ticket["gpus"]))
    return exit_status(lambda: _drive(ticket, ticket_file.resolve().parent / "run", started))


def _check(gpus: float | None) -> None:
    from search.cluster.check import check
    from search.cluster.target import Joined

    check(Joined(os.environ["RAY_ADDRESS"]), gpus)


def _drive(ticket: dict[str, Any], out: Path, started: float) -> None:
    """Continue the run in `out`, on the copies of the stores that the ticket names."""
    from data.errors import MachineError
    from data.store.base_model import note_copy
    from data.store.reader import Store
    from data.store.stores import Stores
    from search.cluster.resources import RunOptions
    from search.cluster.target import Joined
    from search.constraints.limits import constraints_on
    from search.driver import drive
    from search.record.description import DataRecord
    from search.record.folder import open_run
    from search.remote.mirror import kept_in_s3
    from search.space.fitting import Compute
    from search.space.loading import fit_space, load_space

    space = load_space(Path("space.yaml"), [f"trials={ticket['trials']}"])
    data = DataRecord(**ticket["data"])
    opened = {label: Store(Path(path).expanduser()) for label, path in ticket["stores"].items()}
    for label, store in opened.items():
        store.verify()
        if store.content_hash != data.by_label[label].hash:
            raise MachineError(f"{store.path} now holds other data than the run's. Put it back.")
        if copy := ticket["base_models"].get(label):
            note_copy(store.manifest.encoder, Path(copy).expanduser())
    head, stores = Joined(os.environ["RAY_ADDRESS"]), Stores(opened)
    options = RunOptions(started, ticket["seconds"], ticket["cpus"], ticket["gpus"])
    with kept_in_s3(ticket["s3"], out) if ticket["s3"] else nullcontext():
        space = fit_space(space, stores, out, Compute(ticket["seconds"]))
        constraints = constraints_on(space, stores, out)
        with open_run(out, constraints.space, data, ticket["seed"]) as folder:
            drive(head, constraints, stores, folder, options, show_progress=False)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
