"""Training one configuration: its steps, its validations, and the weights of its best epoch."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property, partial

import torch
from torch import Tensor

from data.store.reader import WATCHED_IMAGES, Store
from data.store.vocabulary import Tokenizer
from models.architectures import build_network, require_fitting_features, spec_for, tokenizer_of
from models.batches import CaptionBatches
from models.device.hardware import default_device
from models.evaluation import Evaluator
from models.global_state import running_network
from models.history import (
    Epoch,
    best_epoch,
    epoch_ends,
    is_finished,
    is_past_likelihood,
    likelihood_epochs,
    self_critical_count,
)
from models.layers.features import FeatureNorm
from models.metrics.coco import unfinished_share
from models.metrics.registry import CIDER, Metric
from models.metrics.scores import Sentence
from models.network import Network
from models.plugins import is_custom
from models.preset_weights import build_noting_presets
from models.settings import EPOCH_DECIMALS, Decoding, Parameters, as_epochs
from models.training.epochs import (
    DivergedError,
    LikelihoodEpoch,
    RunningEpoch,
    SelfCriticalEpoch,
    steps_in,
)
from models.training.optimization import build_optimizer, weights_of
from models.training.self_critical import SelfCritic, self_critical_steps

# A uniform guess among a million words has a loss of 14, so a loss this high means divergence.
_HOPELESS_LOSS = 100.0


class Trainer:
    """Trains a network from its initial weights, and keeps the weights of its best epoch.

    Likelihood epochs come first. Any self-critical ones then go on from the best weights so far.
    Progress is counted in optimizer steps: `train_until` may stop at any of them, and `validate`
    scores the weights as they are. Where it stops has no effect on the weights that it ends with,
    nor on the validations at the epochs' ends.
    """

    def __init__(
        self,
        store: Store,
        parameters: Parameters,
        *,
        seed: int = 0,
        objective: Metric = CIDER,
        max_length: int = 20,
        keeps_preset_weights: bool = True,
    ) -> None:
        self.store, self.parameters, self.seed, self.objective = store, parameters, seed, objective
        self.vocabulary = tokenizer_of(parameters, store)
        network = initial_network(parameters, store, self.vocabulary, seed, keeps_preset_weights)
        self.network = network.to(default_device())
        self.network.load_base()
        self.validation = Evaluator(self.network, self.vocabulary, store, "val", seed)
        self.history: list[Epoch] = []
        self.best_weights: dict[str, Tensor] = {}
        """Those at the end of the best epoch."""
        self.interim_weights: dict[str, Tensor] = {}
        """Those of the latest validation, if that was an interim one and beat the best epoch."""
        self.captions = CaptionBatches(store, "train", self.vocabulary, self.network)
        self.likelihood_optimizer = build_optimizer(self.network, parameters)
        self.running: RunningEpoch | None = None
        """The epoch that has begun, and whose end `history` does not hold yet."""
        self.scored_captions: list[Sentence] = []
        """The captions of the latest validation."""
        self.greedy = Decoding(max_length=max_length)

    @property
    def finished(self) -> bool:
        return is_finished(self.history, self.parameters)

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        """The optimizer that takes the next step."""
        return self._reward_optimizer if self._is_self_critical else self.likelihood_optimizer

    @property
    def step(self) -> int:
        """The number of optimizer steps taken so far."""
        return self.step_at(self._epochs_ended) + (self.running.steps_done if self.running else 0)

    @property
    def progress(self) -> float:
        """The epochs trained so far, rounded down to the decimals that tell steps apart."""
        if not (running := self.running):
            return self._epochs_ended
        if running.is_complete:
            return self.epoch_end
        scale: int = 10 ** min(EPOCH_DECIMALS, len(str(running.steps_in_pass)))
        share = running.steps_done * scale // running.steps_in_pass / scale
        return as_epochs(self._epochs_ended + share)

    @property
    def epoch_end(self) -> float:
        """The progress at which the running epoch ends."""
        assert self.running
        return as_epochs(self._epochs_ended + self.running.length)

    def step_at(self, epochs: float) -> int:
        """The first step by which `epochs` epochs are done, which may be a fraction.

        A self-critical epoch has its own number of steps. Those epochs are taken to begin after
        `max_epochs`, unless early stopping has already ended the likelihood epochs.
        """
        size, likelihood = self.parameters.batch_size, epochs
        if self._is_self_critical:
            likelihood = min(epochs, likelihood_epochs(self.history)[-1].epoch)
        elif self.parameters.self_critical_epochs:
            likelihood = min(epochs, self.parameters.max_epochs)
        steps = steps_in(likelihood, self.captions.batch_count(size))
        if self_critical := as_epochs(epochs - likelihood):
            steps += steps_in(self_critical, self_critical_steps(self.captions, size))
        return steps

    def begin_epoch(self) -> RunningEpoch:
        """Begin the next epoch, unless one is running. Returns the running one."""
        self.running = self.running or self._next_epoch()
        return self.running

    def train_until(self, step: int, should_pause: Callable[[], bool] = lambda: False) -> None:
        """Train until `step` steps are done in all, it is finished, or it `should_pause`.

        That is asked after each step. Each epoch's end that it goes past is validated, since that
        decides what comes next. An epoch that ends at `step` itself is left for `validate`.
        """
        while self.step < step and not self.finished:
            if (running := self.begin_epoch()).is_complete:
                self.validate()
                continue
            with self.contained():
                running.train(step - self.step, should_pause)
            if should_pause():
                return

    def validate(self, progress: float | None = None) -> Epoch:
        """Score the weights on the validation split, once for each progress, into `history`.

        At an epoch's end the weights are kept if they are the best so far. Inside an epoch the
        validation is an interim one, whose weights are kept only until the next validation.

        Args:
            progress: What to record it under, such as a rung that lies between two steps.
        """
        progress = self.progress if progress is None else progress
        if self.history and progress <= self.history[-1].epoch:
            return self.history[-1]
        running = self.begin_epoch()
        with self.contained():
            self.history.append(epoch := self._score(running, progress))
        weights = copy_weights(self.network) if epoch.is_best else {}
        if epoch.interim:
            self.interim_weights, running.seconds = weights, 0
        else:
            self.best_weights = weights or self.best_weights
            self.interim_weights, self.running = {}, None
        return epoch

    def run_epoch(self) -> Epoch:
        """Train to the next end of an epoch, and validate there."""
        running = self.begin_epoch()
        with self.contained():
            running.train()
        return self.validate()

    def contained(self) -> AbstractContextManager[None]:
        """For a block that runs the network, whose code may change or draw on global state."""
        seed = hash((self.seed, self.step)) % 2**32
        return running_network(self.parameters.architecture, seed)

    def load_best_weights(self) -> None:
        """Load the weights of `best_epoch(history)`."""
        self.network.load_state_dict(self.interim_weights or self.best_weights)

    def likelihood_epoch(self, number: int) -> LikelihoodEpoch:
        optimizer = self.likelihood_optimizer
        return LikelihoodEpoch(self.network, optimizer, self.captions, self.seed, number)

    def self_critical_epoch(self, number: int) -> SelfCriticalEpoch:
        critic = SelfCritic(self.network, self.captions, self.greedy.max_length)
        optimizer, earlier = self._reward_optimizer, self_critical_count(self.history)
        return SelfCriticalEpoch(
            self.network, optimizer, self.captions, self.seed, number, critic, earlier
        )

    @property
    def _is_self_critical(self) -> bool:
        """Whether the first epoch that has not ended is a self-critical one."""
        chosen = self.parameters
        return chosen.self_critical_epochs > 0 and is_past_likelihood(self.history, chosen)

    @cached_property
    def _reward_optimizer(self) -> torch.optim.Optimizer:
        """Always Adam, whose steps do not depend on the scale of the reward's gradient."""
        return torch.optim.Adam(weights_of(self.likelihood_optimizer), fused=True)

    @property
    def _epochs_ended(self) -> float:
        return next((epoch.epoch for epoch in reversed(self.history) if not epoch.interim), 0)

    def _next_epoch(self) -> RunningEpoch:
        number = len(epoch_ends(self.history)) + 1
        if not self._is_self_critical:
            return self.likelihood_epoch(number)
        if not self_critical_count(self.history):
            self.load_best_weights()
            self.likelihood_optimizer.state.clear()  # Frees its memory.
        return self.self_critical_epoch(number)

    def _score(self, running: RunningEpoch, progress: float) -> Epoch:
        """Validate the weights as they are: the loss, and the objective of greedy captions."""
        started = time.perf_counter()
        train_loss = running.train_loss()  # On a GPU this waits for the last steps to finish.
        trained = time.perf_counter()
        val_loss = self.validation.loss()
        if not val_loss < _HOPELESS_LOSS:
            raise DivergedError(running.number, "validation", val_loss, running.rate_name)
        captions = self.scored_captions = self.validation.caption(self.greedy)
        captioned = time.perf_counter()
        if self.objective.judges_captions:
            objective = self.validation.score(captions, self.objective)
        else:
            objective = val_loss
        metric_seconds = time.perf_counter() - captioned
        samples = zip(self.validation.images[:WATCHED_IMAGES], captions, strict=False)
        return Epoch(
            epoch=progress,
            train_loss=train_loss,
            val_loss=val_loss,
            objective=objective,
            learning_rate=running.rate_at(0),
            training_seconds=running.seconds + trained - started,
            validation_seconds=time.perf_counter() - trained,
            samples={image: self.vocabulary.text(caption) for image, caption in samples},
            is_best=self._beats_best_epoch(val_loss, objective),
            self_critical=self._is_self_critical,
            reward=running.reward,
            unfinished_share=unfinished_share(captions),
            words_used=len({word for caption in captions for word in caption}),
            interim=progress < self.epoch_end,
            metric_seconds=metric_seconds,
        )

    def _beats_best_epoch(self, val_loss: float, objective: float) -> bool:
        if not (ended := epoch_ends(self.history)):
            return True
        best, signed_score = best_epoch(ended), self.objective.signed_score
        # Self-critical epochs trade the loss for better captions, so the loss cannot judge them.
        if self.parameters.keep == "loss" and not self._is_self_critical:
            return val_loss < best.val_loss
        return (signed_score(objective), -val_loss) > (signed_score(best.objective), -best.val_loss)


