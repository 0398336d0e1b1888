"""What `captune check` asks of each node, beyond what a run asks."""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil

from data.cache import cache_folder
from models.gpu.step import training_step
from models.hardware import use_threads
from models.scoring.java import JavaError, first_complaint, java_command

_JAVA_SECONDS = 60


@dataclass(frozen=True)
class Vitals:
    free_disk: dict[Path, int]
    free_memory: int
    java: str
    cpu_loss: float
    """Of the test step on the CPU."""


def take_vitals(*other_folders: Path) -> Vitals:
    use_threads(1)
    folders = (*other_folders, Path(tempfile.gettempdir()), cache_folder().absolute())
    return Vitals(
        {folder: _free_disk(folder) for folder in folders},
        psutil.virtual_memory().available,
        _java(),
        float(training_step("cpu")[0]),
    )


def _free_disk(folder: Path) -> int:
    return shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free


def _java() -> str:
    try:
        command = java_command("-version")
        answer = subprocess.run(command, capture_output=True, timeout=_JAVA_SECONDS)
        if answer.returncode:
            raise JavaError(first_complaint(answer.stdout + answer.stderr))
    except (JavaError, OSError, subprocess.TimeoutExpired) as error:
        return f"none that works ({error}), so METEOR and --tokenizer ptb cannot run here"
    return first_complaint(answer.stderr)
