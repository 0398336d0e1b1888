"""captune's public Python API. Everything in `data`, `models` and `search` is internal.

    store = captune.prepare("captions.csv", images="photos", out="stores/mine")
    run = captune.run("spaces/demo.yaml", data=store, out="runs/a")
    run.model().caption("photo.jpg")

Each function is its command, with keywords for the flags. To add an architecture, subclass
`Captioner` or `Network`, and name it in a space as `architecture: your.module:Class`.
"""

from captune import _own_packages  # noqa: F401
from data.errors import CaptuneError, InputError
from models.architectures.captioner import Captioner
from models.model import Model, load_model
from models.network import ModelSpec, Network
from models.packing import State, Words
from models.settings import Options
from search.api import evaluating as _evaluating
from search.api import opened_run as _opened_run
from search.api import preparing as _preparing
from search.api import scoring as _scoring
from search.api import searching as _searching
from search.api import training as _training
from search.api.keywords import checked as _checked
from search.api.opened_run import Run
from search.api.own_process import in_own_process as _in_own_process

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
    "evaluate",
    "load_model",
    "open_run",
    "prepare",
    "run",
    "score",
    "train",
]

prepare = _checked(_in_own_process(_preparing.prepare))
run = _checked(_in_own_process(_searching.run))
train = _checked(_in_own_process(_training.train))
evaluate = _checked(_in_own_process(_evaluating.evaluate))
score = _checked(_scoring.score)
open_run = _checked(_opened_run.open_run)
