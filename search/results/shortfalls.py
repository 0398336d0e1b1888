"""The signs that a winner is of no use, with which the closing words and the report begin."""

import math
from collections import Counter
from collections.abc import Iterator
from statistics import fmean, median

from data.store.tokenizer import detokenize
from models.evaluation import Evaluation
from models.metrics.scores import Sentence
from search.clock import as_typed
from search.console.scores import score_text
from search.record.lengths import planned_parameters
from search.record.state import RunState, TrialRecord, max_epochs_of
from search.record.summary import Summary
from search.scheduler.cost import OVERHEAD_SECONDS
from search.scheduler.epoch_times import measured_times

# A caption repeats a word that it has this often: in a row, or as half of its words.
_REPEATS = 3
# A model does so if this many more of its captions do than of the references, as a share.
_SHARE_THAT_REPEATS = 0.25
_ENOUGH_TRAININGS = 4
_ROUND_SECONDS = 300


def shortfalls(summary: Summary, val: Evaluation, run_state: RunState, budget: float) -> list[str]:
    """A sentence for each sign, and then the remedy. `budget` is in seconds, or infinite."""
    signs = [*_behind_a_baseline(summary), *_repeating(val)]
    return [*signs, _remedy(summary, run_state, budget)] if signs else []


def repeats_a_word(caption: Sentence) -> bool:
    """Whether it is like "a man in a a a", or "a dog a dog a dog"."""
    runs = zip(*(caption[start:] for start in range(_REPEATS)), strict=False)
    most = max(Counter(caption).values(), default=0)
    return any(len(set(run)) == 1 for run in runs) or most >= max(_REPEATS, len(caption) / 2)


def _behind_a_baseline(summary: Summary) -> Iterator[str]:
    metric = summary.metric.for_decodings
    for baseline in summary.baselines:
        if not (gap := baseline.against_winner) or gap.mean < 0:
            continue
        ours = summary.best.val[metric.name].mean
        if baseline.name == "zero_shot" and max_epochs_of(summary.best.parameters):
            yield (
                f"The winner does not beat the untrained model: its validation {metric.label} is "
                f"{score_text(ours)}, and that model's is {score_text(ours + gap.mean)}."
            )
        elif baseline.name == "nearest":
            yield (
                "The winner does not beat the captions of the nearest training photos, which need "
                f"no training: its validation {metric.label} is {score_text(ours)}, and theirs is "
                f"{score_text(ours + gap.mean)}."
            )


def _repeating(val: Evaluation) -> Iterator[str]:
    repeating = list(filter(repeats_a_word, val.captions))
    usual = fmean(repeats_a_word(each) for references in val.references for each in references)
    if (share := len(repeating) / len(val.captions)) >= usual + _SHARE_THAT_REPEATS:
        example = detokenize(min(repeating, key=len), val.apostrophes)
        yield (
            f"The winner repeats one word in {share:.0%} of its validation captions, as in "
            f'"{example}".'
        )


def _remedy(summary: Summary, run_state: RunState, budget: float) -> str:
    """The time for a few whole trainings, and at least twice the time that did not do."""
    seconds = OVERHEAD_SECONDS + _ENOUGH_TRAININGS * _whole_training(run_state)
    longer = _flag(max(seconds, 2 * budget) if budget < math.inf else 2 * seconds)
    own = summary.best_of_search
    is_whole = own and own.state == "complete" and not own.planned_epochs
    if budget < math.inf and (not is_whole or (summary.cut_short and budget < seconds)):
        return f"The time was too short. Give the same command with `{longer}`, which should do."
    return (
        "The space's trainings may be too short or their settings unsuited, or the data may be too "
        f"little. Raise `max_epochs`, or give `{longer}` and no space, to search one that is "
        "fitted to the data and to that time."
    )


def _whole_training(run_state: RunState) -> float:
    """The median seconds of a training at the length that the space gives it, or 0 if unknown."""

    def seconds(record: TrialRecord) -> float:
        planned = max_epochs_of(planned_parameters(run_state, record.number))
        length = record.progress if record.is_trained and planned == record.max_epochs else planned
        times = measured_times(record, reused_factor=1)
        return length * times.total if times else 0

    return median(list(filter(None, map(seconds, run_state.trainings))) or [0])


def _flag(seconds: float) -> str:
    """The flag for that time, rounded up."""
    return f"--time-budget {as_typed(_ROUND_SECONDS * math.ceil(seconds / _ROUND_SECONDS))}"
