"""Training one configuration, an epoch at a time."""

import math
import time

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_

from data.errors import CaptuneError, InputError
from data.store import Store
from data.vocabulary import Vocabulary
from models.architectures import build_network
from models.evaluation import Evaluator
from models.hardware import default_device
from models.network import ModelSpec, Network
from models.scoring.metrics import CIDER, Metric
from models.settings import Decoding, Parameters
from models.training.batches import Batch, CaptionBatches
from models.training.history import Epoch, is_finished, kept_epoch
from models.training.optimization import build_optimizer, learning_rate

# A uniform guess among a million words has a loss of 14, so a loss this high means divergence.
_HOPELESS_LOSS = 100.0
_STEPS_BETWEEN_CHECKS = 100
_SAMPLE_CAPTIONS = 3


class DivergedError(CaptuneError):
    def __init__(self, epoch: int, which: str, loss: float) -> None:
        super().__init__(
            f"Training diverged in epoch {epoch}: the {which} loss is {loss:.3g}. "
            "Try a lower learning_rate."
        )


class Training:
    """A network on its way from initial weights to those of its best epoch.

    Each epoch's randomness comes from the seed and the epoch's number alone, so a training
    that is restored from a checkpoint goes on exactly as it would have.
    """

    def __init__(
        self,
        store: Store,
        parameters: Parameters,
        *,
        seed: int = 0,
        objective: Metric = CIDER,
        max_length: int = 20,
    ) -> None:
        self.store, self.parameters, self.seed, self.objective = store, parameters, seed, objective
        self.vocabulary = Vocabulary.from_store(store, parameters.min_token_count)
        torch.manual_seed(seed)
        spec = ModelSpec(parameters, store.manifest.encoder.feature_size, len(self.vocabulary))
        network = build_network(spec)
        require_fitting_features(type(network), store)
        network.fill_weights(self.vocabulary.tokens)
        self.network = network.to(default_device())
        if self.network.feature_mean is not None:
            self.network.feature_mean.copy_(torch.tensor(store.training_feature_mean))
        self.optimizer = build_optimizer(self.network, parameters)
        self.validation = Evaluator(self.network, self.vocabulary, store, "val", seed)
        self.history: list[Epoch] = []
        self.kept_weights: dict[str, Tensor] = {}
        self.captions = CaptionBatches(store, "train", self.vocabulary, self.network.device)
        self._greedy = Decoding(max_length=max_length)

    @property
    def finished(self) -> bool:
        return is_finished(self.history, self.parameters)

    def run_epoch(self) -> Epoch:
        """Train for one more epoch, validate, and keep the weights if they are the best so far."""
        number, started = len(self.history) + 1, time.perf_counter()
        train_loss = self.learn(number)
        trained = time.perf_counter()
        val_loss = self.validation.loss()
        if not val_loss < _HOPELESS_LOSS:
            raise DivergedError(number, "validation", val_loss)
        captions = self.validation.caption(self._greedy)
        if self.objective.judges_captions:
            objective = self.validation.score(captions, self.objective)
        else:
            objective = val_loss
        samples = zip(self.validation.images[:_SAMPLE_CAPTIONS], captions, strict=False)
        epoch = Epoch(
            epoch=number,
            train_loss=train_loss,
            val_loss=val_loss,
            objective=objective,
            learning_rate=learning_rate(self.parameters, number - 1),
            training_seconds=trained - started,
            validation_seconds=time.perf_counter() - trained,
            samples={image: self.vocabulary.text(caption) for image, caption in samples},
        )
        self.history.append(epoch)
        if kept_epoch(self.history) is epoch:
            self.kept_weights = copy_weights(self.network)
        return epoch

    def return_to_kept_epoch(self) -> None:
        self.network.load_state_dict(self.kept_weights)

    def learn(self, number: int) -> float:
        """One pass over the training captions. Returns the mean loss per word."""
        rng = np.random.default_rng([self.seed, number])
        torch.manual_seed(int(rng.integers(2**62)))
        self.network.train()
        batch_size = self.parameters.batch_size
        steps = math.ceil(len(self.captions) / batch_size)
        total, words = torch.zeros((), dtype=torch.float64, device=self.network.device), 0
        for step, batch in enumerate(self.captions.batches(batch_size, shuffle=rng)):
            for group in self.optimizer.param_groups:
                group["lr"] = learning_rate(self.parameters, number - 1 + step / steps)
            loss = self.loss(batch)
            (loss / len(batch.targets)).backward()
            if self.parameters.gradient_clip:
                clip_grad_norm_(self.network.parameters(), self.parameters.gradient_clip)
            self.optimizer.step()
            self.optimizer.zero_grad()
            total += loss.detach()
            words += len(batch.targets)
            # Reading the loss would make the host wait for a GPU, so there it is checked only after
            # the epoch.
            if step % _STEPS_BETWEEN_CHECKS == 0 and total.is_cpu and not total.isfinite():
                break
        if not total.isfinite():
            raise DivergedError(number, "training", total.item())
        return total.item() / words

    def loss(self, batch: Batch) -> Tensor:
        """A batch's summed loss, with products in the chosen precision. Weights stay in float32."""
        is_lowered = self.parameters.precision == "bfloat16"
        with torch.autocast(self.network.device.type, torch.bfloat16, enabled=is_lowered):
            return self.network.loss(batch.features, batch.words, batch.targets)


def require_fitting_features(architecture: type[Network], store: Store) -> None:
    if architecture.sees_grid:
        raise InputError(
            f"{architecture.__name__} needs a grid of patch features, but {store.path} has one "
            "vector for each image. Choose an architecture that does not set `sees_grid`."
        )


def copy_weights(network: torch.nn.Module) -> dict[str, Tensor]:
    """The weights on the CPU, each in memory of its own, as safetensors needs them."""
    return {
        name: tensor.to("cpu", copy=True).contiguous()
        for name, tensor in network.state_dict().items()
    }
