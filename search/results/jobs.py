"""What the results need from a trained network. Each job may run on a worker."""

import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from data.store.reader import Store
from models.evaluation import Evaluation
from models.history import DecodingScore, Epoch
from models.saved.folder import export_model, include_encoder_weights
from models.settings import Decoding
from models.training.trainer import Trainer
from search.record.summary import Gallery
from search.results.gallery import make_gallery
from search.trial.export import score_both_splits


@dataclass(frozen=True)
class Export:
    """The winner's files, on their way to the run's folder, which a worker may not see."""

    model_files: dict[str, bytes]
    gallery: Gallery

    def write(self, folder: Path, store: Store) -> None:
        """Write them, with any local weights of the encoder that made `store`."""
        (model := folder / "model").mkdir()
        for name, content in self.model_files.items():
            (model / name).write_bytes(content)
        include_encoder_weights(model, [store.manifest.encoder])
        self.gallery.write(folder)


@dataclass(frozen=True)
class Scored:
    """What a job found out about one training."""

    parameter_count: int
    vocabulary_size: int
    history: list[Epoch]
    val: Evaluation
    test: Evaluation | None = None
    export: Export | None = None

    def with_references_of(self, other: "Scored") -> "Scored":
        """The same, sharing the other's equal references, of which a worker sends a copy each."""
        val = replace(self.val, references=other.val.references)
        test = self.test and other.test and replace(self.test, references=other.test.references)
        return replace(self, val=val, test=test)


def score(trainer: Trainer, decoding: Decoding, on_test: bool) -> Scored:
    about = trainer.network.parameter_count, len(trainer.vocabulary), trainer.history
    if not on_test:
        return Scored(*about, trainer.validation.evaluate(decoding, trainer.objective))
    both = score_both_splits(trainer, decoding)
    return Scored(*about, both.val, both.test)


def export_and_score(trainer: Trainer, decoding: Decoding, code: dict[str, str]) -> Scored:
    with tempfile.TemporaryDirectory() as scratch:
        export_model(trainer, decoding, model := Path(scratch, "model"), code)
        # An encoder's weights are large, and the driver has them.
        files = {f.name: f.read_bytes() for f in model.iterdir() if f.stem != "encoder"}
    scored = score(trainer, decoding, on_test=True)
    assert scored.test
    return replace(scored, export=Export(files, make_gallery(trainer, decoding, scored.test)))


def rank_decodings(
    trainer: Trainer, options: list[Decoding], deadline: float
) -> list[DecodingScore]:
    """Try the options until `deadline`: a `time.time()`, which machines have in common."""
    until = time.monotonic() + deadline - time.time()
    return trainer.validation.rank_decodings(options, trainer.objective, until)
