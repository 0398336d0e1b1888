"""Each input's scores on the paired photos: as recorded where those hold, and else anew."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, cached_property

from data.store.reader import Split
from models.metrics import score_captions
from models.metrics.java import Meteor
from models.metrics.registry import CIDER
from models.metrics.scores import Scores, Sentence
from search.record.intervals import Figure, Sample, figures_of, samples_of
from search.record.scores import references_digest
from search.report.compared import Compared, ComparedModel, ResultsFile
from search.report.pairing import Pairing


@dataclass(frozen=True)
class Scored:
    """An input on the paired photos.

    Attributes:
        samples: By split and metric.
        captions: For the test photos. A run's are those of the seed in `model/`.
        ciders: The CIDEr of each of those captions.
    """

    source: Compared
    samples: dict[Split, dict[str, Sample]]
    captions: list[str]
    ciders: list[float]

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def seeds(self) -> list[float]:
        """The test CIDEr of each seed that was scored."""
        return self.samples["test"][CIDER.name].by_seed

    @cached_property
    def figures(self) -> dict[Split, dict[str, Figure]]:
        return {split: figures_of(samples) for split, samples in self.samples.items()}

    @property
    def test(self) -> dict[str, Figure]:
        return self.figures["test"]


def score_inputs(pairing: Pairing) -> list[Scored]:
    with ExitStack() as stack:
        # Java takes seconds to start, so it does only if something is scored anew.
        scorer = _Scorer(pairing, cache(lambda: stack.enter_context(Meteor())))
        return [scorer.score(each) for each in pairing.inputs]


class _Scorer:
    def __init__(self, pairing: Pairing, meteor: Callable[[], Meteor]) -> None:
        self._splits, self._references, self._meteor = pairing.splits, pairing.references, meteor
        self._truths = {
            split: [self._references.words_of(photo.captions) for photo in paired.photos]
            for split, paired in self._splits.items()
        }

    def score(self, each: Compared) -> Scored:
        places = self._splits["test"].places[each]
        if isinstance(each, ResultsFile):
            every = list(each.results.captions.values())
            scores = self._anew(every, each, "test")
            captions = [every[place] for place in places]
            return Scored(each, {"test": samples_of([scores])}, captions, scores.shares(CIDER.name))
        samples = {split: self._samples(each, split) for split in self._splits}
        entries = [each.captions["test"][place] for place in places]
        captions = [entry.caption for entry in entries]
        if self._splits["test"].is_recorded:
            return Scored(each, samples, captions, [entry.scores[CIDER.name] for entry in entries])
        scores = score_captions(self._cut(captions), self._truths["test"], [CIDER])
        return Scored(each, samples, captions, scores.shares(CIDER.name))

    def _samples(self, model: ComparedModel, split: Split) -> dict[str, Sample]:
        paired = self._splits[split]
        if paired.is_recorded or self._was_scored_alike(model, split):
            recorded = getattr(model.scores, split).items()
            return {metric: sample.at(paired.places[model]) for metric, sample in recorded}
        return samples_of([self._anew(own, model, split) for own in model.captions_by_seed(split)])

    def _was_scored_alike(self, model: ComparedModel, split: Split) -> bool:
        """Whether its recorded scores are on just these photos, references and words.

        CIDEr weighs words by the set of photos, so scores from a larger one would not do.
        """
        paired = self._splits[split]
        photo_at = dict(zip(paired.places[model], paired.photos, strict=True))
        references = references_digest(photo_at[place].captions for place in sorted(photo_at))
        return bool(
            model.scores
            and model.scores.fingerprints[split].references == references
            and self._references.version in model.tokenizers
        )

    def _anew(self, every: list[str], each: Compared, split: Split) -> Scores:
        """The scores of those among an input's captions that are for the paired photos."""
        captions = self._cut([every[place] for place in self._splits[split].places[each]])
        truths = self._truths[split]
        return score_captions(captions, truths) | self._meteor().score(captions, truths)

    def _cut(self, captions: list[str]) -> list[Sentence]:
        return list(map(self._references.tokenize, captions))
