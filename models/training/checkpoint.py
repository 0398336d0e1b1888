"""Saving a training after any step, and taking it up again.

A checkpoint is one safetensors file, with no pickle. Its tensors are named:

    kept/NAME       the weights of the best epoch, once an epoch has ended
    interim/NAME    those of the latest validation, if it was inside an epoch and beat the best one
    latest/NAME     those of the last step, if training goes on and they are not the ones above
    INDEX/NAME      the optimizer's state for the weight with that index, if training goes on

Its metadata has the history, a checksum, and an `owner`: any text that tells its training from
all others. Inside an epoch it also has `running`, that epoch's state as JSON.
"""

import inspect
import json
import math
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from data.errors import MachineError, is_cuda_error, is_out_of_memory
from data.io.files import new_file
from models.evaluation import Evaluator, mean_loss
from models.history import Epoch, best_epoch
from models.migrate import migrate_checkpoint
from models.plugins import is_custom
from models.training.trainer import Trainer, copy_weights

_HISTORY = TypeAdapter(list[Epoch])
# The relative gap within which two losses count as equal, since devices round differently.
_SAME_LOSS = 2e-3
_SAME_LOSS_WITH_A_BASE = 2e-2  # One device validates it in bfloat16, and another in float32.
_CAPTIONS_IN_A_SAMPLE = 256


class LostCheckpointError(MachineError):
    """A checkpoint is missing, damaged or another training's, so its training must start over."""


@dataclass(frozen=True)
class _Saved:
    groups: dict[str, dict[str, Tensor]]
    """The tensors by the two parts of their names."""
    history: list[Epoch]
    has_checksum: bool
    running: dict[str, Any] | None


def save_checkpoint(trainer: Trainer, path: Path, owner: str = "") -> None:
    groups = {"kept": trainer.best_weights, "interim": trainer.interim_weights}
    if not trainer.finished:
        latest, best = copy_weights(trainer.network), trainer.interim_weights or groups["kept"]
        if not (best and all(torch.equal(best[name], latest[name]) for name in latest)):
            groups["latest"] = latest
        for index, moments in trainer.optimizer.state_dict()["state"].items():
            groups[str(index)] = {n: t.cpu() for n, t in moments.items() if t is not None}
    tensors = {f"{g}/{n}": t for g, group in groups.items() for n, t in group.items()}
    metadata = {"history": _HISTORY.dump_json(trainer.history).decode(), "owner": owner}
    if trainer.running:
        state = trainer.running.state_dict() | {"sample_loss": _sample_loss(trainer)}
        metadata["running"] = json.dumps(state)
    try:
        with new_file(path) as draft:
            save_file(tensors, draft, metadata | {"crc32": _checksum(tensors, metadata)})
    except (OSError, SafetensorError) as error:
        raise MachineError(
            f"{path} cannot be written ({error}). Check that disk's free space."
        ) from error


def restore_checkpoint(trainer: Trainer, path: Path, owner: str = "") -> None:
    """Bring a new `Trainer` to where the saved one stood. After an error, discard the trainer."""
    saved = _read(path, owner)
    # The tensors that were read may be backed by the file, which the next checkpoint replaces.
    groups = {g: {n: t.clone() for n, t in tensors.items()} for g, tensors in saved.groups.items()}
    trainer.history, trainer.best_weights = saved.history, groups.pop("kept", {})
    trainer.interim_weights = groups.pop("interim", {})
    latest = groups.pop("latest", trainer.interim_weights or trainer.best_weights)
    try:
        if saved.history and (not saved.has_checksum or is_custom(trainer.parameters.architecture)):
            _require_same_computation(trainer, path)
        if saved.running:  # First, since the first self-critical epoch loads the best weights.
            trainer.begin_epoch().load_state_dict(saved.running)
        trainer.network.load_state_dict(latest)
        moments = {int(index): tensors for index, tensors in groups.items()}
        trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": moments})
    except (RuntimeError, ValueError, KeyError) as error:
        if is_out_of_memory(error) or is_cuda_error(error):
            raise
        raise _mismatch_error(trainer, path, " ".join(str(error).split())) from error
    if saved.running and not math.isclose(
        _sample_loss(trainer), saved.running["sample_loss"], rel_tol=_SAME_LOSS
    ):
        raise LostCheckpointError(f"{path} was trained by code that has changed since.")


