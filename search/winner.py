"""Exporting the best trial of a search."""

import logging
from dataclasses import dataclass

from data.errors import CaptuneError
from models.checkpoint import CheckpointError, restore_checkpoint
from models.evaluation import DecodingScore
from models.hardware import use_threads
from models.training import Training, kept_epoch
from search.budget import Budget
from search.coordinator import Coordinator
from search.delivery import Delivery, deliver
from search.ledger import TrialRecord
from search.worker import new_training

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Winner:
    record: TrialRecord
    epoch: int
    parameter_count: int
    vocabulary_size: int
    decodings: list[DecodingScore]
    """Best first."""
    delivery: Delivery


def export_winner(coordinator: Coordinator, record: TrialRecord, budget: Budget) -> Winner:
    training = _load(coordinator, record)
    decodings = record.end.decodings if record.end else []
    if not decodings:
        options = coordinator.space.decodings
        rank = training.validation.rank_decodings
        decodings = rank(options, record.objective, budget.end_of_extras)
        if len(decodings) < len(options):
            log.warning("Time allowed %d of %d decoding options.", len(decodings), len(options))
    return Winner(
        record=record,
        epoch=kept_epoch(training.history).epoch,
        parameter_count=training.network.parameter_count,
        vocabulary_size=len(training.vocabulary),
        decodings=decodings,
        delivery=deliver(training, decodings[0].decoding, coordinator.folder.path, budget.end - 2),
    )


def _load(coordinator: Coordinator, record: TrialRecord) -> Training:
    # The trial's own thread count gives its own sums, and so its own captions to the letter.
    order = coordinator.order(record, record.reports[-1].threads)
    use_threads(order.threads)
    training = new_training(order)
    try:
        restore_checkpoint(training, order.checkpoint)
    except CheckpointError as error:
        raise CaptuneError(
            f"The weights of trial {record.number} are lost: {error} Restore that file, or train "
            "the trial's parameters, which trials.csv lists, with `captune train`."
        ) from error
    training.return_to_kept_epoch()
    return training
