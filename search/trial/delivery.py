"""Handing over a chosen model: its folder, its captions and its scores.

This is the one place that scores the test split, and it runs after every choice has been made.
"""

from dataclasses import dataclass
from pathlib import Path

from data.files import write_json
from models.evaluation import Evaluation, Evaluator
from models.model_folder import export_model
from models.scoring.meteor import Meteor
from models.settings import Decoding
from models.training.loop import Training

DELIVERED_FILES = ("model", "val_captions.json", "test_captions.json")


@dataclass(frozen=True)
class Delivery:
    val: Evaluation
    test: Evaluation

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        return {"val": self.val.scores.corpus, "test": self.test.scores.corpus}

    def with_meteor(self, meteor: Meteor) -> "Delivery":
        return Delivery(self.val.with_meteor(meteor), self.test.with_meteor(meteor))

    def write_captions(self, folder: Path) -> None:
        _, val_file, test_file = (folder / name for name in DELIVERED_FILES)
        write_json(val_file, self.val.as_coco_results())
        write_json(test_file, self.test.as_coco_results())


def score_both_splits(training: Training, decoding: Decoding) -> Delivery:
    test = Evaluator(training.network, training.vocabulary, training.store, "test", training.seed)
    splits = (training.validation, test)
    return Delivery(*(split.evaluate(decoding, training.objective) for split in splits))


def deliver(
    training: Training, decoding: Decoding, meteor: Meteor, folder: Path, code: dict[str, str]
) -> Delivery:
    """Export the network as it stands, and score it."""
    export_model(training, decoding, folder / "model", code)
    delivery = score_both_splits(training, decoding).with_meteor(meteor)
    delivery.write_captions(folder)
    return delivery
