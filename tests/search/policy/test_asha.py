import random
from types import SimpleNamespace

import pytest
from ray.tune.schedulers import ASHAScheduler, TrialScheduler

from search.policy.asha import Rungs
from search.record.ledger import Ledger
from tests.helpers import space_from
from tests.search.events import epoch, started

RULES = ("asha.watch=objective", "asha.reduction_factor=2", "asha.min_epochs=1")


def judge(tmp_path, *overrides):
    """A function that adds an epoch to a ledger, and says whether ASHA stops its trial."""
    space = space_from(tmp_path, "parameters: {max_epochs: 4}", *RULES, *overrides)
    rungs = Rungs(space, space.asha, ledger := Ledger(space.objective))

    def stops(report):
        if report.key not in ledger:
            ledger.apply(started(report.trial))
        ledger.apply(report)
        return rungs.stops(ledger[report.key])

    return stops


def test_the_worse_half_is_stopped_at_a_rung_and_not_between_rungs(tmp_path):
    stops = judge(tmp_path)
    assert not any(stops(epoch(1, number, 0.5)) for number in (1, 2, 3))
    assert stops(epoch(2, 1, 0.1))
    assert not any(stops(epoch(3, n, s)) for n, s in enumerate([0.6, 0.6, 0.0], start=1))


@pytest.mark.parametrize(("third_epoch", "pruned"), [(0.4, True), (0.6, False)])
def test_a_first_arrival_that_was_overtaken_is_stopped_unless_it_leads(
    tmp_path, third_epoch, pruned
):
    stops = judge(tmp_path)
    assert not any(map(stops, [epoch(1, 1, 0.1), epoch(1, 2, 0.3), epoch(2, 1, 0.5)]))
    assert stops(epoch(1, 3, third_epoch)) == pruned


def test_a_trial_that_has_finished_training_is_never_stopped(tmp_path):
    stops = judge(tmp_path)
    assert not any(stops(epoch(1, n, 0.5, last=n == 4)) for n in (1, 2, 3, 4))
    assert not stops(epoch(2, 1, 0.1, last=True))


def test_the_loss_breaks_a_tie(tmp_path):
    stops = judge(tmp_path)
    assert [stops(epoch(n, 1, 0.0058, val_loss=n)) for n in (7, 8, 6)] == [0, 1, 0]


def test_a_lower_loss_is_better(tmp_path):
    stops = judge(tmp_path, "objective=loss")
    assert [stops(epoch(n, 1, loss)) for n, loss in enumerate([3, 2, 4])] == [0, 0, 1]


def test_an_epoch_reported_twice_is_judged_once(tmp_path):
    stops = judge(tmp_path)
    reports = [epoch(1, 1, 0.1), epoch(2, 1, 0.9), epoch(1, 1, 0.1)]
    assert not any(map(stops, reports))


def test_nothing_is_stopped_before_min_epochs(tmp_path):
    for override in ("asha.min_epochs=2", "asha.min_epochs=9"):
        stops = judge(tmp_path, override)
        assert not any(stops(epoch(n, 1, 1 / n)) for n in (1, 2, 3))


@pytest.mark.parametrize(("counts", "pruned"), [("3", True), ("[3, 4]", False)])
def test_the_loss_is_watched_unless_vocabularies_differ(tmp_path, counts, pruned):
    stops = judge(tmp_path, "asha.watch=loss", f"parameters.min_token_count={counts}")
    assert not stops(epoch(1, 1, 0.1, val_loss=3))
    assert stops(epoch(2, 1, 0.2, val_loss=4)) == pruned


@pytest.mark.parametrize(("first", "factor"), [(1, 2), (1, 4), (2, 3)])
def test_the_verdicts_at_rungs_are_those_of_rays_asha(tmp_path, monkeypatch, first, factor):
    monkeypatch.setattr(Rungs, "_was_overtaken", lambda *_: False)  # Ray has no such rule.
    stops = judge(tmp_path, f"asha.min_epochs={first}", f"asha.reduction_factor={factor}")
    rays = ASHAScheduler("epoch", "score", "max", 21, first, factor)
    rng, done, verdicts = random.Random(0), dict.fromkeys(range(1, 100), 0), []
    while done:
        number, score = rng.choice(list(done)), rng.random()
        done[number] += 1
        rays.on_trial_add(None, trial := SimpleNamespace(trial_id=number))
        theirs = rays.on_trial_result(None, trial, {"epoch": done[number], "score": score})
        verdicts.append(stops(epoch(number, done[number], score)))
        assert verdicts[-1] == (theirs == TrialScheduler.STOP)
        if verdicts[-1] or done[number] == 20:
            del done[number]
    assert 50 < sum(verdicts) < 99