def copy_weights(network: torch.nn.Module) -> dict[str, Tensor]:
    """The weights on the CPU, each in memory of its own, as safetensors needs them."""
    weights = network.state_dict()
    return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in weights.items()}


def initial_network(
    parameters: Parameters,
    store: Store,
    vocabulary: Tokenizer,
    seed: int,
    keeps_preset_weights: bool = True,
) -> Network:
    """A network on the CPU, with its initial weights and the statistics of the training features.

    Without `keeps_preset_weights`, `init` also overwrites what a custom `__init__` has set.
    """
    require_fitting_features(parameters, store)
    build = partial(build_network, spec_for(parameters, store.manifest.encoder, len(vocabulary)))
    with running_network(parameters.architecture, seed):
        if keeps_preset_weights and is_custom(parameters.architecture):
            network, masks = build_noting_presets(build)
            network.preset_masks = masks
        else:
            network = build()
        if torch.initial_seed() != seed:  # Its own seed would make all retrainings start alike.
            torch.manual_seed(seed)
        network.fill_weights(vocabulary.tokens)
    if network.feature_mean is not None:
        network.feature_mean.copy_(torch.tensor(store.training_feature_mean))
    for module in network.modules():
        if isinstance(module, FeatureNorm):
            module.measure(store)
    return network
