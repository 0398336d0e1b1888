"""Running a job on a trial's kept weights, in this process or in another."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from data.store import Store
from data.stores import Stores
from models.training.checkpoint import LostCheckpointError, require_same_computation
from models.training.loop import Training
from search.trial.worker import Order, Storage, new_training

Answer = TypeVar("Answer")
Job = Callable[[Training], Answer]


class Scorer(Protocol):
    def __call__(self, job: Job[Answer], order: Order) -> Answer: ...


@dataclass(frozen=True)
class InThisProcess:
    stores: Stores

    def __call__(self, job: Job[Answer], order: Order) -> Answer:
        store = self.stores.used_by(order.parameters)
        # This process has the code that the run began with, whatever the files hold by now.
        return job(kept_training(replace(order, code={}), store, Storage()))


def kept_training(order: Order, store: Store, storage: Storage) -> Training:
    store.require_unchanged()
    training = new_training(order, store)
    storage.restore(training, order.checkpoint, order.owner)
    if not training.history:
        raise LostCheckpointError(f"{order.checkpoint} is missing.")
    training.return_to_kept_epoch()
    if ":" in training.parameters.architecture:
        require_same_computation(training, order.checkpoint)
    return training
