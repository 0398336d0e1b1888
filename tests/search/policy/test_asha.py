import pytest

from search.cluster.tune import Tuning
from search.policy.asha import AshaPruner
from search.policy.coordinator import Coordinator
from search.record.folder import RunFolder
from search.record.journal import JournalWriter
from tests.helpers import space_from
from tests.search.events import epoch, started

RULES = ("asha.watch=objective", "asha.reduction_factor=2", "asha.min_epochs=1")


def pruner(tmp_path, *overrides):
    return AshaPruner(space_from(tmp_path, "parameters: {max_epochs: 4}", *RULES, *overrides))


def test_the_worse_half_is_stopped_at_a_rung_and_not_between_rungs(tmp_path):
    asha = pruner(tmp_path)
    assert not any(asha.should_prune(epoch(1, number, 0.5)) for number in (1, 2, 3))
    assert asha.should_prune(epoch(2, 1, 0.1))
    assert not any(
        asha.should_prune(epoch(3, n, s)) for n, s in enumerate([0.6, 0.6, 0.0], start=1)
    )


@pytest.mark.parametrize(("third_epoch", "pruned"), [(0.4, True), (0.6, False)])
def test_a_first_arrival_that_was_overtaken_is_stopped_unless_it_leads(
    tmp_path, third_epoch, pruned
):
    asha = pruner(tmp_path)
    assert not any(map(asha.should_prune, [epoch(1, 1, 0.1), epoch(1, 2, 0.3), epoch(2, 1, 0.5)]))
    assert asha.should_prune(epoch(1, 3, third_epoch)) == pruned


def test_a_trial_that_has_finished_training_is_never_stopped(tmp_path):
    asha = pruner(tmp_path)
    assert not any(asha.should_prune(epoch(1, n, 0.5, last=n == 4)) for n in (1, 2, 3, 4))
    assert not asha.should_prune(epoch(2, 1, 0.1, last=True))


def test_the_loss_breaks_a_tie(tmp_path):
    asha = pruner(tmp_path)
    assert [asha.should_prune(epoch(n, 1, 0.0058, val_loss=n)) for n in (7, 8, 6)] == [0, 1, 0]


def test_a_lower_loss_is_better(tmp_path):
    asha = pruner(tmp_path, "objective=loss")
    assert [asha.should_prune(epoch(n, 1, loss)) for n, loss in enumerate([3, 2, 4])] == [0, 0, 1]


def test_an_epoch_reported_twice_is_judged_once(tmp_path):
    asha = pruner(tmp_path)
    reports = [epoch(1, 1, 0.1), epoch(2, 1, 0.9), epoch(1, 1, 0.1)]
    assert not any(map(asha.should_prune, reports))


def test_nothing_is_stopped_before_min_epochs_or_without_asha(tmp_path):
    for override in ("asha.min_epochs=2", "asha.min_epochs=9", "asha=none"):
        asha = pruner(tmp_path, override)
        assert not any(asha.should_prune(epoch(n, 1, 1 / n)) for n in (1, 2, 3))


@pytest.mark.parametrize(("counts", "pruned"), [("3", True), ("[3, 4]", False)])
def test_the_loss_is_watched_unless_vocabularies_differ(tmp_path, counts, pruned):
    asha = pruner(tmp_path, "asha.watch=loss", f"parameters.min_token_count={counts}")
    assert not asha.should_prune(epoch(1, 1, 0.1, val_loss=3))
    assert asha.should_prune(epoch(2, 1, 0.2, val_loss=4)) == pruned


def test_the_rungs_are_rebuilt_from_the_journal_and_a_lost_verdict_is_made_up(tmp_path, demo_store):
    space = space_from(tmp_path, "parameters: {layers: [1, 2, 3]}", *RULES)
    one, two, three = (started(n, point) for n, point in enumerate(space.parameters.grid(), 1))
    writer = JournalWriter((folder := RunFolder(tmp_path)).journal)
    for event in (one, two, three, epoch(1, 1, 0.9), epoch(2, 1, 0.5)):
        writer.append(event)
    coordinator = Coordinator(space, demo_store, folder, seed=0)
    tuning = Tuning(coordinator, None, None, None)
    tuning._rebuild_rungs()
    assert [coordinator.next_trial().number for _ in range(2)] == [1, 3]
    assert not tuning.take_result({"event": epoch(3, 1, 0.6)})
    assert [record.state for record in coordinator.ledger] == ["unfinished", "pruned", "pruned"]
