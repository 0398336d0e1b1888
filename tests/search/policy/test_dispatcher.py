"""Which trial, and up to which epoch: the policy's answers, as a dispatcher carries them out."""

import random

import pytest

from search.policy.dispatcher import Dispatcher
from search.policy.schedule import Policy
from search.record.journal import Key
from tests.helpers import space_from
from tests.search.events import complete, epoch

SPACE = """
asha: {min_epochs: 2, reduction_factor: 2}
finalists: {top: 1, seeds: 1}
parameters: {hidden_size: {low: 1, high: 12}, max_epochs: 5}
"""


@pytest.fixture
def start(tmp_path):
    return lambda *sets, events=(): Dispatcher(space_from(tmp_path, SPACE, *sets), 0, events)


def test_a_trial_is_assigned_up_to_the_first_rung_and_then_epoch_by_epoch(start):
    dispatcher = start()
    untils = [dispatcher.assign().until_epoch]
    for number in range(1, 5):
        assert dispatcher.take(epoch(1, number, 0.5))
        untils.append(dispatcher.running[Key(1)].until_epoch)
    assert untils == [2, 2, 3, 4, 5]


def test_without_asha_and_in_a_retraining_the_assignment_is_the_whole_training(start):
    assert start("asha=none").assign().until_epoch == 5
    (dispatcher := start("trials=1")).assign()
    for event in (epoch(1, 1, 0.5, last=True), complete(1, 0.5)):
        dispatcher.take(event)
    retraining = dispatcher.assign()
    assert (retraining.key, retraining.until_epoch) == (Key(1, 1), 5)


def test_the_policy_leaves_the_ledger_as_it_is(start):
    dispatcher = start()
    assert Policy(dispatcher.space, 0, dispatcher.ledger).next_in_search(busy=()).key == Key(1)
    assert dispatcher.ledger.events == []


def test_a_closed_search_takes_its_trials_back_after_any_epoch(start):
    (dispatcher := start()).assign()
    dispatcher.search_is_closed = True
    assert not dispatcher.take(epoch(1, 1, 0.5))
    assert (dispatcher.assign(), dispatcher.ledger[1].state) == (None, "unfinished")


def test_a_verdict_that_a_crash_kept_from_the_journal_is_made_up(start):
    before = start("asha.min_epochs=1")
    for _ in range(3):
        before.assign()
    events = [*before.ledger.events, epoch(1, 1, 0.9), epoch(2, 1, 0.5)]
    after = start("asha.min_epochs=1", events=events)
    assert [after.assign().key.trial for _ in range(2)] == [1, 3]
    assert not after.take(epoch(3, 1, 0.6))
    assert [record.state for record in after.ledger] == ["unfinished", "pruned", "pruned"]


def test_a_dispatcher_rebuilt_at_any_event_gives_the_same_verdict(start):
    rng, whole = random.Random(0), start("finalists=none")
    while True:
        while len(whole.running) < 3 and whole.assign():
            pass
        if not whole.running:
            break
        key = rng.choice(list(whole.running))
        number = len(whole.ledger[key].reports) + 1
        event = epoch(key.trial, number, rng.random(), last=number == 5)
        event = complete(key.trial, 1) if number > 5 else event
        rebuilt = start("finalists=none", events=whole.ledger.events)
        assert {rebuilt.assign().key for _ in whole.running} == set(whole.running)
        assert rebuilt.take(event) == whole.take(event)
    assert whole.ledger.counts()["pruned"] > 3
    assert whole.ledger.counts()["complete"] > 0
