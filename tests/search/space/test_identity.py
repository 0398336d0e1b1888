"""Which configurations are the same training, and that checkpoints' owners never change."""

import shutil

import pytest
from ruamel.yaml import YAML

from data.store.stores import Stores
from models.architectures import BUILT_IN, parameters_of, with_options_of
from models.architectures.captioner import Captioner
from models.architectures.transformer import Transformer
from models.settings import Parameters
from search.constraints.limits import constraints_on
from search.scheduler.dispatcher import Dispatcher
from search.space import identity as identities
from search.space.identity import identity
from tests.helpers import TILES, make_store, read_events, read_trials, space_from, write_space
from tests.search.conftest import KNOWN, TEST
from tests.search.made_up import run_without_ray
from tests.search.simulated import Workers

pytestmark = pytest.mark.usefixtures("no_report")

SHARP = "tests.custom_networks:Sharp"
LOOKS = """
asha: none
finalists: none
parameters:
  {architecture: transformer, looks_at: [auto, vector], hidden_size: [4, 8], layers: 1,
   min_token_count: 1, max_epochs: 1}
"""
BOTH_FIRST = "start_with=[{hidden_size: 4, looks_at: auto}, {hidden_size: 4, looks_at: vector}]"


class Shallow(Transformer):
    """It inherits `layers` twice, with different defaults."""

    class Options(Captioner.Options):
        depth: int = 5


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("identity")
    grids = {"flat": None, "tiled": TILES}
    return {n: make_store(folder / n, grid, **KNOWN, test=TEST) for n, grid in grids.items()}


@pytest.fixture
def change_default(monkeypatch):
    """As a later release would."""

    def change(owner, name, value):
        monkeypatch.setattr(owner.model_fields[name], "default", value)
        with_options_of.cache_clear()

    yield change
    with_options_of.cache_clear()


@pytest.mark.parametrize(
    ("architecture", "owner", "name", "old", "new"),
    [
        ("merge", Parameters, "batch_size", 50, 64),
        ("merge", Captioner.Options, "hidden_size", 256, 512),
        ("transformer", Transformer.Options, "layers", 2, 1),
        (SHARP, Captioner.Options, "cell", "lstm", "gru"),
    ],
)
def test_a_changed_default_changes_no_identity(change_default, architecture, owner, name, old, new):
    configs = [{"architecture": architecture, name: value} for value in (old, new)]
    before = list(map(identity, configs))
    change_default(owner, name, new)
    assert parameters_of(architecture).model_fields[name].default == new
    assert list(map(identity, configs)) == before
    assert before[0] != before[1]


def test_an_old_run_goes_on_as_it_began_after_defaults_change(
    released, search_here, change_default
):
    """Its trials name `batch_size`, and predate `keep` and `warmup_epochs`."""
    shutil.copytree("run", "later")
    search_here("space.yaml", "--data", "store", "--out", "run", cwd=released).succeeded()
    for name, value in {"batch_size": 64, "keep": "objective", "warmup_epochs": 1.0}.items():
        change_default(Parameters, name, value)
    search_here("space.yaml", "--data", "store", "--out", "later", cwd=released).succeeded()
    now, later = (
        [(e["trial"], e["result"]["val_loss"]) for e in read_events(released / run, "epoch_ended")]
        for run in ("run", "later")
    )
    assert later == now


def test_an_identity_is_the_text_that_format_2_wrote():
    values = {"layers": 2, "looks_at": "auto", "keep": "objective", "max_epochs": 1, "patience": 3}
    assert identity(values | {"architecture": "transformer"}) == (
        "[('architecture', 'transformer'), ('keep', 'objective'), ('max_epochs', 1), "
        "('patience', 'none')]"
    )


@pytest.mark.parametrize("architecture", [*BUILT_IN, SHARP, f"{__name__}:Shallow"])
def test_format_2s_defaults_are_left_out_of_an_identity(architecture):
    """After changing a default, give this test the old one. The table must stay as it is."""
    fields = parameters_of(architecture).model_fields
    values = {name: field.default for name, field in fields.items()}
    named = [] if architecture == "merge" else [("architecture", architecture)]
    if architecture == "pretrained":  # Its two epochs are too few to stop early.
        named.append(("patience", "none"))
    assert identity(values | {"architecture": architecture}) == repr(named)


@pytest.mark.parametrize("architecture", BUILT_IN)
def test_every_built_in_parameter_has_a_reference_value(architecture):
    kind = parameters_of(architecture)
    tables = (identities.REFERENCE_VALUES.get(base, {}) for base in kind.__mro__)
    assert set().union(*tables) == kind.model_fields.keys()


@pytest.mark.parametrize(
    ("labels", "sets", "count"),
    [
        (["flat"], [], 2),
        (["tiled"], [], 4),
        (["tiled"], ["parameters.looks_at=[auto, grid, vector]"], 4),
        (["flat", "tiled"], [], 2 + 4),
        (["flat"], ["parameters.keep=[loss, objective]"], 2),
        (["flat"], ["parameters.keep=[loss, objective]", "parameters.max_epochs=2"], 4),
        (
            ["flat"],
            ["parameters.keep=[loss, objective]", "parameters.max_epochs=2", "objective=loss"],
            2,
        ),
    ],
)
def test_a_value_that_acts_as_another_makes_no_new_training(
    tmp_path, captune, stores, labels, sets, count
):
    flags = [f"--data={label}={stores[label].path}" for label in labels]
    flags += [f"--set={each}" for each in sets]
    shown = captune("run", write_space(tmp_path, LOOKS), "--dry-run", *flags).succeeded()
    assert f"{count} distinct trainings" in shown.err
    data = YAML().load(shown.out)["data"]
    for search in ("sampler=tpe", "sampler=grid", "finalists={top: all, seeds: 1}"):
        space = space_from(tmp_path, LOOKS, *sets, search, data=data)
        constraints = constraints_on(space, Stores({label: stores[label] for label in labels}))
        assert len(Workers(Dispatcher(constraints, 0)).run().trainings) == count


@pytest.mark.parametrize("search", ["sampler=grid", "finalists={top: all, seeds: 1}"])
def test_a_run_that_has_one_training_twice_goes_on_to_the_rest(
    tmp_path, stores, monkeypatch, search
):
    def run(*sets):
        out = run_without_ray(tmp_path / "run", stores["flat"], search, *sets, text=LOOKS)
        started = (event["parameters"] for event in read_events(out, "trial_started"))
        return [(values["hidden_size"], values["looks_at"]) for values in started]

    with monkeypatch.context() as patch:  # As format 2 was first written.
        patch.setattr("search.space.Space.on", lambda space, _: space)
        first = run("trials=2", BOTH_FIRST)
    assert first == [(4, "auto"), (4, "vector")]
    *same, (size, _) = run(BOTH_FIRST)
    assert (same, size) == (first, 8)


def test_reuse_takes_a_value_that_acts_as_another_with_its_weights(tmp_path, stores):
    def run(name, store, looks_at, reuse=()):
        sets = f"parameters.looks_at={looks_at}", "parameters.hidden_size=4"
        return run_without_ray(tmp_path / name, stores[store], *sets, text=LOOKS, reuse=reuse)

    earlier = run("earlier", "tiled", "auto")
    same, other = (
        run("same", "tiled", "grid", [earlier]),
        run("other", "tiled", "vector", [earlier]),
    )
    assert [event["reused_from"] for event in read_events(same, "epoch_ended")] == ["earlier"]
    assert [event["reused_from"] for event in read_events(other, "epoch_ended")] == [""]
    assert read_trials(same) == read_trials(earlier)
