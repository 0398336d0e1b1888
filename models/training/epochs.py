"""The two kinds of epoch, likelihood and self-critical, each as a series of optimizer steps.

An epoch can pause after any step, and be saved there. Its randomness comes from the seed and its
number alone, so neither a pause nor a restored checkpoint changes the weights that it ends with.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_
from torch.optim import Optimizer

from data.errors import CaptuneError
from models.batches import Batch, CaptionBatches
from models.evaluation import mean_loss
from models.network import Network
from models.settings import as_epochs
from models.training.generators import GeneratorStates, generator_states, set_generator_states
from models.training.optimization import in_precision, learning_rate, self_critical_rate, weights_of
from models.training.self_critical import SelfCritic

_STEPS_BETWEEN_CHECKS = 100
_CAPTIONS_FOR_TRAINING_LOSS = 500
_CAPTIONS_WITH_A_BASE = 40  # Each takes a hundred times as long.


class DivergedError(CaptuneError):
    """A loss has become infinite, NaN or too high to come back from."""

    def __init__(self, epoch: int, which: str, loss: float, rate: str = "learning_rate") -> None:
        super().__init__(
            f"Training diverged in epoch {epoch}: the {which} loss is {loss:.3g}. "
            f"Try a lower {rate}."
        )


@dataclass
class RunningEpoch(ABC):
    """An epoch that is under way: its place among its batches, and its sums so far."""

    network: Network
    optimizer: Optimizer
    captions: CaptionBatches
    seed: int
    number: int
    steps_in_pass: int = field(init=False)
    """How many optimizer steps a whole pass over the data has."""
    rate_name: ClassVar[str]
    """The parameter that sets its learning rate."""

    def __post_init__(self) -> None:
        self.steps_done = 0
        self.seconds = 0.0
        """Spent on steps since the last validation."""
        self._parameters = self.network.spec.parameters
        self._rng = np.random.default_rng([self.seed, self.number])
        self._torch_seed = int(self._rng.integers(2**62))
        self._generators: GeneratorStates | None = None

    @property
    def length(self) -> float:
        """In epochs: 1, or less for the last of a phase whose length is not whole."""
        return left if 0 < (left := as_epochs(self._epochs_left)) < 1 else 1

    @property
    def steps(self) -> int:
        """How many optimizer steps it has in all."""
        return steps_in(self.length, self.steps_in_pass)

    @property
    def is_complete(self) -> bool:
        return self.steps_done == self.steps

    @property
    def reward(self) -> float | None:
        """The mean reward of the samples so far, in an epoch that draws any."""
        return None

    def train(
        self, most_steps: float = math.inf, should_pause: Callable[[], bool] = lambda: False
    ) -> None:
        """Take the remaining steps, or the next `most_steps`. Each is followed by the question."""
        started = time.perf_counter()
        if self._generators:
            set_generator_states(self._generators, self.network.device)
        else:
            torch.manual_seed(self._torch_seed)
        self.network.train()
        for _ in range(int(min(most_steps, self.steps - self.steps_done))):
            self._add_gradient()
            self._update()
            self.steps_done += 1
            if should_pause():
                break
        self._generators = generator_states(self.network.device)
        self.seconds += time.perf_counter() - started

    def state_dict(self) -> dict[str, Any]:
        """All that it needs to go on, beside the network and the optimizer, as JSON can hold it."""
        return {"steps": self.steps_done, "seconds": self.seconds, "generators": self._generators}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Bring an epoch that has taken no step to where the saved one stood."""
        self.steps_done, self.seconds = state["steps"], state["seconds"]
        self._generators = state["generators"]

    def train_loss(self) -> float:
        """The mean loss per word. By default it is measured on a sample of training captions."""
        sample = _CAPTIONS_WITH_A_BASE if self.network.has_base else _CAPTIONS_FOR_TRAINING_LOSS
        return mean_loss(self.network, self.captions, sample)

    @abstractmethod
    def rate_at(self, step: int) -> float:
        """The learning rate of one of this epoch's steps, counted from 0."""

    @property
    @abstractmethod
    def _epochs_left(self) -> float:
        """Those that its phase had left when it began."""

    @abstractmethod
    def _add_gradient(self) -> None:
        """Run the forward and backward passes of the next batch."""

    def _update(self) -> None:
        rate = self.rate_at(self.steps_done)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        if self._parameters.gradient_clip:
            clip_grad_norm_(weights_of(self.optimizer), self._parameters.gradient_clip)
        self.optimizer.step()
        self.network.zero_grad()


