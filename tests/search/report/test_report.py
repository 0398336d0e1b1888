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
from tests.helpers import read_json, read_trials
from tests.search.made_up import invented_run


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
    assert all(word in result.out for word in ("grid minus plain", "Parameters", "Core time"))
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
