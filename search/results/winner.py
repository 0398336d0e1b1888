"""A finished run's winner, with the weights of each of its seeds, away from its training."""

import json
from collections.abc import Iterator
from functools import cached_property

from data.errors import InputError
from data.prepare.catalog import is_unprepared, open_data
from data.store.copies import Rows
from data.store.reader import Split, Store
from models.device.hardware import use_threads
from models.evaluation import Evaluator
from models.history import epoch_ends
from models.plugins import is_custom
from models.training.checkpoint import LostCheckpointError, read_best_weights, require_loss
from models.training.trainer import copy_weights
from search.record.folder import RunFolder, read_state, read_summary
from search.record.state import TrialRecord
from search.record.summary import SeedResult
from search.results.evaluated import EvaluatedModel
from search.trial.worker import checkpoint_owner


class Winner(EvaluatedModel):
    """The winning configuration's network, and the weights of each of its seeds.

    The seeds share the exported model's shapes and vocabulary, so it needs no store to load.

    Attributes:
        data: Its store in the run, but with the hash of the one that it was trained on. The two
            differ for an earlier run's model.
    """

    def __init__(self, folder: RunFolder) -> None:
        self.summary, self.run = read_summary(folder), folder.description()
        self.best = self.summary.best
        self._searched_on = self.data = self.run.data.used_by(self.best.parameters)
        if origin := self.best.reused_from:
            self.data = self.data.model_copy(update={"hash": origin.store_hash})
        super().__init__(folder.path / "model")
        self.title, self.seeds = self.best.title, [seed.seed for seed in self.best.seeds]
        self.decoding, self.demo = self.best.decoding, self.summary.demo
        self.objective, self.store_hash = self.run.objective, self.data.hash
        self.folder = folder
        trainings = read_state(folder).trainings
        self._records = {r.start.seed: r for r in trainings if r.number == self.best.trial}
        self._weights = {self.best.seed: copy_weights(self.network)}
        for seed in (seed.seed for seed in self.best.seeds if seed.seed != self.best.seed):
            self._read_weights(self._records[seed])

    @cached_property
    def training_store(self) -> Store | None:
        """The run's store, if that is still where the run had it."""
        try:
            store = None if is_unprepared(self.data.path) else open_data(self.data.path)
        except InputError:
            return None
        return store if store and store.content_hash == self._searched_on.hash else None

    def seen_rows(self, store: Store, split: Split) -> Rows:
        """The rows to leave out of a store that it was not trained on.

        The run's own validation split is scored as the run did, with the photos that chose it.
        """
        captions = self.folder.path / "val_captions.json"
        if split != "val" or store.content_hash != self._searched_on.hash or not captions.exists():
            return super().seen_rows(store, split)
        results = json.loads(captions.read_bytes())
        scored = {result["image_id"] for result in results}
        return store.rows(split)[[name not in scored for name in store.image_names(split)]]

    def evaluators(self, store: Store, split: Split, left_out: Rows) -> Iterator[Evaluator]:
        trained_on, scored = self.own_store(store), store.without(left_out)
        for seed in self.best.seeds:
            use_threads(seed.threads)  # The same rounding, and so exactly the run's captions.
            try:
                self.network.load_state_dict(self._weights[seed.seed])
            except RuntimeError as error:
                raise self._lost(self._records[seed.seed], "They do not fit the model.") from error
            if trained_on and not self.best.reused_from:
                self._require_recorded_loss(seed, trained_on)
            yield Evaluator(self.network, self.vocabulary, scored, split, seed.seed)

    def own_store(self, store: Store) -> Store | None:
        """The run's store: `store` itself, or the one at the run's path."""
        return store if store.content_hash == self._searched_on.hash else self.training_store

    @property
    def _where_the_store_is_not(self) -> str:
        return f"no longer at {self.data.path}"

    def _read_weights(self, record: TrialRecord) -> None:
        path = self.folder.checkpoint(record.key)
        owner = checkpoint_owner(record.start, self.data.hash, self.run.objective)
        try:
            self._weights[record.start.seed], history = read_best_weights(path, owner)
        except LostCheckpointError as error:
            raise self._lost(record, str(error)) from error
        # Even where a checkpoint names no owner, no other training has its losses.
        ours, theirs = ([e.val_loss for e in epoch_ends(each)] for each in (history, record.epochs))
        if ours != theirs:
            raise self._lost(record, f"{path} belongs to another training.")

    def _require_recorded_loss(self, seed: SeedResult, trained_on: Store) -> None:
        """Check that the weights still give the run's loss, which finds damage and edited code."""
        validation = Evaluator(self.network, self.vocabulary, trained_on, "val", seed.seed)
        try:
            require_loss(validation, self._records[seed.seed].best.val_loss)
        except ValueError as error:
            architecture = str(self.best.parameters["architecture"])
            if not is_custom(architecture):
                raise self._lost(self._records[seed.seed], f"With them, {error}.") from error
            raise InputError(
                f"{architecture} no longer computes what it did in the run: with seed {seed.seed}, "
                f"{error}. Undo any edit of it, and of what it uses."
            ) from error

    def _lost(self, record: TrialRecord, cause: str) -> InputError:
        return InputError(
            f"The winner's weights for seed {record.start.seed} are lost. {cause} Restore "
            f"{self.folder.checkpoint(record.key)}, or delete it and give the run's command "
            "again, which trains it anew. `captune caption` and `captune score` need only model/."
        )
