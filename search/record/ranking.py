"""Who is retrained, and who wins. All of it goes by validation scores in the journal."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from data.store.stores import label_in
from models.history import DecodingScore
from models.settings import Decoding
from search.record.state import RunState, TrialRecord


@dataclass(frozen=True)
class Candidate:
    """One configuration, and its trainings with different seeds."""

    records: list[TrialRecord]

    @property
    def trial(self) -> int:
        return self.records[0].number

    @property
    def decodings(self) -> list[DecodingScore]:
        """Each option's mean over the seeds, best first; of equals, the plainest."""
        scores: dict[Decoding, list[float]] = defaultdict(list)
        for record in self.records:
            for entry in record.end.decodings if record.end else []:
                scores[entry.decoding].append(entry.score)
        means = (DecodingScore(decoding=how, score=fmean(each)) for how, each in scores.items())
        return sorted(means, key=lambda mean: (-mean.score, mean.decoding.sort_key))

    @property
    def signed_scores(self) -> list[float]:
        """Each seed's objective, under the decoding that is best on their mean. More is better."""
        objective = self.records[0].objective
        if objective.judges_captions and (decodings := self.decodings):
            entries = (e for record in self.records if record.end for e in record.end.decodings)
            return [entry.score for entry in entries if entry.decoding == decodings[0].decoding]
        return [objective.signed_score(record.score or 0) for record in self.records]

    @property
    def signed_score(self) -> float:
        return fmean(self.signed_scores)


def best_trials(run_state: RunState, top: int) -> list[TrialRecord]:
    """The finalists: the `top` best complete trials."""
    return [record for record in run_state.ranking()[:top] if record.state == "complete"]


def best_on_each_store(ranking: list[TrialRecord]) -> dict[str, TrialRecord]:
    """The best trial for each value of `features`."""
    return {label_in(record.start.parameters): record for record in reversed(ranking)}


def retrained(run_state: RunState, seeds: int) -> list[Candidate]:
    """Every configuration that came through all of its retrainings, best first.

    One that a longer search has pushed out of the top stays in: a lucky newcomer has to beat it.
    """
    complete = _complete_retrainings(run_state, seeds)
    return _ranked([Candidate(records) for records in complete if len(records) == seeds])


def with_all_seeds(run_state: RunState, top: int) -> list[Candidate]:
    """The `top` complete trials and any that were retrained, best first.

    Each has the search's own training as its first seed, and then its complete retrainings. One
    with a retraining that failed is out, as it is among other finalists.
    """
    seeds = {record.number: [record] for record in best_trials(run_state, top)}
    failed = {key.trial for key, r in run_state.retrainings.items() if r.state == "failed"}
    for key, record in sorted(run_state.retrainings.items()):
        if record.state == "complete" and run_state[key.trial].state == "complete":
            seeds.setdefault(key.trial, [run_state[key.trial]]).append(record)
    return _ranked([Candidate(records) for trial, records in seeds.items() if trial not in failed])


def rank_at_deadline(run_state: RunState, top: int) -> list[Candidate]:
    """The winner under a time budget that promised no finalists, and then its retrained rivals.

    A trial that was cut off wins if it already scores better than every complete one.
    """
    cut_off = [Candidate([r]) for r in run_state.ranking() if r.state != "complete"][:1]
    complete = with_all_seeds(run_state, top) or [Candidate([r]) for r in best_trials(run_state, 1)]
    ranked = _ranked(complete + cut_off)
    if ranked[:1] == cut_off:
        return cut_off
    return ranked[:1] + [rival for rival in ranked[1:] if len(rival.records) > 1]


def rank_finalists(run_state: RunState, seeds: int, finals_are_over: bool) -> list[Candidate]:
    """The winner, then its rivals.

    The retrainings decide once they are over, or include the search's leader. Until then the leader
    stands alone, and with no search at all, the best of what has been trained.
    """
    candidates, leader = retrained(run_state, seeds), run_state.leader()
    leader_is_in = leader is None or any(rival.trial == leader.number for rival in candidates)
    if candidates and (finals_are_over or leader_is_in):
        return candidates
    if leader:
        return [Candidate([leader])]
    begun = [[record] for record in run_state.retrainings.values() if record.score is not None]
    return _ranked(list(map(Candidate, _complete_retrainings(run_state, seeds) or begun)))[:1]


def _complete_retrainings(run_state: RunState, seeds: int) -> list[list[TrialRecord]]:
    by_trial = defaultdict(list)
    for key, record in sorted(run_state.retrainings.items()):
        if key.repeat <= seeds and record.state == "complete":
            by_trial[key.trial].append(record)
    return list(by_trial.values())


def _ranked(candidates: list[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: -candidate.signed_score)
