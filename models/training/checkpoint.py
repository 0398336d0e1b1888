"""Saving a training between epochs, and taking it up again. One safetensors file, no pickle."""

from collections import defaultdict
from pathlib import Path

from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from data.errors import MachineError
from data.files import new_file
from models.training.history import Epoch, kept_epoch
from models.training.loop import Training, copy_weights

_HISTORY = TypeAdapter(list[Epoch])


def save_checkpoint(training: Training, path: Path) -> None:
    tensors = {f"kept/{name}": tensor for name, tensor in training.kept_weights.items()}
    if not training.finished:
        if kept_epoch(training.history) is not training.history[-1]:
            tensors |= {f"latest/{n}": t for n, t in copy_weights(training.network).items()}
        for index, moments in training.optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{n}": t.cpu() for n, t in moments.items() if t is not None}
    try:
        with new_file(path) as draft:
            save_file(tensors, draft, {"history": _HISTORY.dump_json(training.history).decode()})
    except (OSError, SafetensorError) as error:
        raise MachineError(f"{path} cannot be written ({error}).") from error


def saved_epochs(path: Path) -> int:
    """How far a checkpoint got: 0 if it is missing or damaged."""
    try:
        with safe_open(path, framework="pt") as file:
            return len(_HISTORY.validate_json(file.metadata()["history"]))
    except (OSError, SafetensorError, ValueError):
        return 0


def restore_checkpoint(training: Training, path: Path) -> None:
    """Bring a new `Training` to where the one that was saved stood."""
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    try:
        with safe_open(path, framework="pt") as file:
            history = _HISTORY.validate_json(file.metadata()["history"])
            for key in file.keys():  # noqa: SIM118 (the file is not iterable)
                group, _, name = key.partition("/")
                groups[group][name] = file.get_tensor(key).clone()
    except (OSError, SafetensorError, ValueError) as error:
        raise MachineError(f"{path} cannot be read ({error}).") from error
    training.history = history
    training.kept_weights = groups.pop("kept")
    training.network.load_state_dict(groups.pop("latest", training.kept_weights))
    moments = {int(index): tensors for index, tensors in groups.items()}
    training.optimizer.load_state_dict(training.optimizer.state_dict() | {"state": moments})
