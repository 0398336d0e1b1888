"""Writing a run's report: report.html, report.md, the LaTeX tables and the charts."""

import base64
import hashlib
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from data.io.files import write_text
from data.io.publishing import publishing
from models.metrics.registry import METRICS
from search.console.output import demo_notice, one_line, printable, short
from search.console.scores import score_text
from search.console.table import Prose, html_prose, markdown_prose, markdown_text
from search.record.folder import RunFolder
from search.record.outputs import CHARTS, REPORT
from search.record.state import describe_counts
from search.report import charts, commands, importance
from search.report.attention_maps import overlays
from search.report.boundaries import advise
from search.report.ranges import ranges_table
from search.report.run_view import RunView
from search.report.sections import encoders_section, self_critical_section
from search.report.tables import (
    answer_tables,
    few_seeds,
    interval,
    results_table,
    tokens_behind_scores,
)
from search.report.trade_offs import trade_offs_section

_TEMPLATES = Path(__file__).parent / "templates"
_HEADLINE_METRICS = ("cider", "bleu4", "rouge_l", "meteor")
_TRIALS_IN_MARKDOWN = 20
# What makes each optional `Section`, in the page's order. It gives None where it does not apply.
_SECTIONS = (encoders_section, trade_offs_section, self_critical_section)


def write_report(folder: RunFolder) -> list[Path]:
    """Write the report of a run as it stands, finished or not. Returns the paths written."""
    run = RunView.of(folder)
    content = _content(run)
    texts = {"report.html": _html(run, content), "report.md": _markdown(run, content)}
    if run.summary:
        texts["results.tex"] = results_table(run.summary, run.about.data.tokenizer).as_latex()
    if content["ranges"]:
        texts["ranges.tex"] = content["ranges"].as_latex()
    texts[commands.SEARCHED_SPACE] = commands.searched_space(run)
    drawn = [*content["course"], *content["importance_charts"], *content["parameter_charts"]]
    drawn += [chart for section in content["sections"] for chart in section.charts]
    with publishing(folder.path, REPORT) as draft:
        for name, text in texts.items():
            write_text(draft / name, text)
        (draft / CHARTS).mkdir()
        for chart in drawn:
            (draft / chart.file).write_bytes(chart.pdf)
    return [folder.path / name for name in (*texts, CHARTS)]


def _content(run: RunView) -> dict[str, Any]:
    """The variables that both templates use. The charts are drawn here, once for both."""
    summary, run_state = run.summary, run.run_state
    leader = run.leader and run.leader.records[0]
    shares, advice = importance.importances(run), advise(run)
    names = sorted(run.searched, key=lambda name: -shares.get(name, 0)) if run.compared else []
    return {
        "run": run,
        "summary": summary,
        "demo_notice": demo_notice() if run.about.data.demo else None,
        "counts": describe_counts(run_state.counts(), run.paused_count),
        "shortfalls": summary.shortfalls if summary else [],
        "title": summary.best.title if summary else leader and f"Trial {leader.number}",
        "parameters": summary.best.parameters if summary else leader and leader.start.parameters,
        "metrics": METRICS,
        "retrain": summary and commands.retraining(run, summary),
        "few_seeds": summary and few_seeds(summary),
        "tokens": tokens_behind_scores([run.about.data.tokenizer]),
        "answer_tables": answer_tables(summary) if summary else [],
        "course": charts.course_of_the_search(run),
        "importances": shares,
        "importance_charts": [charts.importance(shares)] if shares else [],
        "parameter_charts": [charts.score_by(run, name) for name in names],
        "sections": [section for make in _SECTIONS if (section := make(run))],
        "caveat": importance.caveat(run),
        "ranges": ranges_table(run),
        "boundary_advice": advice.sentences,
        "widen": advice.changes and commands.widening(run, advice.changes),
        "short": short,
    }


def _html(run: RunView, content: dict[str, Any]) -> str:
    style, script = ((_TEMPLATES / f"report.{kind}").read_text() for kind in ("css", "js"))
    tested = run.summary.best.test if run.summary else {}
    wanted = dict.fromkeys((run.objective.name, *_HEADLINE_METRICS))
    environment = _environment(autoescape=True, finalize=_without_control_characters)
    environment.filters["prose"] = html_prose
    environment.tests["prose"] = lambda cell: isinstance(cell, Prose)
    return environment.get_template("report.html.jinja").render(
        **content,
        style=style,
        overlays=overlays,
        score_text=score_text,
        interval=interval,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        headline=[name for name in wanted if name in tested][:4],
        trials_table=run.trials_table(list(run.run_state), "The search. Click a heading to sort."),
    )


def _markdown(run: RunView, content: dict[str, Any]) -> str:
    best = list(filter(run.is_rival, run.run_state.ranking()))[:_TRIALS_IN_MARKDOWN]
    failed = [record for record in run.run_state.trainings if record.state == "failed"]
    environment = _environment(autoescape=False)
    environment.filters |= {"text": markdown_text, "prose": markdown_prose}
    environment.filters["line"] = lambda text: printable(one_line(text))
    return environment.get_template("report.md.jinja").render(
        **content,
        trials_table=run.trials_table(best, "The best trials; trials.csv has them all."),
        failures_table=run.trials_table(failed, "Failures."),
    )


def _environment(**options: Any) -> Environment:
    loader = FileSystemLoader(_TEMPLATES)
    return Environment(
        loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, **options
    )


def _without_control_characters(value: object) -> object:
    return printable(value) if type(value) is str else value
