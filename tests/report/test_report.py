import os
import re
import shutil
import subprocess

import pytest

from search.record.folder import RunFolder
from search.report import what_mattered
from search.report.run_view import RunView
from search.report.table import latex_text, markdown_text
from tests.conftest import REAL_PATH
from tests.helpers import make_store, read_json, read_trials
from tests.report.made_up import invented_run, run_without_ray

KNOWN = {
    "train": [["a dog runs"], ["a cat naps"]] * 9,
    "val": [["a dog naps"], ["a cat"], ["a dog runs"]],
}
TEST = [["a dog"], ["a cat naps"], ["a dog runs"]]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    store = make_store(folder / "store", **KNOWN, test=TEST)
    changed = make_store(folder / "changed", **KNOWN, test=[["yak yak"], ["naps"], ["a a"]])
    run_without_ray(folder / "plain", store)
    run_without_ray(folder / "other_test_captions", changed)
    run_without_ray(folder / "grid", store, "finalists.top=all", "parameters.cell=[gru, rnn]")
    return folder


def test_every_figure_has_a_mean_an_sd_and_an_interval(runs):
    best = read_json(runs / "plain" / "summary.json")["best"]
    assert best["confirmed"]
    for split in ("val", "test"):
        assert len(best[split]) == 10
        for metric, figure in best[split].items():
            one, two = (seed[split][metric] for seed in best["seeds"])
            assert figure["mean"] == pytest.approx((one + two) / 2)
            assert figure["sd"] == pytest.approx(abs(one - two) / 2**0.5)
            assert figure["low"] <= figure["mean"] <= figure["high"]


def test_the_test_split_is_read_for_the_winner_alone(runs):
    winner, loser = read_json(runs / "plain" / "summary.json")["finalists"]
    assert (bool(winner["test"]), loser["test"]) == (True, {})
    assert loser["against_winner"]["mean"] == pytest.approx(loser["score"] - winner["score"])
    assert loser["verdict"] == "cannot be told apart"


def test_the_test_captions_change_nothing_but_the_test_figures(runs):
    def without_test(content):
        if isinstance(content, dict):
            left_out = ("test", "data", "core_seconds")
            return {key: without_test(v) for key, v in content.items() if key not in left_out}
        return list(map(without_test, content)) if isinstance(content, list) else content

    one, other = (read_json(runs / n / "summary.json") for n in ("plain", "other_test_captions"))
    assert without_test(one) == without_test(other)
    assert one["best"]["test"] != other["best"]["test"]
    weights = [runs / n / "model" / "weights.safetensors" for n in ("plain", "other_test_captions")]
    assert weights[0].read_bytes() == weights[1].read_bytes()


def test_each_finalists_seed_reproduces_its_scores(runs, captune, tmp_path):
    for seed in read_json(runs / "plain" / "summary.json")["best"]["seeds"]:
        flags = ("--seed", seed["seed"], "--threads", seed["threads"], "--out", tmp_path)
        captune("train", runs / "plain" / "best_config.yaml", *flags).succeeded()
        metrics = read_json(tmp_path / "metrics.json")
        assert (metrics["val"], metrics["test"]) == (seed["val"], seed["test"])


def test_top_all_gives_the_papers_table(runs):
    assert read_trials(runs / "grid") == []
    rows = re.findall(
        r"(gru|rnn) & (\d+) & \d\.\d+ \(\d\.\d+\)", (runs / "grid/results.tex").read_text()
    )
    assert rows == [("gru", "8"), ("gru", "16"), ("rnn", "8"), ("rnn", "16")]
    assert len((runs / "grid" / "finalists.csv").read_text().splitlines()) == 1 + 4 * 2


def test_the_papers_table_compiles_and_fits_the_page(runs, tmp_path):
    if not (latex := shutil.which("pdflatex", path=REAL_PATH)):
        pytest.skip("needs pdflatex")
    shutil.copy(runs / "grid" / "results.tex", tmp_path)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}"
        r"\begin{document}\input{results}\end{document}"
    )
    command = [latex, "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PATH": REAL_PATH}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout


