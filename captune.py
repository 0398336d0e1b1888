"""captune's public Python API. Everything in `data`, `models` and `search` is internal.

Use a trained model:

    model = captune.load_model("runs/NAME/model")
    model.caption("photo.jpg")

Or subclass `Captioner` or `Network`, and name it in a space as `architecture: your.module:Class`.
"""

from data.errors import CaptuneError, InputError
from models.architectures.captioner import Captioner
from models.model import Model, load_model
from models.network import ModelSpec, Network
from models.packing import State, Words
from models.settings import Options

__all__ = [
    "Captioner",
    "CaptuneError",
    "InputError",
    "Model",
    "ModelSpec",
    "Network",
    "Options",
    "State",
    "Words",
    "load_model",
]

if __name__ == "__main__":
    from search.cli import main

    raise SystemExit(main())
