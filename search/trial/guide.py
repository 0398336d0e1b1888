"""The guide: a pretrained model's loss on a few validation photos.

Validating such a model costs as much as training it on as many photos, which is far more than an
early rung is worth. So within its first epoch it is compared by the guide, and only with its like.
"""

import math
from dataclasses import dataclass

import numpy as np

from models.evaluation import Evaluator
from models.training.epochs import DivergedError
from models.training.trainer import Trainer
from search.record.journal import GuideMeasured

GUIDE_PHOTOS = 16
"""So few will do, since all trials get the same ones, and the loss counts each of their tokens."""


@dataclass(frozen=True)
class Guiding:
    """What a worker needs to know to guide a trial.

    Attributes:
        latest: The trial's last guide in the journal.
        validation_seconds: What another trial's validation on this store took, or 0.
        needs_a_score: Whether a deadline must leave it validated, since none of its like is.
    """

    latest: GuideMeasured | None = None
    validation_seconds: float = 0
    needs_a_score: bool = True


def guide_share(validation_photos: int) -> float:
    """The most that a guide costs, as a share of a validation."""
    return min(1, GUIDE_PHOTOS / validation_photos)


def guide_loss(trainer: Trainer) -> float:
    """The loss per token on photos from all over the validation split. It changes no training."""
    rows = trainer.store.rows("val")
    places = np.linspace(0, len(rows) - 1, min(GUIDE_PHOTOS, len(rows))).round().astype(int)
    few = trainer.store.without(np.delete(rows, places))
    with trainer.contained():
        loss = Evaluator(trainer.network, trainer.vocabulary, few, "val", trainer.seed).loss()
    if not math.isfinite(loss):
        raise DivergedError(1, "validation", loss)
    return loss
