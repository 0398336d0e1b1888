"""What people share holds nothing private, and its configs still train."""

import base64
import getpass
import re
import shlex
import shutil
import socket
import sys
import zlib
from contextlib import suppress
from pathlib import Path

import pytest

from search.cli import main
from search.record.privacy import redacted, without_folders
from tests.data.photos import write_photos
from tests.helpers import WITHOUT_RAY, captions_of, make_store, make_two_stores, read_json
from tests.search.conftest import KNOWN, TEST
from tests.search.made_up import QUICK, run_without_ray

USER, HOST, ADDRESS, PROJECT = "telltale-user", "telltale-host", "10.20.30.40", "telltale (it's)"
# Every other file of a run, a training or a comparison is for sharing.
PRIVATE = {"run.json", "journal.jsonl", "kept_out.jsonl", "priors.json", "cluster.json", ".lock"}
PRIVATE |= {"trials.csv", "finalists.csv", "checkpoints", "tensorboard"}

MODULE = f"""
import getpass, socket
from pathlib import Path
import captune

class Net(captune.Captioner):
    unused_parameters = frozenset({{"image_embedding_size"}})

    class Options(captune.Options):
        words: str = ""

    def __init__(self, spec):
        Path(spec.options.words).read_text()
        if spec.options.hidden_size == 10:
            raise ValueError(f"no room in {{Path.cwd()}} or in {{Path.home() / 'notes.txt'}}")
        super().__init__(spec, image_size=spec.options.hidden_size)

    def start(self, image):
        if self.training and self.spec.options.hidden_size == 12:
            who = f"{{getpass.getuser()}} on {{socket.gethostname()}} at {ADDRESS}:80"
            raise ValueError(f"{{who}} lacks {{__file__}}")
        return self.recurrent.start(len(image), hidden=image)

def length(captions, references, images):
    return [0.0002] * len(captions)
"""
SPACE = """
objective: shared_code:length
sampler: grid
asha: none
finalists: {top: 1, seeds: 1}
limits: {latency_ms: 100000}
parameters:
  architecture: "shared_code:Net"
  hidden_size: [8, 10, 12]
  min_token_count: 1
  max_epochs: 1
  words: WORDS
decoding: {max_length: 4}
"""


def readable(file):
    """A file's bytes, with all that it holds in Base64 or as a PDF's compressed streams."""
    parts = [content := file.read_bytes()]
    parts += map(base64.b64decode, re.findall(rb";base64,([\w+/=]+)", content))
    for stream in re.findall(rb"stream\n(.*?)\nendstream", content, re.S):
        with suppress(zlib.error):
            parts.append(zlib.decompress(stream))
    return b"\n".join(parts)


def leaks(folder, *secrets):
    files = (file for file in folder.rglob("*") if file.is_file())
    shared = [file for file in files if file.relative_to(folder).parts[0] not in PRIVATE]
    assert shared
    return {
        (str(file.relative_to(folder)), secret)
        for file in shared
        for content in [readable(file)]
        for secret in map(str, secrets)
        if secret.encode() in content
    }


@pytest.fixture(scope="module")
def project(tmp_path_factory, tiny_encoder):
    """Two searches, a training and a comparison, all of them given absolute paths."""
    home = tmp_path_factory.mktemp("home") / USER
    write_photos((project := home / PROJECT) / "photos")
    weights = shutil.copy(tiny_encoder[-1], home)
    (project / "shared_code.py").write_text(MODULE)
    (project / "space.yaml").write_text(SPACE.replace("WORDS", str(home / "words.txt")))
    (home / "words.txt").touch()
    store, first, second = home / "store", project / "first/run", project / "second/run"
    search = ["run", project / "space.yaml", "--data", store, "--local", "--out"]
    commands = [
        ["prepare", project / "photos/captions.csv", *tiny_encoder[:-1], weights, "--out", store],
        [*search, second, "--reuse", first],
        ["train", second / "best_config.yaml", "--out", project / "training"],
        ["compare", first, second, "--out", project / "comparison"],
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project)
        patch.setattr(sys, "path", list(sys.path))
        patch.setattr(socket, "gethostname", lambda: HOST)
        for name, value in {"HOME": str(home), "LOGNAME": USER, **WITHOUT_RAY}.items():
            patch.setenv(name, value)
        assert main(list(map(str, commands[0]))) == 0
        with pytest.MonkeyPatch.context() as quick:
            quick.setattr("search.driver.write_report", lambda folder: [])
            assert main(list(map(str, [*search, first]))) == 0
        for command in commands[1:]:
            assert main(list(map(str, command))) == 0
    yield project
    sys.modules.pop("shared_code", None)


