"""What self-critical epochs did to the winner's captions, beside raising their score."""

from collections.abc import Callable, Sequence
from statistics import fmean

from data.errors import counted
from models.training.history import Epoch, kept_epoch, likelihood_epochs
from search.report.run_view import RunView
from search.report.section import Section
from search.report.table import Table

_WHAT_TO_WATCH = (
    "A reward can be raised by captions that stop in mid-phrase, or that keep to a few safe words. "
    "Before is the kept likelihood epoch, and after is the epoch that was kept in the end."
)


def self_critical_section(run: RunView) -> Section | None:
    records = run.leader.records if run.leader else []
    if not (histories := [r.epochs for r in records if r.epochs[-1].self_critical]):
        return None
    before = [kept_epoch(likelihood_epochs(history)) for history in histories]
    after = list(map(kept_epoch, histories))

    def row(name: str, form: str, measure: Callable[[Epoch], float | None]) -> Sequence[str]:
        return [
            name,
            *(f"{fmean(measure(e) or 0 for e in side):{form}}" for side in (before, after)),
        ]

    rows = [
        row(
            'Captions that end on a word such as "a" or "with"', ".1%", lambda e: e.unfinished_share
        ),
        row("Vocabulary used, in words", ",.0f", lambda e: e.words_used),
        row(run.objective.label, ".3f", lambda e: e.objective),
    ]
    over = f"as a mean over {len(histories)} seeds" if len(histories) > 1 else "with one seed"
    title = f"The {run.leader_is}'s greedy validation captions, {over}."
    notes = [_WHAT_TO_WATCH]
    if unmoved := sum(not epoch.self_critical for epoch in after):
        notes.append(
            f"For {counted(unmoved, 'seed')} no self-critical epoch was better, so the weights "
            "from before were kept."
        )
    table = Table(
        title, ["", "Before", "After"], rows, note="The endings counted are English ones."
    )
    return Section("Self-critical", "Self-critical epochs", notes, [table])
