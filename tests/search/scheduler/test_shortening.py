from types import SimpleNamespace

import pytest

from models.architectures import configure
from models.metrics.registry import CIDER
from search.record.state import TrialRecord, max_epochs_of
from search.scheduler.shortening import scaled, shortened
from search.space.parameters import Config
from tests.search.events import epoch, started


@pytest.mark.parametrize(
    ("before", "share", "after"),
    [
        ((30, 0), 0.42, (12, 0)),
        ((10, 0), 0.799, (7.9, 0)),
        ((10, 0), 0.3, (3, 0)),
        ((2, 0), 0.01239, (0.024, 0)),
        ((10, 4), 0.55, (5.5, 2.2)),
        ((10, 4), 0.25, (3, 0.5)),
        ((10, 4), 0.1, (1.4, 0)),
        ((2, 4), 0.5, (2, 1)),
    ],
)
def test_lengths_are_rounded_down_to_readable_numbers(before, share, after):
    names = "max_epochs", "self_critical_epochs"
    short = scaled(
        dict(zip(names, before, strict=True)) | {"self_critical_learning_rate": 1}, share
    )
    assert repr(tuple(short[name] for name in names)) == repr(after)
    assert max_epochs_of(short) <= share * sum(before) + 1e-9
    assert ("self_critical_learning_rate" in short) == (bool(after[1]) == bool(before[1]))


def test_the_warm_up_and_the_steps_keep_their_places():
    given = {"max_epochs": 12, "warmup_epochs": 0.5, "lr_scheduler": "step", "step_epochs": 4}
    short = configure(scaled(given, 0.1))
    assert (short.max_epochs, short.warmup_epochs, short.step_epochs) == (1.2, 0.05, 0.4)


def test_only_an_unscored_training_that_does_not_fit_is_shortened():
    record = TrialRecord(started(1, Config({"max_epochs": 4}, {"max_epochs": 4})), CIDER)

    def with_share(share, least=0):
        plan = SimpleNamespace(share_that_fits=lambda _: share, keeps_time_for_finalists=False)
        return shortened(record, plan, least)

    assert with_share(0.1).start.parameters == {"max_epochs": 0.4}
    assert [with_share(1), with_share(1e-5), with_share(0.3, least=0.5)] == [None] * 3
    record.add(epoch(1, 1, 0.5))
    assert with_share(0.5) is None
