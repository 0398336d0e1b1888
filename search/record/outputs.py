"""The outputs in the folders of runs, trainings and comparisons, each of which is replaced as one.

A run's journal and checkpoints are not among them: they grow in place, and the journal is the
record of the checkpoints.
"""

import re
from pathlib import Path

from data.io.files import digest_of
from data.io.ownership import Files, Output, json_with

METRICS, SCORES, CHARTS = "metrics.json", "scores.json", "charts"
README, CARD = "README.md", "card.json"
README_MARK = "<!-- Written by captune. -->"
"""A README.md with it describes a model that is being replaced. One without it is the user's."""
_MARKS = {f"model/{README}": README_MARK}
_MODEL = ("model/model.json", "model/weights.safetensors", "model/vocabulary.json")
_CAPTIONS = ("val_captions.json", "test_captions.json")
_CAPTIONS_BY_ID = ("val_captions_by_id.json", "test_captions_by_id.json")
_RESULTS = ("summary.json", "best_config.yaml", SCORES, "gallery.json")
_REPORT = ("report.html", "report.md", "results.tex", "searched_space.yaml")
_COMPARISON = ("compare.json", "compare.md", "compare.tex")
_IN_EVERY_REPORT = b"default-src 'none'; img-src data:"
_CHARTS = (
    "parameter-importance",
    "best-score-against-compute",
    "learning-curves",
    "the-winners-loss-by-seed",
    "quality-against-size",
    "quality-against-latency",
)


def _described_model(folder: Path) -> Files:
    """The files of model/, if its model.json is captune's."""
    about = json_with(folder / _MODEL[0], ("format_version", "parameters", "decoding", "encoder"))
    if not about:
        return {}
    files: Files = dict.fromkeys(_MODEL)
    files |= {f"model/{name}": digest for name, digest in about.get("files", {}).items()}
    if json_with(folder / "model" / CARD, ("format_version", "test_over_seeds")):
        files[f"model/{CARD}"] = None
    if weights := about["encoder"].get("weights"):
        copies = (file for file in folder.glob("model/encoder*") if file.is_file())
        digest = weights["sha256"]
        files |= {f"model/{file.name}": digest for file in copies if digest_of(file) == digest}
    return files


def _described_training(folder: Path) -> Files:
    if not json_with(folder / METRICS, ("parameter_count", "kept_epoch", "decoding", "history")):
        return {}
    scores = [SCORES] if json_with(folder / SCORES, ("format_version", "fingerprints")) else []
    names = (METRICS, *scores, *_CAPTIONS, *_CAPTIONS_BY_ID)
    return _described_model(folder) | dict.fromkeys(names)


def _described_winner(run: Path) -> Files:
    model = _described_model(run)
    if not (model or json_with(run / _RESULTS[0], ("format_version", "journal_events", "best"))):
        return {}
    return model | dict.fromkeys((*_RESULTS, *_CAPTIONS, *_CAPTIONS_BY_ID))


def _described_tables(run: Path) -> Files:
    headers = {"trials.csv": b"trial,state,epochs,", "finalists.csv": b"trial,seed,state,epochs,"}
    return {
        name: None
        for name, header in headers.items()
        if (run / name).is_file() and (run / name).read_bytes().startswith(header)
    }


def _described_report(run: Path) -> Files:
    if not ((page := run / _REPORT[0]).is_file() and _IN_EVERY_REPORT in page.read_bytes()):
        return {}
    space = json_with(run / "run.json", ["space"]).get("space", {})
    words = (re.findall(r"\w+", name.lower()) for name in space.get("parameters", ()))
    charts = [*_CHARTS, *("-".join(["score-by", *name]) for name in words)]
    files: Files = dict.fromkeys([*_REPORT, "ranges.tex", *(f"{CHARTS}/{c}.pdf" for c in charts)])
    if not (run / _RESULTS[0]).exists():  # Only a finished run has the table of results.
        del files["results.tex"]
    return files


def _described_events(folder: Path) -> Files:
    name = "events.out.tfevents.*.captune"
    files = (*folder.glob(name), *folder.glob(f"trial-*/{name}"))
    return dict.fromkeys(file.relative_to(folder).as_posix() for file in files)


def _described_comparison(folder: Path) -> Files:
    is_ours = json_with(folder / _COMPARISON[0], ("runs", "differences", "warnings"))
    return dict.fromkeys(_COMPARISON if is_ours else ())


TRAINING = Output("training", (METRICS, *_MODEL, *_CAPTIONS), _described_training, marks=_MARKS)
COMPARISON = Output("comparison", _COMPARISON, _described_comparison, shares_a_folder=True)
TABLES = Output("table of trials", ("trials.csv",), _described_tables, shares_a_folder=True)
REPORT = Output("report", _REPORT, _described_report, shares_a_folder=True)
WINNER = Output(
    "winner",
    (_RESULTS[0], *_MODEL, *_RESULTS[1:], *_CAPTIONS),
    _described_winner,
    shares_a_folder=True,
    outdates=(REPORT,),
    marks=_MARKS,
)
OF_A_RUN = (TABLES, WINNER, REPORT)
EVENTS = Output("events", (), _described_events, shares_a_folder=True)
"""In a run's tensorboard/, which has a record of its own, since each machine writes it anew."""