@pytest.mark.parametrize("output", ["second/run", "training", "comparison"])
def test_no_shared_file_names_a_folder_a_user_or_a_host(project, output):
    assert not leaks(project / output, "telltale", ADDRESS, project.parents[2], sys.prefix)


def test_the_report_still_says_why_trials_failed_and_what_was_reused(project):
    report = (project / "second/run/report.md").read_text()
    assert "... on ... at ...:80 lacks shared_code.py" in report
    assert "no room in ... or in notes.txt" in report
    assert all(words in report for words in ("Reused: run", "node 1", "Latency"))
    assert HOST in (project / "second/run/journal.jsonl").read_text()


def test_a_tiny_score_keeps_its_digits_in_every_file(project, captune):
    files = [f"second/run/{name}" for name in ("report.html", "report.md", "results.tex")]
    texts = [(project / name).read_text() for name in (*files, "comparison/compare.md")]
    for text in (*texts, captune("info", project / "second/run").out):
        assert "0.000200" in text
        assert not re.search(
            r"shared\\?_code:length[^\d\n]{1,40}0\.000\b", text.partition("minus")[0]
        )


def test_the_reports_command_and_a_trials_config_train(project, captune, monkeypatch, tmp_path):
    monkeypatch.chdir(project)
    monkeypatch.setattr(sys, "path", list(sys.path))
    [line] = re.findall("captune train .*", (project / "second/run/report.md").read_text())
    captune(*shlex.split(line)[1:]).succeeded()
    assert captions_of(project / "retrained") == captions_of(project / "second/run")
    config = captune("info", "second/run", "--trial", 1).succeeded().out
    assert "/" not in config
    (tmp_path / "trial.yaml").write_text(config)
    captune("train", tmp_path / "trial.yaml", "--out", tmp_path / "trial").succeeded()


def test_a_parameter_that_is_a_path_is_found_here_and_asked_for_elsewhere(
    project, captune, monkeypatch, tmp_path
):
    monkeypatch.chdir(project)
    monkeypatch.setattr(sys, "path", list(sys.path))
    captune("caption", "training/model", "photos/img01.jpg").succeeded()
    monkeypatch.setenv("CAPTUNE_CACHE", str(tmp_path / "cache"))
    alone = shutil.copy("second/run/best_config.yaml", tmp_path)
    flags = ("--data", project.parent / "store", "--dry-run")
    captune("run", alone, *flags).refused("words.txt@path:", "--set parameters.words=PATH")
    captune("run", alone, *flags, "--set", "parameters.words=space.yaml").succeeded()
    assert USER in captune("run", "second/run/searched_space.yaml", "--dry-run").succeeded().out


