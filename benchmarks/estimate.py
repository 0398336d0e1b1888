"""`--dry-run --estimate` against the search that it foretells, on Flickr8k."""

import tempfile
import time
from pathlib import Path

import captune
from benchmarks.common import flickr8k, report
from data.stores import Stores
from search.cluster.resources import Limits
from search.estimate.material import Material
from search.estimate.total import estimate
from search.record.folder import RunFolder
from search.record.journal import read_journal
from search.record.ledger import Ledger
from search.space.limits import within_limits
from search.space.loading import load_space

SPACE = {
    "trials": 12,
    "finalists": {"top": 1, "seeds": 2},
    "parameters": {
        "architecture": ["merge", "par_inject"],
        "hidden_size": [16, 48],
        "learning_rate": {"low": 1e-3, "high": 2e-2, "log": True},
        "batch_size": 200,
        "min_token_count": 30,
        "max_epochs": 4,
    },
    "decoding": {"beam_width": [1, 3]},
}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        store, out = flickr8k(Path(scratch)), Path(scratch, "run")
        space = within_limits(load_space(SPACE), stores := Stores(store))
        found = estimate(space, Material.of(stores), Limits(0, None, None, None))
        started = time.perf_counter()
        captune.run(SPACE, data=store.path, out=out, local=True)
        took = time.perf_counter() - started
        ledger = Ledger(space.objective, read_journal(RunFolder(out).journal))
    share = sum(len(record.reports) for record in ledger) / sum(r.max_epochs for r in ledger)
    report(
        {
            "seconds": {"estimated": found.total, "real": took, "ratio": found.total / took},
            "share_of_epochs": {"estimated": found.share_of_epochs, "real": share},
        }
    )


if __name__ == "__main__":
    main()
