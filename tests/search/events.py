"""Journal events with made-up results, for testing what is built on them."""

from models.settings import Decoding
from models.training.history import DecodingScore, Epoch
from search.record.journal import EpochEnded, TrialEnded, TrialStarted
from search.space.parameter_space import Point


def started(trial, point=None):
    point = point or Point({}, {})
    return TrialStarted(trial=trial, seed=0, parameters=point.parameters, choices=point.choices)


def epoch(trial, number, objective, val_loss=None, last=False):
    result = Epoch(
        epoch=number,
        train_loss=1,
        val_loss=1 / number if val_loss is None else val_loss,
        objective=objective,
        learning_rate=0.1,
        training_seconds=1,
        validation_seconds=1,
        samples={},
    )
    return EpochEnded(
        trial=trial,
        result=result,
        last=last,
        seconds=2,
        node="n",
        device="CPU",
        worker=1,
        threads=1,
    )


def complete(trial, score):
    decodings = [DecodingScore(decoding=Decoding(), score=score)]
    return TrialEnded(trial=trial, state="complete", decodings=decodings)


def pruned(trial):
    return TrialEnded(trial=trial, state="pruned")


def failed(trial):
    return TrialEnded(trial=trial, state="failed", reason="diverged")
