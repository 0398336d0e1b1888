"""What a run keeps from its start, when a later command continues it."""

import json

import pytest

from data.errors import InputError
from data.store.stores import Stores
from models.architectures import with_options_of
from search.record import folder
from search.record.description import DataRecord
from search.record.folder import RunFolder, open_run
from search.record.journal import JournalWriter
from search.space import loading
from search.space.loading import fit_space
from tests import custom_networks
from tests.helpers import read_json, space_from
from tests.search.events import epoch, started

SPACE = """
parameters:
  architecture: tests.custom_networks:Bigram
  optimizer: [adam, sgd]
  weight_decay: {values: [0.1, 0.2], when: {optimizer: sgd}}
"""


@pytest.fixture
def start(tmp_path, demo_store):
    def open_and_close(*overrides, text=SPACE):
        space = fit_space(space_from(tmp_path, text, *overrides), None, tmp_path / "run")
        with open_run(tmp_path / "run", space, DataRecord.of(Stores(demo_store)), seed=0):
            return space

    return open_and_close


@pytest.fixture
def change_default(monkeypatch):
    """As a later release, or a user's edit of their class, would."""

    def change(key, value):
        section, _, name = key.rpartition(".")
        usual = loading._defaults

        def defaults(fields, kept):
            found = usual(fields, kept)
            if name not in (kept.get(section, {}) if section else kept):
                (found[section] if section else found)[name] = value
            return found

        monkeypatch.setattr(loading, "_defaults", defaults)

    return change


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("objective", "bleu4"), ("trials", 7), ("sampler", "random"), ("asha.reduction_factor", 9),
        ("finalists.seeds", 9), ("parameters.patience", 9), ("parameters.width", 9),
        ("decoding.max_length", 9),
    ],
)  # fmt: skip
@pytest.mark.parametrize("version", [1, 2])
def test_a_run_keeps_the_defaults_that_it_began_with(
    start, change_default, tmp_path, caplog, key, value, version
):
    text = "finalists: {top: 3}\n" + (SPACE if version == 2 else "parameters: {}")
    as_in_version_1 = ["asha.promote=quota", "portfolio=false"]
    first = start(*as_in_version_1 if version == 1 else [], text=text).to_plain()
    if version == 1:
        written = read_json(path := tmp_path / "run" / "run.json") | {"format_version": 1}
        del written["defaults"], written["later_starts"]
        path.write_text(json.dumps(written))
        key = key.replace("width", "hidden_size")
    change_default(key, value)
    assert space_from(tmp_path, text).to_plain() != first
    with caplog.at_level("INFO", "search"):
        assert start(text=text).to_plain() == start(text=text).to_plain() == first
    assert f"(now {value})" in caplog.text
    assert read_json(tmp_path / "run" / "run.json")["format_version"] == 3


def test_the_default_behind_a_when_is_kept_too(start, change_default):
    start()
    change_default("parameters.weight_decay", 0.5)
    assert next(start().parameters.grid()).parameters["weight_decay"] == 0


@pytest.mark.parametrize(
    "setting", ["asha.reduction_factor=3", "parameters.width=8", "objective=loss"]
)
def test_a_setting_that_is_left_off_is_not_taken_for_a_default(start, setting):
    start(setting)
    with pytest.raises(InputError, match=setting.replace("=", " was ")):
        start()


def test_an_option_may_be_added_to_a_class_but_not_taken_from_it(start, monkeypatch):
    def declare(options):
        monkeypatch.setattr(custom_networks.Bigram, "Options", options)
        with_options_of.cache_clear()

    usual = custom_networks.Bigram.Options

    class Wider(usual):
        depth: int = 1

    before = next(start().parameters.grid())
    declare(Wider)
    assert next(start().parameters.grid()).identity == before.identity
    declare(usual)
    with pytest.raises(InputError, match=r"parameters\.depth was 1, and is now gone"):
        start()


def test_a_run_from_before_precision_goes_on_in_float32_with_the_columns_it_had(start, tmp_path):
    start()
    written = read_json(path := tmp_path / "run" / "run.json")
    del written["space"]["parameters"]["precision"], written["defaults"]["parameters"]["precision"]
    path.write_text(json.dumps(written))
    assert start().to_plain() == start().to_plain() == written["space"]
    with pytest.raises(InputError, match="precision was float32, and is now bfloat16"):
        start("parameters.precision=bfloat16")
    assert start("parameters.precision=float32").parameters.choices_and_bounds("precision") == [
        "float32"
    ]


def test_each_start_keeps_its_own_library_versions(start, tmp_path, monkeypatch, captune, caplog):
    def start_with(torch):
        monkeypatch.setattr(folder, "installed_versions", lambda: {"torch": torch, "ray": "2"})
        return start()

    run = RunFolder(tmp_path / "run")
    config = next(start_with("1.0").parameters.grid())
    for event in (started(1, config), epoch(1, 1, 0.5)):
        JournalWriter(run.journal).append(event)
    start_with("1.0")
    assert "other versions" not in caplog.text
    start_with("1.1")
    assert "other versions (torch 1.0 to 1.1)" in caplog.text
    about = run.description()
    assert about.versions["torch"] == "1.0"
    assert [(s.journal_events, s.versions["torch"]) for s in about.later_starts] == [
        (2, "1.0"),
        (2, "1.1"),
    ]
    captune("report", run.path).succeeded()
    assert "torch 1.0 to 1.1, after 1 epoch" in (run.path / "report.md").read_text()