def saved_epochs(path: Path, owner: str = "") -> float:
    """The progress at a checkpoint's last validation, or 0 if it has none or is lost."""
    try:
        history = _read(path, owner).history
    except LostCheckpointError:
        return 0
    return history[-1].epoch if history else 0


def read_best_weights(path: Path, owner: str | None) -> tuple[dict[str, Tensor], list[Epoch]]:
    """The weights of a checkpoint's best validation, and its history.

    Without `owner`, it may be any training's.
    """
    if not (saved := _read(path, owner)).history:
        raise LostCheckpointError(f"{path} was saved before its first validation.")
    return saved.groups["interim"] or saved.groups["kept"], saved.history


def _sample_loss(trainer: Trainer) -> float:
    """One batch's loss, which shows edits to custom code while no validation can. Else 0."""
    if trainer.history or not is_custom(trainer.parameters.architecture):
        return 0
    with trainer.contained():
        return mean_loss(trainer.network, trainer.captions, _CAPTIONS_IN_A_SAMPLE)


def _require_same_computation(trainer: Trainer, path: Path) -> None:
    """Load a trainer's best weights, and refuse them unless they give their epoch's loss.

    This catches edits to custom code that file hashes miss: lazy imports and data files.
    """
    try:
        trainer.load_best_weights()
        with trainer.contained():
            require_loss(trainer.validation, best_epoch(trainer.history).val_loss)
    except ValueError as error:
        raise _mismatch_error(trainer, path, str(error)) from error


def require_loss(validation: Evaluator, recorded: float) -> None:
    """Raise ValueError unless the validation loss is the `recorded` one, up to rounding."""
    now = validation.loss()
    tolerance = _SAME_LOSS_WITH_A_BASE if validation.network.has_base else _SAME_LOSS
    # A network that draws random numbers even in evaluation gives no loss twice.
    if not math.isclose(now, recorded, rel_tol=tolerance) and not _is_random(validation, now):
        raise ValueError(f"the validation loss was {recorded:.4f}, and is now {now:.4f}")


def _read(path: Path, owner: str | None) -> _Saved:
    """Read and verify a checkpoint, or raise `LostCheckpointError`."""
    if not path.is_file():
        raise LostCheckpointError(f"{path} is missing.")
    try:
        with safe_open(path, framework="pt") as file:
            metadata = dict(file.metadata() or {})
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        header = migrate_checkpoint(metadata)
        history = _HISTORY.validate_python(header.history)
        running = json.loads(metadata.get("running", "null"))
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise LostCheckpointError(f"{path} is damaged, and cannot be read.") from error
    stated = metadata.pop("crc32", None)
    is_intact = not header.has_checksum or stated == _checksum(tensors, metadata)
    if not (is_intact and (history or running)):
        raise LostCheckpointError(f"{path} is damaged: its checksum is wrong.")
    if owner is not None and header.owner not in (None, owner):
        raise LostCheckpointError(f"{path} belongs to another training.")
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups[group][name] = tensor
    return _Saved(groups, history, header.has_checksum, running)


def _checksum(tensors: dict[str, Tensor], metadata: dict[str, str]) -> str:
    crc = zlib.crc32(json.dumps(metadata, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        crc = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def _is_random(validation: Evaluator, loss: float) -> bool:
    return abs(validation.loss() - loss) > _SAME_LOSS / 100


def _mismatch_error(trainer: Trainer, path: Path, cause: str) -> MachineError:
    """The error for weights that do not fit their network, or do not give their recorded loss."""
    architecture = trainer.parameters.architecture
    if not is_custom(architecture):
        return LostCheckpointError(f"{path} is damaged ({cause}).")
    file = inspect.getfile(type(trainer.network))
    # Training it again would mix the results of two versions of the code.
    return MachineError(
        f"{path} does not fit {architecture} ({cause}). If {file} or what it uses was edited, "
        "undo that or choose a new --out. If not, delete the checkpoint."
    )
