"""Writing the report's files."""

import base64
import hashlib
import shlex
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from data.files import write_text
from models.scoring.metrics import METRICS
from search.record.folder import RunFolder
from search.record.ledger import describe_counts
from search.report import charts, what_mattered
from search.report.console import printable, short
from search.report.demo_notice import demo_notice
from search.report.result_tables import answer_tables, paper_table, winner_table
from search.report.run_view import RunView
from search.report.table import markdown_text

HTML, MARKDOWN, LATEX = "report.html", "report.md", "results.tex"

_TEMPLATES = Path(__file__).parent / "templates"
_HEADLINE_METRICS = ("cider", "bleu4", "rouge_l", "meteor")
_TRIALS_IN_MARKDOWN = 20


def write_report(folder: RunFolder) -> list[Path]:
    run = RunView.of(folder)
    content = _content(run)
    texts = {HTML: _html(run, content), MARKDOWN: _markdown(run, content)}
    if run.summary:
        texts[LATEX] = (paper_table(run.summary) or winner_table(run.summary)).as_latex()
    for name, text in texts.items():
        write_text(folder.path / name, text)
    return [folder.path / name for name in texts]


def _content(run: RunView) -> dict[str, Any]:
    summary, ledger = run.summary, run.ledger
    retrain = ["captune", "train", "best_config.yaml", "--out", "retrained"]
    if summary:
        retrain += ["--seed", str(summary.best.seed), "--threads", str(summary.best.threads)]
    return {
        "run": run,
        "summary": summary,
        "demo_notice": demo_notice() if run.about.data.demo else None,
        "counts": describe_counts(ledger.counts()),
        "parameters": run.leader and run.leader.records[0].start.parameters,
        "metrics": METRICS,
        "retrain": shlex.join(retrain),
        "answer_tables": answer_tables(summary) if summary else [],
        "importances": what_mattered.importances(run),
        "caveat": what_mattered.caveat(run),
        "edges": what_mattered.edges(run),
        "short": short,
    }


def _html(run: RunView, content: dict[str, Any]) -> str:
    shares, ledger = content["importances"], run.ledger
    names = sorted(run.varying, key=lambda name: -shares.get(name, 0)) if run.compared else []
    style, script = ((_TEMPLATES / f"report.{kind}").read_text() for kind in ("css", "js"))
    tested = run.summary.best.test if run.summary else {}
    wanted = dict.fromkeys((run.objective.name, *_HEADLINE_METRICS))
    environment = _environment(autoescape=True, finalize=_without_control_characters)
    return environment.get_template("report.html.jinja").render(
        **content,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        headline=[name for name in wanted if name in tested][:4],
        course=charts.course_of_the_search(run),
        importance_chart=charts.importance(shares) if shares else None,
        parameter_charts=[charts.score_by(run, name) for name in names],
        trials_table=run.trials_table(list(ledger), "The search. Click a heading to sort."),
        retrainings_table=run.trials_table(list(ledger.retrainings.values()), "Retrainings."),
    )


def _markdown(run: RunView, content: dict[str, Any]) -> str:
    failed = [record for record in run.ledger.trainings if record.state == "failed"]
    environment = _environment(autoescape=False)
    environment.filters["text"] = markdown_text
    return environment.get_template("report.md.jinja").render(
        **content,
        trials_table=run.trials_table(
            run.ledger.ranking()[:_TRIALS_IN_MARKDOWN], "The best trials; trials.csv has them all."
        ),
        failures_table=run.trials_table(failed, "Failures."),
    )


def _environment(**options: Any) -> Environment:
    loader = FileSystemLoader(_TEMPLATES)
    return Environment(
        loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, **options
    )


def _without_control_characters(value: object) -> object:
    return printable(value) if type(value) is str else value