@pytest.fixture
def no_charts(monkeypatch):
    """Charts are most of a report's time. Those of `project` are scanned."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    monkeypatch.setattr("search.report.charts.course_of_the_search", lambda run: [])
    monkeypatch.setattr("search.report.run_view.RunView.searched", [])


@pytest.mark.usefixtures("no_charts")
def test_a_report_of_an_earlier_format_holds_no_path_or_host(old, captune):
    run = old / ("finished" if (old / "finished").exists() else "run")
    before = set(run.iterdir())
    captune("report", run).succeeded()
    [host, *_] = re.findall(r'"node": ?"(.*?)"', (run / "journal.jsonl").read_text())
    texts = [file.read_text() for file in set(run.iterdir()) - before if file.is_file()]
    texts.append(captune("info", run, "--trial", 1).succeeded().out)
    assert len(texts) >= 4
    for text in texts:
        assert not re.search(rf"/(tmp|work|home|root)/|[ >]{re.escape(host)}[ <]", text)


@pytest.mark.parametrize(
    ("message", "shared"),
    [
        ("No such file: '/home/ann/My Data/v 2/glove.txt'", "No such file: 'glove.txt'"),
        ("/srv/a/x.npy and /srv/b/y.npy differ.", "x.npy and y.npy differ."),
        ("It is not in /home/ann.smith. Look again.", "It is not in .... Look again."),
        ("See ../../home/ann/x.py, ~/y.py or C:\\Users\\ann\\z.py", "See x.py, y.py or z.py"),
        ('File "/opt/env/lib/m.py", line 3', 'File "m.py", line 3'),
        ("Lost (ip=172.31.0.9, pid=7) and [fe80::1]:80", "Lost (ip=..., pid=7) and [...]:80"),
        ("GET http://ann:key@judge.lab:80/score failed", "GET ... failed"),
        ("Pool(host='judge.lab', port=80), for ann@lab.org", "Pool(host='...', port=80), for ..."),
        ("gpu7.lab.org is down, and so is gpu7", "... is down, and so is ..."),
    ],
)
def test_a_message_loses_what_is_private(message, shared):
    assert redacted(message, hosts=["gpu7.lab.org"]) == shared


@pytest.mark.parametrize(
    "message",
    [
        "ZeroDivisionError: 1 / 0 and/or 3/4 (net.py, line 2)",
        "shapes (2x3) and [4, 5] at 12:30:05 under torch 2.9.1, in x[::2] and at::native",
        "val/1.jpg of timm/resnet50.a1_in1k gave '</s>' and 'a\\nb'",
    ],
)
def test_a_message_keeps_what_is_not(message, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "res")
    assert redacted(message) == message


def test_only_a_name_from_outside_the_folder_is_cut_short():
    names = ["/home/ann/siglip/", "../ann/siglip", "~/siglip", "google/siglip"]
    assert list(map(without_folders, names)) == [*["siglip"] * 3, "google/siglip"]


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """Work in an empty folder, on a machine whose cache has seen no store."""
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    monkeypatch.setenv("CAPTUNE_CACHE", str(tmp_path / "cache"))


@pytest.mark.usefixtures("elsewhere", "no_report")
def test_a_config_finds_its_own_store_and_no_other(tmp_path, captune):
    def train(config, *flags):
        return captune("train", config, "--out", "trained", *flags)

    store = make_store(tmp_path / "project/stores/mine", **KNOWN, test=TEST)
    (tmp_path / "project/runs").mkdir()
    run_without_ray(tmp_path / "project/runs/run", store, "finalists=none")
    moved = (tmp_path / "project").rename(tmp_path / "moved")
    make_store(Path("mine"), **KNOWN, test=TEST[:2])
    alone = shutil.copy(moved / "runs/run/best_config.yaml", "config.yaml")
    train(alone).refused("mine@sha256:", "--data")

    train(moved / "runs/run/best_config.yaml").succeeded()
    assert len(captions_of(Path("trained"))) == len(TEST)
    train(alone).succeeded()  # That training has shown this machine where the store is.
    assert len(captions_of(Path("trained"))) == len(TEST)
    train(alone, "--data", "mine").succeeded()
    assert len(captions_of(Path("trained"))) == 2

    shutil.rmtree(moved / "stores/mine")
    shutil.copytree("mine", moved / "stores/mine")
    train(moved / "runs/run/best_config.yaml").refused("--data")


@pytest.mark.usefixtures("elsewhere", "no_charts")
def test_a_space_of_several_stores_is_shared_without_their_paths(tmp_path, search_here, captune):
    make_two_stores(stores := tmp_path / "telltale")
    data = f"data: {{a: {stores}/narrow, b: {stores}/wide, unused: {stores}/gone}}"
    (space := tmp_path / "space.yaml").write_text(data + QUICK)
    flags = ("--set", "parameters.features=[a, b]", "--set", "parameters.hidden_size=8")
    flags += ("--set", "finalists=none", "--local", "--out", run := tmp_path / "run")
    search_here(space, *flags, cwd=tmp_path).succeeded()
    captune("report", run).succeeded()
    assert not leaks(run, "telltale", tmp_path)
    shutil.rmtree(tmp_path / "cache")
    assert "narrow" in captune("run", run / "searched_space.yaml", "--dry-run").succeeded().out
    captune("train", run / "best_config.yaml", "--out", "trained").succeeded()
    assert read_json(Path("trained/metrics.json"))["data"] in ("narrow", "wide")
