"""The report's comparison of the stores that `features` chose among."""

from statistics import median

from data.errors import counted, first_few
from data.stores import label_in
from search.record.summary import BestOnStore
from search.report.result_tables import interval, mean_and_sd, signed
from search.report.run_view import RunView
from search.report.section import Section
from search.report.table import Table

_OF_THE_SEARCH = (
    "A search gives most trials to the store that leads, and a pruned trial counts with the score "
    "that it had reached. So a store with few trials may do better than it seems here."
)
_OF_ONE_TRIAL = (
    "A store with no finalist is shown by its best trial. That has one seed, so its interval "
    "covers the choice of images but not the noise between seeds."
)


def encoders_section(run: RunView) -> Section | None:
    if len(run.about.data.stores) < 2:
        return None
    bests = run.summary.encoders if run.summary else []
    notes = [_OF_THE_SEARCH] if len(run.ledger) else []
    if not all(best.fresh_seeds for best in bests):
        notes.append(_OF_ONE_TRIAL)
    shown = {best.features for best in bests}
    if bests and (missing := [label for label in run.about.data.stores if label not in shown]):
        notes.append(f"{first_few(missing)}: no interval, for lack of weights or of time.")
    tables = [_scores(run), _against_the_winner(run, bests)] if bests else [_scores(run)]
    return Section("Encoders", "The encoders", notes, tables)


def _scores(run: RunView) -> Table:
    rows = []
    for label, store in run.about.data.stores.items():
        records = [r for r in run.compared if label_in(r.start.parameters) == label]
        scores = [record.score for record in records if record.score is not None]
        summed_up = [max(scores, key=run.objective.merit), median(scores)] if scores else []
        complete = sum(record.state == "complete" for record in records)
        rows.append(
            [label, store.encoder or "not recorded", f"{len(records):,}", f"{complete:,}"]
            + ([f"{score:.3f}" for score in summed_up] or ["", ""])
        )
    title = f"Validation {run.objective.label} of the trainings on each store."
    return Table(title, ["Features", "Encoder", "Scored", "Complete", "Best", "Median"], rows)


def _against_the_winner(run: RunView, bests: list[BestOnStore]) -> Table:
    rows = [
        [
            best.features,
            _verdict(run, best),
            signed(best.against_winner) if best.against_winner else "",
            mean_and_sd(best.val),
            interval(best.val),
            str(best.trial),
            counted(best.fresh_seeds, "fresh seed")
            if best.fresh_seeds
            else f"the search, {best.state}",
        ]
        for best in bests
    ]
    headings = ["Features", "Verdict", "Minus the winner", run.objective.label, "95% interval"]
    title = "The best configuration on each store, on validation, with 95% intervals."
    won = [best.against_winner for best in bests].index(None)
    return Table(title, [*headings, "Trial", "From"], rows, won)


def _verdict(run: RunView, best: BestOnStore) -> str:
    if (gap := best.against_winner) is None:
        return "winner"
    if not gap.is_clear:
        return "cannot be told apart"
    return "worse" if run.objective.merit(gap.mean) < 0 else "ahead, but unconfirmed"
