"""Who is retrained, and who wins. All of it goes by validation scores in the journal."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from data.stores import label_in
from models.settings import Decoding
from models.training.history import DecodingScore
from search.record.ledger import Ledger, TrialRecord


@dataclass(frozen=True)
class Contender:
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
    def merit(self) -> float:
        objective = self.records[0].objective
        if objective.judges_captions and (decodings := self.decodings):
            return decodings[0].score
        return objective.merit(fmean(record.score or 0 for record in self.records))


def best_trials(ledger: Ledger, top: int) -> list[TrialRecord]:
    return [record for record in ledger.ranking()[:top] if record.state == "complete"]


def best_on_each_store(ranking: list[TrialRecord]) -> dict[str, TrialRecord]:
    """By the value of `features`."""
    return {label_in(record.start.parameters): record for record in reversed(ranking)}


def retrained(ledger: Ledger, seeds: int) -> list[Contender]:
    """Every configuration that came through all of its retrainings, best first.

    One that a longer search has pushed out of the top stays in: a lucky newcomer has to beat it.
    """
    complete = _complete_retrainings(ledger, seeds)
    return _ranked([Contender(records) for records in complete if len(records) == seeds])


def standings(ledger: Ledger, seeds: int, finals_are_over: bool) -> list[Contender]:
    """The winner, then its rivals. Where the finalists cannot decide, the best that is known."""
    contenders, leader = retrained(ledger, seeds), ledger.leader()
    leader_is_in = leader is None or any(rival.trial == leader.number for rival in contenders)
    if contenders and (finals_are_over or leader_is_in):
        return contenders
    if leader:
        return [Contender([leader])]
    begun = [[record] for record in ledger.retrainings.values() if record.score is not None]
    return _ranked(list(map(Contender, _complete_retrainings(ledger, seeds) or begun)))[:1]


def _complete_retrainings(ledger: Ledger, seeds: int) -> list[list[TrialRecord]]:
    by_trial = defaultdict(list)
    for key, record in sorted(ledger.retrainings.items()):
        if key.repeat <= seeds and record.state == "complete":
            by_trial[key.trial].append(record)
    return list(by_trial.values())


def _ranked(contenders: list[Contender]) -> list[Contender]:
    return sorted(contenders, key=lambda contender: -contender.merit)