class LikelihoodEpoch(RunningEpoch):
    """One pass over the training captions, minimizing their cross-entropy (teacher forcing)."""

    rate_name = "learning_rate"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.steps_in_pass = self.captions.batch_count(self._parameters.batch_size)
        self._batches = self.captions.in_parts(self._parameters.batch_size, self._rng)
        self._total_loss = torch.zeros((), dtype=torch.float64, device=self.network.device)
        self._words = 0

    @property
    def length(self) -> float:
        """With a `max_epochs` of 0 it takes no step, and only has the initial weights validated."""
        return super().length if self._parameters.max_epochs else 0

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"loss": self._total_loss.item(), "words": self._words}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        size = self._parameters.batch_size
        self._batches = self.captions.in_parts(size, self._rng, first=self.steps_done)
        self._total_loss.fill_(state["loss"])
        self._words = state["words"]

    def train_loss(self) -> float:
        """The mean loss per word of the batches so far."""
        if not self._words:
            return super().train_loss()
        if not math.isfinite(total := self._total_loss.item()):
            raise DivergedError(self.number, "training", total)
        return total / self._words

    def rate_at(self, step: int) -> float:
        steps = self.steps_in_pass
        return learning_rate(self._parameters, self.number - 1 + step / steps, 1 / steps)

    @property
    def _epochs_left(self) -> float:
        return self._parameters.max_epochs - (self.number - 1)

    def _add_gradient(self) -> None:
        parts = next(self._batches)
        self._total_loss += backpropagate(self.network, *parts)
        self._words += sum(len(part.targets) for part in parts)
        # Reading the loss would make the host wait for a GPU, so there only validation checks it.
        if self.steps_done % _STEPS_BETWEEN_CHECKS == 0 and self._total_loss.is_cpu:
            self.train_loss()  # Raises if training has diverged.


@dataclass
class SelfCriticalEpoch(RunningEpoch):
    """One pass over the training images, raising the reward of captions sampled for them."""

    critic: SelfCritic
    earlier: int
    """The number of self-critical epochs before this one."""
    rate_name = "self_critical_learning_rate"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._batches = self.critic.batches(self._parameters.batch_size, self._rng)
        self.steps_in_pass = len(self._batches)
        self._rewards: list[float] = []

    def state_dict(self) -> dict[str, Any]:
        own = {"rewards": self._rewards, "sampler": self._rng.bit_generator.state}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._rewards, self._rng.bit_generator.state = list(state["rewards"]), state["sampler"]

    @property
    def reward(self) -> float:
        return fmean(self._rewards, [len(images) for images in self._batches[: self.steps_done]])

    def rate_at(self, step: int) -> float:
        return self_critical_rate(self._parameters, self.earlier + step / self.steps_in_pass)

    @property
    def _epochs_left(self) -> float:
        return self._parameters.self_critical_epochs - self.earlier

    def _add_gradient(self) -> None:
        self._rewards.append(self.critic.add_gradient(self._batches[self.steps_done], self._rng))


def backpropagate(network: Network, *parts: Batch) -> Tensor:
    """Add the gradient of a batch's mean loss per word, part by part. Returns its summed loss."""
    words, losses = sum(len(part.targets) for part in parts), []
    for part in parts:
        with in_precision(network):
            loss = network.loss(part.features, part.words, part.targets)
        (loss / words).backward()
        losses.append(loss.detach())
    return sum(losses[1:], start=losses[0])


def steps_in(epochs: float, steps_in_pass: int) -> int:
    """The first step by which `epochs` epochs are done."""
    return math.ceil(as_epochs(epochs * steps_in_pass))  # In floats, 0.07 * 100 is over 7.
