"""A GPU and what became of its test step. This module needs no torch."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from data.errors import MachineError
from models.gpu import nvml

_TEST_SECONDS = 180
CONTEXT_BYTES = 2**30
"""About what a process takes of a GPU before it holds any tensor."""
DRIVER_REMEDY = "See what `nvidia-smi` says there: the driver may need a restart."
ON_THE_CPU = "Or set CUDA_VISIBLE_DEVICES= to use the CPU."


class GpuError(MachineError):
    """The card is at fault, and the process that met this must not use it again."""


@dataclass(frozen=True)
class Card:
    id: str
    """As CUDA_VISIBLE_DEVICES names it."""
    name: str
    driver: str
    free_bytes: int = 0
    deviation: float = 0
    """How far the step's results were from the CPU's, as a share of their size."""
    fault: str = ""
    """Why it cannot train, and the remedy, in whole sentences."""

    @classmethod
    def listed_as(cls, card_id: str, fault: str = "") -> "Card":
        return cls(card_id, nvml.card_name(card_id), nvml.driver_name(), fault=fault)

    def __str__(self) -> str:
        return f"GPU {self.id} ({self.name}, {self.driver})"

    @property
    def complaint(self) -> str:
        return f"{self} cannot train. {self.fault}"


def visible_ids(count: int) -> list[str]:
    """The names of this process's first `count` GPUs."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(number) for number in range(count)]


def try_cards(ids: Sequence[str]) -> list[Card]:
    """Run the test step on each in a new process, so that this one holds none of their memory."""
    with ThreadPoolExecutor(max(1, len(ids))) as pool:
        return list(pool.map(_try_card, ids))


def _try_card(card_id: str) -> Card:
    paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
    environment = {
        "CUDA_VISIBLE_DEVICES": card_id,
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }
    try:
        printed = subprocess.run(
            [sys.executable, "-P", "-m", "models.gpu.step"],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=_TEST_SECONDS,
            check=True,
        ).stdout
        return Card(**json.loads(printed.splitlines()[-1]))
    except subprocess.TimeoutExpired:
        cause = f"A training step did not end within {_TEST_SECONDS} seconds."
    except subprocess.CalledProcessError as error:
        last_words = error.stderr.strip().rpartition("\n")[2]
        cause = f"A training step ended its process with status {error.returncode} ({last_words})."
    return Card.listed_as(card_id, fault=f"{cause} {DRIVER_REMEDY}")
