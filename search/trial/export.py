"""Exporting a chosen model: its folder, its captions and its scores.

This is the one place that scores the test split, and it runs after every choice has been made.
"""

from dataclasses import dataclass
from pathlib import Path

from data.io.files import write_json
from data.store.reader import Split, Store
from models.evaluation import Evaluation, Evaluator
from models.metrics.java import Meteor
from models.saved.folder import export_model
from models.settings import Decoding
from models.training.trainer import Trainer
from search.record.coco_results import under_source_ids


@dataclass(frozen=True)
class ExportedModel:
    """An exported model's captions and scores on both held-out splits."""

    val: Evaluation
    test: Evaluation

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        return {"val": self.val.scores.corpus, "test": self.test.scores.corpus}

    def with_meteor(self, meteor: Meteor) -> "ExportedModel":
        return ExportedModel(self.val.with_meteor(meteor), self.test.with_meteor(meteor))

    def write_captions(self, folder: Path, store: Store) -> None:
        """Write each split's captions by name, and under the source's ids if all have one."""
        splits: dict[Split, Evaluation] = {"val": self.val, "test": self.test}
        for split, evaluation in splits.items():
            write_json(folder / f"{split}_captions.json", results := evaluation.as_coco_results())
            if by_id := under_source_ids(results, store, split):
                write_json(folder / f"{split}_captions_by_id.json", by_id)


def score_both_splits(trainer: Trainer, decoding: Decoding) -> ExportedModel:
    test = Evaluator(trainer.network, trainer.vocabulary, trainer.store, "test", trainer.seed)
    splits = (trainer.validation, test)
    return ExportedModel(*(split.evaluate(decoding, trainer.objective) for split in splits))


def export(
    trainer: Trainer, decoding: Decoding, meteor: Meteor, folder: Path, code: dict[str, str]
) -> ExportedModel:
    """Export the network as it stands, and score it."""
    export_model(trainer, decoding, folder / "model", code)
    exported = score_both_splits(trainer, decoding).with_meteor(meteor)
    exported.write_captions(folder, trainer.store)
    return exported
