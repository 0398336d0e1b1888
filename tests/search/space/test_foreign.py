"""Spaces as other tools write them are read, or refused by name with how to write them here."""

import json

import pytest

from data.errors import InputError
from tests.helpers import ROOT, space_from

CASES = ROOT / "tests" / "data" / "input_cases"
LOG = {"low": 1e-4, "high": 0.1, "log": True}
LINEAR = {"low": 0.1, "high": 0.5}
OWN = """
from captune import Captioner

class Noisy(Captioner):
    class Options(Captioner.Options):
        noise: str = "none"

    def start(self, image):
        return self.recurrent.start(len(image))
"""


def entry_of(folder, name, typed):
    return space_from(folder, f"parameters:\n  {name}: {typed}").parameters.to_plain()[name]


@pytest.mark.parametrize(
    ("name", "theirs", "ours"),
    [
        ("learning_rate", "{distribution: log_uniform_values, min: 1e-4, max: 0.1}", LOG),
        ("learning_rate", "tag(log, interval(1e-4, 0.1))", LOG),
        ("learning_rate", "tune.loguniform(1e-4, 1e-1)", LOG),
        ("learning_rate", "trial.suggest_float('lr', 1e-4, 0.1, log=True)", LOG),
        ("learning_rate", "{type: float, low: 1e-4, high: 0.1, log: true}", LOG),
        ("learning_rate", "{_type: loguniform, _value: [1e-4, 0.1]}", LOG),
        ("learning_rate", "{type: range, bounds: [1e-4, 0.1], log_scale: true}", LOG),
        ("learning_rate", "{space: loguniform, lower: 1e-4, upper: 0.1}", LOG),
        ("image_dropout", "{min: 0.1, max: 0.5}", LINEAR),
        ("image_dropout", "interval(0.1, 0.5)", LINEAR),
        ("momentum", "{min: 0.1, max: 0.5, when: {cell: gru}}", LINEAR | {"when": {"cell": "gru"}}),
        ("layers", "range(1, 4)", {"low": 1, "high": 3}),
        ("layers", "tune.randint(1, 4)", {"low": 1, "high": 3}),
        ("layers", "{_type: randint, _value: [1, 4]}", {"low": 1, "high": 3}),
        ("layers", "int(interval(1, 4))", {"low": 1, "high": 4}),
        ("batch_size", "range(32, 128, step=32)", {"low": 32, "high": 96, "step": 32}),
        ("batch_size", "{value: 40}", 40),
        ("cell", "choice(gru, lstm)", ["gru", "lstm"]),
        ("cell", "{distribution: categorical, values: [gru, lstm]}", ["gru", "lstm"]),
        ("architecture", "tune.choice(['merge', 'par_inject'])", ["merge", "par_inject"]),
        ("architecture", "{grid_search: [merge, par_inject]}", ["merge", "par_inject"]),
    ],
)
def test_an_entry_with_an_exact_equal_is_read(tmp_path, name, theirs, ours):
    assert entry_of(tmp_path, name, theirs) == entry_of(tmp_path, name, json.dumps(ours))


@pytest.mark.parametrize(
    "theirs",
    [
        "{distribution: log_uniform, min: -9, max: -4}",
        "{distribution: q_uniform, min: 0.1, max: 0.5, q: 0.2}",
        "{distribution: normal, mu: 0.1, sigma: 0.01}",
        "{type: log, minval: -5, maxval: -1}",
        "{min: 0.1, low: 0.2, max: 0.3}",
        "{_value: [0.1, 0.2]}",
        "hp.loguniform('lr', -9, -4)",
        "scipy.stats.uniform(0.1, 0.4)",
        "tune.quniform(0.1, 0.5, 0.2)",
        "range(0.1, 0.5, 0.1)",
        "1e-4..1e-2",
        "(0.001, 0.01)",
        "0.001 to 0.01",
    ],
)
def test_any_other_range_gets_the_form_of_ours(tmp_path, theirs):
    with pytest.raises(InputError, match=r"line 2.*\{low: 1e-4, high: 1e-2, log: true\}"):
        entry_of(tmp_path, "learning_rate", theirs)


def test_a_decimal_comma_is_not_taken_for_a_range(tmp_path):
    with pytest.raises(InputError, match="decimals with a point"):
        entry_of(tmp_path, "learning_rate", "0,001")


def test_an_architectures_own_text_stays_text(tmp_path, monkeypatch):
    (tmp_path / "noisy.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    space = space_from(tmp_path, "parameters:\n  architecture: noisy:Noisy\n  noise: uniform(0, 1)")
    assert space.parameters.to_plain()["noise"] == "uniform(0, 1)"


def test_hydras_range_is_read(captune):
    printed = captune("run", CASES / "range-hint" / "space.yaml", "--dry-run").succeeded().out
    assert "learning_rate: {low: 0.0002, high: 0.03, log: true}" in printed


@pytest.mark.parametrize(
    ("tool", "text"),
    [
        ("W&B", (CASES / "foreign-space" / "space.yaml").read_text()),
        ("Hydra", "hydra: {sweeper: {params: {a.learning_rate: 'tag(log,interval(2e-4,4e-3))'}}}"),
        ("NNI", '{"learning_rate": {"_type": "loguniform", "_value": [2e-4, 4e-3]}}'),
        ("Ray Tune", "param_space: {learning_rate: 'tune.loguniform(2e-4, 4e-3)'}"),
        (
            "Katib",
            "apiVersion: kubeflow.org/v1beta1\nspec: {parameters: [{name: learning_rate, "
            "feasibleSpace: {min: '2e-4', max: '4e-3', distribution: logUniform}}]}",
        ),
    ],
    ids=lambda value: value[:8],
)
def test_a_whole_file_is_named_and_written_out_as_a_space(tmp_path, tool, text):
    with pytest.raises(InputError, match=tool) as refusal:
        space_from(tmp_path, text)
    offered = space_from(tmp_path, str(refusal.value).partition("\n")[2])
    assert offered.to_plain()["parameters"]["learning_rate"] == LOG | {"low": 2e-4, "high": 4e-3}
