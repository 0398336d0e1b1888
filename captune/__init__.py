"""captune's public Python API. Everything in `data`, `models` and `search` is internal.

    store = captune.prepare("captions.csv", images="photos", out="stores/mine")
    run = captune.run(data=store, time_budget="20m", out="runs/a")
    run.model().caption("photo.jpg")

Each function is its command, with keywords for the flags. To add an architecture, subclass
`Captioner` or `Network`, and name it in a space as `architecture: your.module:Class`.
"""

from captune import _imports  # noqa: F401 (it must come before `data`, `models` and `search`)
from data.errors import CaptuneError, InputError
from models.architectures.captioner import Captioner
from models.network import ModelSpec, Network, State, Words
from models.saved.model import Model, load_model
from models.settings import Options
from search.api.arguments import checked as _checked
from search.api.compare import compare as _compare
from search.api.evaluate import evaluate as _evaluate
from search.api.export import export as _export
from search.api.isolation import in_subprocess as _in_subprocess
from search.api.prepare import prepare as _prepare
from search.api.run import Run
from search.api.run import open_run as _open_run
from search.api.score import score as _score
from search.api.search import run as _run
from search.api.train import train as _train

__all__ = [
    "Captioner",
    "CaptuneError",
    "InputError",
    "Model",
    "ModelSpec",
    "Network",
    "Options",
    "Run",
    "State",
    "Words",
    "compare",
    "evaluate",
    "export",
    "load_model",
    "open_run",
    "prepare",
    "run",
    "score",
    "train",
]

prepare = _checked(_in_subprocess(_prepare))
run = _checked(_in_subprocess(_run))
train = _checked(_in_subprocess(_train))
evaluate = _checked(_in_subprocess(_evaluate))
export = _checked(_in_subprocess(_export))
score = _checked(_score)
compare = _checked(_compare)
open_run = _checked(_open_run)
