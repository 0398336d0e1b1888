"""A run's answer: summary.json, scores.json and best_config.yaml."""

import hashlib
import json
import textwrap

from data.errors import counted, first_few
from data.io.files import write_text
from data.io.publishing import publishing
from data.store.reader import SPLITS, Store
from models.metrics.registry import METRICS
from search.console.output import demo_notice
from search.record.description import RunDescription
from search.record.intervals import difference, figure
from search.record.outputs import ANSWER
from search.record.pinned_stores import pinned
from search.record.ranking import Candidate
from search.record.summary import Best, Finalist, Fingerprint, Result, Summary, WinnerScores
from search.record.verdicts import without_unfair_verdicts
from search.report.compared_runs import tokenizers_of
from search.results.comparisons import compare_encoders, contrasts
from search.results.measurement import Measured, measure
from search.scheduler.budget import Budget
from search.scheduler.coordinator import Coordinator
from search.scheduler.executor import Executor
from search.space.document import to_yaml


def write_results(executor: Executor, candidates: list[Candidate], budget: Budget) -> None:
    """Measure the candidates, of which the first has won, and write the run's answer."""
    coordinator = executor.coordinator
    run_state, folder = coordinator.run_state, coordinator.folder.path
    run = coordinator.folder.description()
    data, objective = run.data, run_state.objective.name
    winner, *_ = measured = measure(executor, candidates, budget)
    exported = winner.best_record
    store = coordinator.stores.used_by(exported.start.parameters)
    retrained = exported.key.repeat > 0 and exported.state == "complete"
    finalists = [_finalist(coordinator, entry, winner) for entry in measured if retrained]
    [seed] = (seed for seed in winner.seeds if seed.seed == exported.start.seed)
    has_all_seeds = coordinator.finals_are_over and len(winner.seeds) == coordinator.seeds
    best = Best(
        **dict(_result(coordinator, winner)),
        state=exported.state,
        confirmed=retrained and has_all_seeds,
        **seed.model_dump(include={"seed", "threads", "kept_epoch"}),
    )
    summary = Summary(
        data=data.name if coordinator.space.trains_whole_grid else store.manifest.name,
        demo=data.demo,
        objective=objective,
        cut_short=coordinator.is_cut_short,
        journal_events=len(run_state.events),
        trials=run_state.counts(),
        core_seconds=run_state.core_seconds,
        certainty=_certainty(coordinator, best, finalists),
        kept_out=len(coordinator.constraints.rejected),
        best=best,
        finalists=finalists,
        contrasts=list(contrasts([entry for entry in measured if entry.test], objective)),
        encoders=list(compare_encoders(executor, measured, budget)),
    )
    scores = WinnerScores(
        fingerprints=_fingerprints(store),
        tokenizers=tokenizers_of(store),
        val=winner.val_samples,
        test=winner.test_samples,
    )
    with publishing(folder, ANSWER) as draft:
        winner.write_files(draft, store)
        scores.write(draft)
        write_text(draft / "best_config.yaml", _best_config(run, best))
        without_unfair_verdicts(summary).write(draft)


def _best_config(run: RunDescription, best: Best) -> str:
    """The text of best_config.yaml."""
    config = {
        "data": pinned(run.data),
        "objective": run.objective.name,
        "parameters": best.parameters,
        "decoding": run.decoding_for_a_config(best.decoding, best.parameters),
    }
    seeds = ", ".join(str(entry.seed) for entry in best.seeds)
    comments = [f"Trial {best.trial}, with seeds {seeds}. model/ is that of --seed {best.seed}."]
    comments += textwrap.wrap(demo_notice(), 98) if run.data.demo else []
    return "".join(f"# {line}\n" for line in comments) + to_yaml(config)


def _result(coordinator: Coordinator, measured: Measured) -> Result:
    val = {name: figure(sample, METRICS[name]) for name, sample in measured.val_samples.items()}
    test = {name: figure(sample, METRICS[name]) for name, sample in measured.test_samples.items()}
    return Result(
        trial=measured.candidate.trial,
        score=val[coordinator.run_state.objective.name].mean,
        parameters=measured.candidate.records[0].start.parameters,
        decoding=measured.decoding,
        decodings=measured.decodings,
        parameter_count=measured.parameter_count,
        vocabulary_size=measured.vocabulary_size,
        val=val,
        test=test,
        seeds=measured.seeds,
    )


def _finalist(coordinator: Coordinator, measured: Measured, winner: Measured) -> Finalist:
    run_state = coordinator.run_state
    gap = difference(*(entry.val_samples[run_state.objective.name] for entry in (measured, winner)))
    won = measured is winner
    return Finalist(
        **dict(_result(coordinator, measured)),
        search_score=run_state[measured.candidate.trial].score if len(run_state) else None,
        against_winner=None if won else gap,
        verdict="winner" if won else "worse" if gap.is_clear else "cannot be told apart",
    )


def _certainty(coordinator: Coordinator, best: Best, finalists: list[Finalist]) -> str:
    """How sure the choice is, in a few plain sentences."""
    sentences = [_confirmed(best, finalists) if best.confirmed else _unconfirmed(coordinator, best)]
    retrainings = coordinator.run_state.retrainings.values()
    if failed := sorted({record.number for record in retrainings if record.state == "failed"}):
        sentences.append(f"A retraining of trial {first_few(failed)} failed, so it is out.")
    if len(best.seeds) == 1:
        sentences.append(
            "With one seed, intervals cover the choice of images but not the noise between seeds."
        )
    return " ".join(sentences)


def _unconfirmed(coordinator: Coordinator, best: Best) -> str:
    leader = coordinator.run_state.leader()
    if leader and leader.number != best.trial and coordinator.lacks_weights(leader):
        why = (
            f"trial {leader.number} scored higher, but its weights were not kept and there was no "
            "time to train it again, so this is the best trial that has weights"
        )
    elif best.state != "complete":
        why = f"no trial is complete, so this is the best so far, and it is {best.state}"
    elif not coordinator.seeds:
        why = "the space asks for no finalists"
    elif not coordinator.finals_are_over:
        why = "the finalists' retrainings did not fit the time budget"
    else:
        why = "every finalist had a retraining that failed"
    return (
        f"The winner is unconfirmed: {why}. "
        "It was picked for its validation score, so that score is optimistic."
    )


def _confirmed(best: Best, finalists: list[Finalist]) -> str:
    seeds = counted(len(best.seeds), "fresh seed")
    if len(finalists) == 1:
        return f"The winner was the only finalist, and was retrained with {seeds}."
    verdicts = []
    if close := [entry.trial for entry in finalists if entry.verdict == "cannot be told apart"]:
        verdicts.append(f"cannot be told apart from {_trials(close)}")
    if beaten := [entry.trial for entry in finalists if entry.verdict == "worse"]:
        verdicts.append(f"is clearly ahead of {_trials(beaten)}")
    return (
        f"Of {len(finalists)} finalists with {seeds} each, the winner has the best mean on "
        f"validation. It {', and '.join(verdicts)}."
    )


def _trials(numbers: list[int]) -> str:
    return f"{'trials' if len(numbers) > 1 else 'trial'} {first_few(numbers, 6)}"


def _fingerprints(store: Store) -> dict[str, Fingerprint]:
    def digest(content: object) -> str:
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    return {
        split: Fingerprint(
            images=digest(store.image_names(split)),
            references=digest([sorted(captions) for captions in store.captions(split)]),
        )
        for split in SPLITS
    }
