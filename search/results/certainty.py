"""How sure a run's choice is, and what its figures do not cover, in a few plain sentences."""

from collections.abc import Iterator

from data.errors import counted, first_few
from data.store.reader import Split
from search.console.scores import score_text
from search.record.summary import Best, Finalist, Summary
from search.scheduler.coordinator import Coordinator

_OPTIMISTIC = "It was picked for its validation score, so that score is optimistic."


def certainty(summary: Summary, coordinator: Coordinator) -> str:
    """The summary's `certainty`, from the rest of it."""
    return " ".join(_sentences(summary, coordinator))


def _sentences(summary: Summary, coordinator: Coordinator) -> Iterator[str]:
    best = summary.best
    if best.reused_from:
        yield from _reused(summary, coordinator)
    elif summary.search_counts_as_seed:
        yield from _confirmed_if_it_paid(summary, coordinator)
    elif best.confirmed:
        yield _confirmed(best, summary.finalists)
    else:
        yield f"The winner is unconfirmed: {_why_unconfirmed(coordinator, best)}. {_OPTIMISTIC}"
    if best.planned_epochs:
        yield best.on_its_length
    retrainings = coordinator.run_state.retrainings.values()
    if failed := sorted({record.number for record in retrainings if record.state == "failed"}):
        yield f"A retraining of trial {first_few(failed)} failed, so it is out."
    if len(best.seeds) == 1:
        yield "With one seed, intervals cover the choice of images but not the noise between seeds."
    if summary.search_counts_as_seed and not best.confirmed and summary.cut_short:
        yield "The same command with no time budget ends the search and confirms its winner."


def _reused(summary: Summary, coordinator: Coordinator) -> Iterator[str]:
    [baseline] = (baseline for baseline in summary.baselines if baseline.delivered)
    if summary.outdone and (gap := baseline.against_winner):
        photos = counted(baseline.images["val"], "validation photo")
        yield (
            f"The model of {baseline.run} is still the best, so it is the one delivered. On the "
            f"{photos} that it was not trained on, it is {'clearly ' * gap.is_clear}ahead of this "
            f"search's best, trial {summary.outdone.trial}, by {score_text(gap.mean)} of "
            f"{summary.metric.for_decodings.label}."
        )
    else:
        yield f"No trial of this search has a score, so the model of {baseline.run} is delivered."
    yield _OPTIMISTIC
    counts = coordinator.stores.first.manifest.counts
    words: dict[Split, str] = {"val": "validation photo", "test": "test photo"}
    seen = {word: counts[split].images - baseline.images[split] for split, word in words.items()}
    if left_out := " and ".join(counted(count, word) for word, count in seen.items() if count):
        yield f"Its figures and captions leave out {left_out} that it may have seen."


def _confirmed_if_it_paid(summary: Summary, coordinator: Coordinator) -> Iterator[str]:
    """For a run in which trials differ in their number of seeds."""
    best = summary.best
    records = (r for r in coordinator.run_state.retrainings.values() if r.number == best.trial)
    fresh = len({r.start.seed for r in records} & {seed.seed for seed in best.seeds})
    seeds = counted(fresh, "fresh seed") if fresh else "no fresh seed"
    if best.confirmed:
        yield f"The winner was retrained with {seeds}."
    else:
        why = _why_not_the_leader(coordinator, best) or (
            f"under a time budget a trial is retrained only where that pays, and it got {seeds}"
        )
        yield f"The winner is unconfirmed: {why}. {_OPTIMISTIC}"
    if len(summary.finalists) > 1:
        yield f"It has the best mean on validation, and {_verdicts(summary.finalists)}."
    if 0 < fresh < len(best.seeds):
        yield (
            f"Its figures are means over {len(best.seeds)} seeds. One is the search's own, which "
            "was picked for its score, so another training may do a little worse, on test too."
        )


def _why_unconfirmed(coordinator: Coordinator, best: Best) -> str:
    if why := _why_not_the_leader(coordinator, best):
        return why
    if not coordinator.seeds:
        return "the space asks for no finalists"
    if not coordinator.finals_are_over:
        return "the finalists' retrainings did not fit the time budget"
    return "every finalist had a retraining that failed"


def _why_not_the_leader(coordinator: Coordinator, best: Best) -> str | None:
    """Why the winner is not the best of the complete trials, if it is not."""
    leader = coordinator.run_state.leader()
    if leader and leader.number != best.trial and coordinator.lacks_weights(leader):
        return (
            f"trial {leader.number} scored higher, but its weights were not kept and there was no "
            "time to train it again, so this is the best trial that has weights"
        )
    if best.state == "complete":
        return None
    if leader and leader.state == "complete":
        return f"it is {best.state}, but already scores higher than every complete trial"
    return f"no trial is complete, so this is the best so far, and it is {best.state}"


def _confirmed(best: Best, finalists: list[Finalist]) -> str:
    seeds = counted(len(best.seeds), "fresh seed")
    if len(finalists) == 1:
        return f"The winner was the only finalist, and was retrained with {seeds}."
    return (
        f"Of {len(finalists)} finalists with {seeds} each, the winner has the best mean on "
        f"validation. It {_verdicts(finalists)}."
    )


def _verdicts(finalists: list[Finalist]) -> str:
    verdicts = []
    if close := [entry.trial for entry in finalists if entry.verdict == "cannot be told apart"]:
        verdicts.append(f"cannot be told apart from {_trials(close)}")
    if beaten := [entry.trial for entry in finalists if entry.verdict == "worse"]:
        verdicts.append(f"is clearly ahead of {_trials(beaten)}")
    return ", and ".join(verdicts)


def _trials(numbers: list[int]) -> str:
    return f"{'trials' if len(numbers) > 1 else 'trial'} {first_few(numbers, 6)}"
