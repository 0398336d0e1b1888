"""What a space means on its data: how long captions may be, and what is refused there."""

import pytest

from data.errors import InputError
from data.store.stores import Stores
from search.constraints.data_checks import check_fit
from search.constraints.limits import constraints_on
from search.space.loading import fit_space, load_space
from tests.helpers import ROOT, captions_of, make_store, read_json, space_from, write_space

LONG = " ".join(f"word{number}" for number in range(30))
ONE = """
finalists: none
parameters: {hidden_size: 32, learning_rate: 0.05, max_epochs: 25, patience: none}
"""


@pytest.fixture(scope="module")
def long_store(tmp_path_factory):
    """Captions of 30 words, with one stray of 90 in training and one of 60 in the test split."""
    train = [[LONG] * 20] * 6 + [[" ".join([LONG] * 3)]]
    test = [[LONG], [f"{LONG} {LONG}"]]
    return make_store(
        tmp_path_factory.mktemp("long") / "s", train=train, val=[[LONG]] * 2, test=test
    )


@pytest.mark.parametrize(
    ("typed", "lengths"),
    [("{}", 30), ("{max_length: Auto}", 30), ("{max_length: [8, auto, 30]}", [8, 30])],
)
def test_auto_has_room_for_nearly_all_training_captions(long_store, tmp_path, typed, lengths):
    space = space_from(tmp_path, f"parameters: {{}}\ndecoding: {typed}")
    constraints = constraints_on(space, Stores(long_store))
    assert constraints.space.to_plain()["decoding"]["max_length"] == lengths
    assert constraints.profiler.decoding.max_length == 30


def test_a_dry_run_gives_the_length_once_the_captions_are_known(long_store, tmp_path, captune):
    space = write_space(tmp_path, "parameters: {}")
    for data, length in {long_store.path: 30, "demo": 20, "coco2014": "auto"}.items():
        printed = captune("run", space, "--data", data, "--dry-run").succeeded().out
        assert f"max_length: {length}\n" in printed


def test_a_search_and_its_model_write_whole_captions(long_store, tmp_path, search_here, captune):
    flags = (write_space(tmp_path, ONE), "--data", long_store.path, "--out", run := tmp_path / "r")
    search_here(*flags, cwd=tmp_path).succeeded()
    assert captions_of(run) == [LONG, LONG]
    assert LONG in captune("caption", run / "model", "--data", long_store.path).succeeded().out
    assert load_space(run / "best_config.yaml").max_length == 30
    assert read_json(run / "run.json")["space"]["decoding"]["max_length"] == 30


def test_a_stored_run_keeps_its_twenty(before_3, long_store):
    space = fit_space(load_space(before_3 / "space.yaml"), Stores(long_store), before_3 / "run")
    assert space.max_length == 20


def test_a_papers_length_must_be_asked_for_where_it_cuts_most_captions(long_store, demo_store):
    def length_on(store, *overrides):
        return fit_space(load_space(ROOT / "spaces/lstm.yaml", overrides), Stores(store)).max_length

    with pytest.raises(InputError, match="max_length=auto"):
        length_on(long_store)
    assert length_on(long_store, "decoding.max_length=auto") == 30
    assert length_on(long_store, "decoding.max_length=20") == length_on(demo_store) == 20


@pytest.mark.parametrize(
    ("thresholds", "objective", "is_refused"),
    [
        ("[1, 2]", "loss", True),
        ("{low: 1, high: 3}", "loss", True),
        ("[2, 3]", "loss", False),
        ("[1, 2]", "cider", False),
    ],
)
def test_the_loss_never_ranks_different_vocabularies(tmp_path, thresholds, objective, is_refused):
    captions = [["a dog"] * 3, ["a cat"]]
    stores = Stores(make_store(tmp_path / "s", train=captions, val=captions, test=captions))
    text = f"objective: {objective}\nparameters: {{min_token_count: {thresholds}}}"
    if is_refused:
        with pytest.raises(InputError, match=r"vocabularies differ.*min_token_count=1"):
            check_fit(space_from(tmp_path, text), stores)
    else:
        assert check_fit(space_from(tmp_path, text), stores).hash == stores.first.content_hash


@pytest.mark.parametrize("name", ["coco2014", "flickr8k"])
@pytest.mark.parametrize("command", ["run", "train"])
def test_without_a_terminal_nothing_stands_in_for_an_absent_set(captune, tmp_path, command, name):
    space, out = write_space(tmp_path, f"data: {name}\nparameters: {{}}"), tmp_path / "out"
    captune(command, space, "--out", out).refused(f"captune prepare {name}", "--data demo")
    assert not out.exists()
