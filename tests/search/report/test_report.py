import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from search.console.table import Table, html_prose, latex_text, markdown_prose, markdown_text
from search.record.folder import RunFolder
from search.record.summary import Summary
from search.report import importance
from search.report.charts import score_by
from search.report.closing import print_winner
from search.report.comparison import Comparison
from search.report.run_view import RunView
from search.report.tables import finalists_table
from tests.conftest import REAL_PATH
from tests.helpers import read_json, read_trials
from tests.search.made_up import invented_run


def latex_rows(path):
    """Those of the file's first table."""
    lines = path.read_text().partition("bottomrule")[0].splitlines()
    return [line.removesuffix(r" \\").split(" & ") for line in lines if line.endswith(r"\\")]


def times_100(figure):
    return rf"{100 * figure['mean']:.1f} $\pm$ {100 * figure['sd']:.1f}"


def test_the_papers_table_has_a_row_for_each_model_and_scores_times_100(runs):
    heading, row = latex_rows(runs / "plain/results.tex")
    assert heading == ["Model", "BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "ROUGE-L", "CIDEr"]
    test = read_json(runs / "plain/summary.json")["best"]["test"]
    assert (row[1], row[-1]) == (times_100(test["bleu1"]), times_100(test["cider"]))
    assert read_trials(runs / "grid") == []
    _, *rows = latex_rows(runs / "grid/results.tex")
    assert [row[:2] for row in rows] == [["gru", "8"], ["gru", "16"], ["rnn", "8"], ["rnn", "16"]]
    assert len((runs / "grid" / "finalists.csv").read_text().splitlines()) == 1 + 4 * 2


def test_the_tables_and_charts_compile_into_a_paper(runs, hostile_run, tmp_path):
    if not (latex := shutil.which("pdflatex", path=REAL_PATH)):
        pytest.skip("needs pdflatex")
    Comparison([runs / "plain", runs / "grid"]).write(tmp_path)
    letters = " ".join(map(chr, range(32, 0x180)))
    (tmp_path / "odd.tex").write_text(Table(f"写真 {letters}", ["-- я"], [["[é]"]]).as_latex())
    tables = [runs / "grid/results.tex", runs / "grid/ranges.tex", hostile_run / "results.tex"]
    charts = list((runs / "plain" / "charts").iterdir())
    assert len(charts) == (runs / "plain/report.html").read_text().count("<figure><figcaption>")
    assert not any(b"/Type3" in chart.read_bytes() for chart in charts)
    body = [rf"\input{{{shutil.copy(t, tmp_path / f'{n}.tex')}}}" for n, t in enumerate(tables)]
    body += [rf"\includegraphics{{{chart}}}\par" for chart in charts]
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        rf"{''.join(body)}\input{{compare}}\input{{odd}}\end{{document}}"
    )
    command = [latex, "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PATH": REAL_PATH}, capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode(errors="replace")
    assert b"Overfull" not in done.stdout


def test_the_retrainings_add_up_to_the_finalists_scores(runs):
    run = RunView.of(RunFolder(runs / "grid"))
    table = run.retrainings_table()
    column = table.headings.index("As a finalist")
    for finalist in run.summary.finalists:
        scores = [float(row[column]) for row in table.rows if row[0] == str(finalist.trial)]
        assert sum(scores) / 2 == pytest.approx(finalist.score, abs=1e-4)


def test_every_form_says_what_lies_behind_the_scores(runs, captune, capsys, tmp_path):
    print_winner(runs / "plain")
    closing = capsys.readouterr().out
    compared = captune("compare", runs / "plain", runs / "grid", "--out", tmp_path)
    files = (runs / "plain/report.html", runs / "plain/report.md", tmp_path / "compare.md")
    for text in (closing, compared.out + compared.err, *(file.read_text() for file in files)):
        text = " ".join(text.split())
        assert all(words in text for words in ("8, 16", "PTB", "only 2 seeds"))
        assert "\\`" not in text
    assert "its own best decoding" in " ".join(closing.split())
    assert [row[0] for row in latex_rows(tmp_path / "compare.tex")] == ["Model", "plain", "grid"]


def test_backticks_mark_code_and_nothing_else_does():
    text = "Try `--out <b>|` or `a_b*`, not <i>*this*`"
    assert html_prose(text) == (
        "Try <code>--out &lt;b&gt;|</code> or <code>a_b*</code>, not &lt;i&gt;*this*`"
    )
    assert markdown_prose(text) == (
        r"Try <code>--out &lt;b&gt;\|</code> or `a_b*`, not &lt;i&gt;\*this\*\`"
    )


def test_a_narrow_terminal_gets_each_verdict_whole(runs, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "50")
    text = finalists_table(Summary.read(runs / "plain")).as_text()
    assert "Verdict: cannot be told apart" in text
    assert max(map(len, text.splitlines())) <= 50


def test_a_log_range_has_a_log_axis_however_few_the_trials(demo_store, tmp_path):
    run = RunView.of(RunFolder(invented_run(tmp_path / "run", demo_store, 4)))
    svg = score_by(run, "learning_rate").svg.decode()
    ticks = {
        label: float(x) for x, label in re.findall(r'<text[^>]* x="([\d.]+)"[^>]*>(.*?)<', svg)
    }
    places = [ticks[label] for label in ("1e-05", "0.0001", "0.001", "0.01")]
    assert np.diff(places) == pytest.approx([places[1] - places[0]] * 3)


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
    assert next(iter(importance.importances(view))) == "learning_rate"
    assert importance.caveat(view) is None
    assert re.search(r"learning_rate, \S+ is at the upper edge", (run / "report.md").read_text())


@pytest.mark.parametrize("trials", [1, 2, 6])
def test_a_report_on_few_trials_says_so(captune, demo_store, tmp_path, trials):
    captune("report", run := invented_run(tmp_path / "run", demo_store, trials)).succeeded()
    for name in ("report.html", "report.md"):
        text = (run / name).read_text()
        assert all(words in text for words in ("too few trials", "diverged", "DEMO DATA"))
