"""A search with no space, against one training of a shipped config, on a part of Flickr8k.

The search gets a multiple of the time that the training's whole command took.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.common import flickr8k, report, run_captune, subset
from data.store.reader import Split
from models.device.hardware import usable_cores
from search.record.summary import Summary

SHIPPED = Path(__file__).parents[1] / "spaces" / "best" / "flickr8k_resnet50.yaml"


def outcome(out: Path, *arguments: object) -> dict[str, Any]:
    seconds = run_captune("run", *arguments, "--local", "--out", out)
    summary = Summary.read(out)
    val, test = (scores["cider"].mean for scores in (summary.best.val, summary.best.test))
    return {"seconds": seconds, "val": val, "test": test, "trials": summary.trials}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, nargs=3, default=[6000, 1000, 1000], help="by split")
    parser.add_argument("--encoder", choices=["siglip", "resnet50"], default="siglip")
    parser.add_argument("--trainings", type=float, default=4, help="the budget, over all cores")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch, out = Path(name), flags.out or Path(name)
        splits: tuple[Split, ...] = ("train", "val", "test")
        sizes = dict(zip(splits, flags.photos, strict=True))
        data = ["--data", subset(flickr8k(scratch, flags.encoder), out / "store", sizes).path]
        once = outcome(
            out / "shipped", SHIPPED, *data, "--cpus-per-trial=1", "--set", "finalists=none"
        )
        budget = round(flags.trainings * once["seconds"] / usable_cores())
        searched = outcome(out / "auto", *data, "--time-budget", f"{budget}s")
    report({"shipped": once, "no_space": searched | {"budget": budget}})


if __name__ == "__main__":
    main()
