"""`finalists: auto`, `trials: auto` and `portfolio`."""

import json
import math

import pytest

from data.errors import InputError
from data.store.stores import Stores
from search.constraints.checker import Constraints
from search.record.description import DataRecord
from search.record.folder import open_run
from search.space.document import to_yaml
from search.space.fitting import Compute
from search.space.loading import fit_space, load_space
from tests.helpers import read_json, space_from

ENDLESS = "parameters: {learning_rate: {low: 1e-3, high: 1e-2}}"


@pytest.mark.parametrize(
    ("sets", "plain"),
    [
        ([], "auto"), (["finalists=Auto"], "auto"), (["finalists={}"], "auto"),
        (["finalists=none"], "none"), (["finalists.top=2"], {"top": 2, "seeds": 3}),
        (["finalists=auto", "finalists.seeds=3"], {"top": 3, "seeds": 3}),
    ],
)  # fmt: skip
def test_finalists_are_auto_unless_top_or_seeds_is_given(tmp_path, sets, plain):
    space = space_from(tmp_path, ENDLESS, *sets)
    assert (space.to_plain()["finalists"], space.has_auto_finalists) == (plain, plain == "auto")
    if plain == "auto":
        assert (space.finalists.top, space.finalists.seeds) == (3, 3)


@pytest.mark.parametrize(
    ("setting", "words"), [("finalists=3", "auto, none"), ("portfolio=maybe", "boolean")]
)
def test_other_values_are_refused(tmp_path, setting, words):
    with pytest.raises(InputError, match=words):
        space_from(tmp_path, ENDLESS, setting)


@pytest.mark.parametrize(
    ("sets", "seconds", "most"),
    [
        ([], None, 40), ([], 60, math.inf), (["trials=auto"], 60, math.inf),
        (["trials=40"], 60, 40), (["parameters.learning_rate=[0.1, 0.2]"], 60, 2),
        (["parameters.learning_rate.step=1e-4", "sampler=grid", "trials=auto"], None, 91),
    ],
)  # fmt: skip
def test_only_the_deadline_ends_a_search_that_states_no_trials(tmp_path, sets, seconds, most):
    space = fit_space(space_from(tmp_path, ENDLESS, *sets), None, None, Compute(seconds))
    assert Constraints(space).most_trials == most
    as_sent_to_a_cluster = space_from(tmp_path, to_yaml(space.to_plain()))
    assert (
        Constraints(fit_space(as_sent_to_a_cluster, None, None, Compute(seconds))).most_trials
        == most
    )


def test_a_run_goes_on_with_another_budget_or_none(tmp_path, demo_store):
    for seconds, stored in ((60, "auto"), (None, 40), (600, "auto")):
        space = fit_space(
            space_from(tmp_path, ENDLESS), None, run := tmp_path / "run", Compute(seconds)
        )
        with open_run(run, space, DataRecord.of(Stores(demo_store)), seed=0):
            assert read_json(run / "run.json")["space"]["trials"] == stored


def test_a_stored_run_has_no_portfolio_and_keeps_its_trials_and_finalists(before_3):
    typed = load_space(before_3 / "space.yaml").document.content
    unstated = {key: typed[key] for key in typed.keys() - {"trials", "finalists"}}
    space = fit_space(
        space_from(before_3, json.dumps(unstated)), None, before_3 / "run", Compute(60)
    )
    assert not any([space.plan.portfolio, space.runs_to_deadline, space.has_auto_finalists])
    assert (space.plan.trials, space.finalists.top, space.finalists.seeds) == (40, 3, 3)