def test_top_all_sets_points_that_differ_in_one_choice_against_each_other(runs):
    summary = read_json(runs / "grid" / "summary.json")
    points = {
        (entry["parameters"]["cell"], entry["parameters"]["hidden_size"]): entry
        for entry in summary["finalists"]
    }
    found = [(c["parameter"], c["value"], c["against"], c["held"]) for c in summary["contrasts"]]
    assert found == [
        *(("cell", "rnn", "gru", held) for held in ({}, {"hidden_size": 8}, {"hidden_size": 16})),
        *(("hidden_size", 16, 8, held) for held in ({}, {"cell": "gru"}, {"cell": "rnn"})),
    ]
    for split in ("val", "test"):
        cider = {point: entry[split]["cider"]["mean"] for point, entry in points.items()}
        gaps = [cider["rnn", size] - cider["gru", size] for size in (8, 16)]
        means = [contrast[split]["cider"]["mean"] for contrast in summary["contrasts"][:3]]
        assert any(gaps)
        assert means == pytest.approx([sum(gaps) / 2, *gaps])
    for name in ("report.md", "report.html"):
        page = (runs / "grid" / name).read_text()
        assert "cell: rnn less gru" in page
        assert "CIDEr, validation" in page
    assert read_json(runs / "plain" / "summary.json")["contrasts"] == []


def test_a_moved_run_reports_the_same_with_no_store(runs, captune, tmp_path):
    moved = shutil.copytree(runs / "plain", tmp_path / "plain")
    (moved / "report.html").unlink()
    captune("report", moved).succeeded()
    assert (moved / "report.html").read_text() == (runs / "plain" / "report.html").read_text()
    captune("report", tmp_path).refused("not a run")
    assert "Finished run" in captune("info", moved).succeeded().out


def test_compare_sets_runs_side_by_side(runs, captune, tmp_path):
    result = captune("compare", runs / "plain", runs / "grid", "--out", tmp_path).succeeded()
    assert "budgets are unequal" in result.err
    assert all(word in result.out for word in ("grid less plain", "Parameters", "Core time"))
    written = read_json(tmp_path / "compare.json")
    plain, grid = (run["best"]["test"]["cider"]["mean"] for run in written["runs"].values())
    assert written["differences"][0]["gap"]["mean"] == pytest.approx(grid - plain)


def test_compare_refuses_other_references_other_images_and_unfinished_runs(
    runs, hostile_run, captune, demo_store, tmp_path
):
    captune("compare", runs / "plain", runs / "other_test_captions").refused("test references")
    captune("compare", runs / "plain", hostile_run).refused("test images")
    captune("compare", runs / "plain", invented_run(tmp_path / "r", demo_store, 3)).refused(
        "finish"
    )
    captune("compare", runs / "plain").refused("two or more")


def test_users_text_stays_text(hostile_run):
    html, markdown, latex = (
        (hostile_run / name).read_text() for name in ("report.html", "report.md", "results.tex")
    )
    for text in (html, markdown):
        assert not re.search("<script>alert|<img src=[0-9]|<[biu]>|\x1b", text)
    assert "[x](" not in markdown
    assert r"\textless{}b\textgreater{}\_50\%\&" in latex
    assert markdown_text("a|b *c* _d_ snake_case") == r"a\|b \*c\* \_d\_ snake_case"
    assert latex_text("\\input{x}\n$") == r"\textbackslash{}input\{x\} \$"


def test_a_thousand_trials_make_a_small_report_that_finds_what_mattered(
    captune, demo_store, tmp_path
):
    run = invented_run(tmp_path / "run", demo_store, 1000)
    captune("report", run).succeeded()
    assert (run / "report.html").stat().st_size < 10e6
    view = RunView.of(RunFolder(run))
    assert next(iter(what_mattered.importances(view))) == "learning_rate"
    assert what_mattered.caveat(view) is None
    assert re.search(r"learning_rate, \S+ is at the upper edge", (run / "report.md").read_text())


@pytest.mark.parametrize("trials", [1, 2, 6])
def test_a_report_on_few_trials_says_so(captune, demo_store, tmp_path, trials):
    captune("report", run := invented_run(tmp_path / "run", demo_store, trials)).succeeded()
    for name in ("report.html", "report.md"):
        text = (run / name).read_text()
        assert all(words in text for words in ("too few trials", "diverged", "DEMO DATA"))
