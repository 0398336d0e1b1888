"""The report's sections that only some runs have: on the encoders, and on self-critical epochs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from data.errors import counted, first_few
from data.store.stores import label_in
from models.history import Epoch, best_epoch, likelihood_epochs
from search.console.scores import score_text
from search.console.table import Table
from search.record.summary import BestOnStore
from search.report.drawing import Chart
from search.report.run_view import RunView, encoder_of
from search.report.tables import interval, mean_and_sd, signed

_OF_THE_SEARCH = (
    "A search gives most trials to the store that leads, and a pruned trial counts with the score "
    "that it had reached. So a store with few trials may do better than it seems here."
)
_OF_ONE_TRIAL = (
    "A store with no finalist is shown by its best trial. That has one seed, so its interval "
    "covers the choice of images but not the noise between seeds."
)
_WHAT_TO_WATCH = (
    "A reward can be raised by captions that stop in mid-phrase, or that keep to a few safe words. "
    "Before is the kept likelihood epoch, and after is the epoch that was kept in the end."
)


@dataclass(frozen=True)
class Section:
    """A part of the report on one topic, which report.html and report.md both show.

    To add one, write a function from a `RunView` to a `Section`, and list it in `pages.py`.
    """

    name: str
    """A word or two for the page's menu."""
    heading: str
    notes: Sequence[str] = ()
    """Paragraphs of plain text."""
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    """Each is also written as a PDF file."""

    @property
    def anchor(self) -> str:
        return self.name.lower().split()[-1]


def encoders_section(run: RunView) -> Section | None:
    """Compares the stores that `features` chose among. None for a run on one store."""
    if len(run.about.data.stores) < 2:
        return None
    bests = run.summary.encoders if run.summary else []
    rivals = {record.number for record in run.run_state.trainings if run.is_rival(record)}
    bests = [best for best in bests if best.trial in rivals]
    notes = [_OF_THE_SEARCH] if len(run.run_state) else []
    if not all(best.fresh_seeds for best in bests):
        notes.append(_OF_ONE_TRIAL)
    shown = {best.features for best in bests}
    if bests and (missing := [label for label in run.about.data.stores if label not in shown]):
        notes.append(f"{first_few(missing)}: no interval, for lack of weights or of time.")
    tables = [_scores_by_store(run)]
    tables += [_against_the_winner(run, bests)] if bests else []
    return Section("Encoders", "The encoders", notes, tables)


def _scores_by_store(run: RunView) -> Table:
    rows = []
    for label, store in run.about.data.stores.items():
        records = [r for r in run.compared if label_in(r.start.parameters) == label]
        scores = [record.score for record in records if record.score is not None]
        statistics = [max(scores, key=run.objective.signed_score), median(scores)] if scores else []
        complete = sum(record.state == "complete" for record in records)
        rows.append(
            [label, encoder_of(store), f"{len(records):,}", f"{complete:,}"]
            + (list(map(score_text, statistics)) or ["", ""])
        )
    title = f"Validation {run.objective.label} of the trainings on each store."
    return Table(title, ["Features", "Encoder", "Scored", "Complete", "Best", "Median"], rows)


def _against_the_winner(run: RunView, bests: list[BestOnStore]) -> Table:
    rows = []
    for best in bests:
        seeds = best.fresh_seeds
        source = counted(seeds, "fresh seed") if seeds else f"the search, {best.state}"
        if seeds and run.summary and run.summary.search_counts_as_seed:
            source = f"the search and {source}"
        scores = signed(best.against_winner), mean_and_sd(best.val), interval(best.val)
        rows.append([best.features, _verdict(run, best), *scores, str(best.trial), source])
    headings = [
        "Features",
        "Verdict",
        f"Minus the {run.leader_is}",
        run.objective.label,
        "95% interval",
    ]
    title = "The best configuration on each store, on validation, with 95% intervals."
    won = [best.against_winner for best in bests].index(None)
    return Table(title, [*headings, "Trial", "From"], rows, won)


def _verdict(run: RunView, best: BestOnStore) -> str:
    if (gap := best.against_winner) is None:
        return run.leader_is
    if not gap.is_clear:
        return "cannot be told apart"
    return "worse" if run.objective.signed_score(gap.mean) < 0 else "ahead, but unconfirmed"


def self_critical_section(run: RunView) -> Section | None:
    """What self-critical epochs did to the leader's captions. None if it had no such epochs."""
    records = run.leader.records if run.leader else []
    if not (histories := [r.epochs for r in records if r.epochs[-1].self_critical]):
        return None
    before = [best_epoch(likelihood_epochs(history)) for history in histories]
    after = list(map(best_epoch, histories))

    def row(
        name: str, text: Callable[[float], str], measure: Callable[[Epoch], float | None]
    ) -> Sequence[str]:
        means = (fmean(measure(epoch) or 0 for epoch in side) for side in (before, after))
        return [name, *map(text, means)]

    unfinished = 'Captions that end on a word such as "a" or "with"'
    rows = [
        row(unfinished, "{:.1%}".format, lambda e: e.unfinished_share),
        row("Vocabulary used, in words", "{:,.0f}".format, lambda e: e.words_used),
        row(run.objective.label, score_text, lambda e: e.objective),
    ]
    over = f"as a mean over {len(histories)} seeds" if len(histories) > 1 else "with one seed"
    title = f"The {run.leader_is}'s greedy validation captions, {over}."
    notes = [_WHAT_TO_WATCH]
    if unmoved := sum(not epoch.self_critical for epoch in after):
        notes.append(
            f"For {counted(unmoved, 'seed')} no self-critical epoch was better, so the weights "
            "from before were kept."
        )
    note = "The endings counted are English ones."
    table = Table(title, ["", "Before", "After"], rows, note=note)
    return Section("Self-critical", "Self-critical epochs", notes, [table])
