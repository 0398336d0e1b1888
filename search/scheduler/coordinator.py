"""A dispatcher for a real run, with its journal, its checkpoints and workers that can die."""

import logging
import time
from collections import Counter

from data.errors import MachineError
from data.store.stores import Stores, label_in
from models.training.checkpoint import saved_epochs
from search.constraints.checker import Constraints
from search.constraints.limits import check_in_advance
from search.record.folder import RunFolder
from search.record.journal import (
    EpochEnded,
    Event,
    GuideMeasured,
    JournalWriter,
    Key,
    TrialEnded,
    TrialPaused,
    TrialPromoted,
    TrialStarted,
    read_journal,
)
from search.record.priors import Priors
from search.record.ranking import Candidate, best_on_each_store, retrained, with_all_seeds
from search.record.state import RunState, TrialRecord
from search.scheduler.dispatcher import Dispatcher
from search.scheduler.policy import Assignment
from search.trial.fingerprints import Fingerprints
from search.trial.guide import Guiding
from search.trial.worker import TrialSpec, checkpoint_owner

log = logging.getLogger(__name__)

# A trial whose worker dies this often, with no epoch in between, is taken to be the cause.
_MOST_LOST_WORKERS = 3
_MOST_LOST_NODES = 10
# With this many failures and no epoch scored, the fault is not in the sampled values.
_FAILURES_TO_GIVE_UP = 8


class Coordinator(Dispatcher):
    """A `Dispatcher` that also keeps the run's folder, and continues from what is in it.

    It journals each event, deletes the checkpoints that no longer matter, trains again what has
    lost its weights, and decides whether a worker's death counts against its trial.
    """

    def __init__(
        self, constraints: Constraints, stores: Stores, folder: RunFolder, seed: int
    ) -> None:
        space, events = constraints.space, read_journal(folder.journal)
        constraints.resume(folder, RunState(space.objective, events))
        check_in_advance(constraints)
        super().__init__(constraints, seed, events, Priors.read(folder.path))
        self.stores, self.folder = stores, folder
        self.seeds = space.finalists.seeds if space.finalists else 0
        self._journal = JournalWriter(folder.journal)
        self._lost_workers: Counter[Key] = Counter()
        self._lost_nodes: Counter[Key] = Counter()
        self._failures = 0
        self._restarted: Key | None = None
        for record in self._exportable():
            if record.key.repeat or not record.start.reused_from:
                self._restart_if_lost(record)
        self._restart_reused_winner()
        self._keep_to_disk_limit()

    @property
    def is_done(self) -> bool:
        """Whether nothing is left to train, or so many trials have failed that it is no use."""
        is_over = self.finals_are_over and not self._leader_to_train_again()
        if self._failures < _FAILURES_TO_GIVE_UP:
            return is_over
        return is_over or not any(r.has_results for r in self.run_state.trainings)

    @property
    def candidates(self) -> list[Candidate]:
        """The winner as things stand, and then its rivals.

        In place of a leader that `lacks_weights`, the winner is the best trial that has them.
        """
        candidates = list(map(self._with_weights_at_hand, super().candidates))
        if self.has_deadline:  # A rival may be complete, and its weights long deleted.
            kept = [c for c in candidates if self.folder.checkpoint(c.records[0].key).exists()]
        else:
            kept = [c for c in candidates if not self.lacks_weights(c.records[0])]
        if candidates and not kept and (best := self._best_with_weights()):
            return [Candidate([best])]
        return kept or candidates

    @property
    def has_scores_but_no_weights(self) -> bool:
        """Whether `asha.disk_gb` and failures have left no trial that could be exported."""
        return bool(self._leader_to_train_again()) and not self._best_with_weights()

    def lacks_weights(self, record: TrialRecord) -> bool:
        """Whether a trial that has not ended has no checkpoint, as after `asha.disk_gb` took it."""
        return not (record.end or record.key.repeat or self.folder.checkpoint(record.key).exists())

    def assign(self) -> Assignment | None:
        self._restart_reused_winner()
        assignment = super().assign()
        if not (assignment or self.running) and (leader := self._leader_to_train_again()):
            log.info("The weights of %s were not kept, so it is trained again.", leader.key)
            assignment = self.running[leader.key] = Assignment(leader.start, leader.progress)
        return assignment

    def spec(self, key: Key, threads: int) -> TrialSpec:
        """What a worker needs to go on with a training."""
        record = self.run_state[key]
        store = self.stores.used_by(record.start.parameters)
        plan = self.budget_plan()
        epochs = (e for e in reversed(self.run_state.events) if isinstance(e, EpochEnded))
        return TrialSpec(
            key=key,
            parameters=record.start.parameters,
            seed=record.start.seed,
            objective=self.space.objective,
            decodings=self.space.decodings,
            store=store.path,
            store_hash=store.content_hash,
            code=self.space.code,
            checkpoint=self.folder.checkpoint(key),
            owner=self._owner(record),
            progress=record.progress if record.reports else 0,
            threads=threads,
            import_folders=self.space.import_folders,
            stops=self.policy.stops_of(record),
            fingerprints=Fingerprints.of(self.folder, self.run_state, record),
            deadline=time.time() + plan.left
            if plan and not self.has_scores_but_no_weights
            else None,
            timed=record.timed,
            metric_seconds=next((e.result.metric_seconds for e in epochs if not e.reused_from), 0),
            guiding=self._guiding(record),
        )

    def record(self, event: Event) -> None:
        """Write an event to the journal, and only then act on it."""
        if isinstance(event, TrialStarted) and event.key in self.run_state:
            self.folder.delete_checkpoints([event.key])
        elif isinstance(event, TrialStarted):
            self.folder.make_room_for(event.key)
        self._journal.append(event := self._with_profile(event))
        super().record(event)
        if isinstance(event, GuideMeasured | EpochEnded):
            del self._lost_workers[event.key], self._lost_nodes[event.key]
        elif isinstance(event, TrialPaused):
            self._keep_to_disk_limit()
            self._restart_reused_winner()
        elif isinstance(event, TrialEnded):
            self._failures += event.state == "failed"
            ended = {record.key for record in self.run_state.trainings if record.end}
            self.folder.delete_checkpoints(ended - {record.key for record in self._measurable()})
            self._restart_reused_winner()

    def worker_lost(self, key: Key, cause: str) -> None:
        """Offer the training again, or fail it if it keeps killing its workers."""
        self._lost_workers[key] += 1
        if self._lost_workers[key] < _MOST_LOST_WORKERS:
            self.put_back(key)
        else:
            reason = f"Its worker died {_MOST_LOST_WORKERS} times: {cause}."
            ended = TrialEnded(**key._asdict(), state="failed", cause="worker_died", reason=reason)
            self.record(ended)

    def node_lost(self, key: Key) -> None:
        """Offer the training again. A lost node never fails it, but many stop the run."""
        self.put_back(key)
        self._lost_nodes[key] += 1
        if self._lost_nodes[key] >= _MOST_LOST_NODES:
            raise MachineError(
                f"{_MOST_LOST_NODES} nodes in a row were lost under {key}, before it had trained "
                "an epoch. Check their logs and memory; the same command then continues the run."
            )

    def has_weights(self, record: TrialRecord) -> bool:
        """Whether its checkpoint is intact, and far enough on to be scored."""
        if not record.max_epochs:  # With no progress to tell by, loading it is the only test.
            return self.folder.checkpoint(record.key).exists()
        saved = saved_epochs(self.folder.checkpoint(record.key), self._owner(record))
        return saved >= record.progress if record.state == "complete" else saved > 0

    def _guiding(self, record: TrialRecord) -> Guiding | None:
        """For a pretrained model's trial: its guides, and what its like on its store have shown."""
        if record.key.repeat or not record.is_pretrained:
            return None
        label = label_in(record.start.parameters)
        alike = [r for r in self.run_state if r.is_pretrained]
        alike = [r for r in alike if label_in(r.start.parameters) == label]
        times = [r.timed.validation_seconds for r in alike if r.timed]
        reports = (report for r in alike for report in r.reports if not report.reused_from)
        times += [report.result.validation_seconds for report in reports]
        return Guiding(
            latest=record.guides[-1] if record.guides else None,
            validation_seconds=times[-1] if times else 0,
            needs_a_score=not any(r.is_trained and r.progress for r in alike),
        )

    def _with_profile(self, event: Event) -> Event:
        """Add the model's size to a start, and its latency to an epoch.

        The latency waits for an epoch, since a network that crashes would take the driver with it.
        A pretrained model takes long to time, so only a limit has that done.
        """
        if (profiler := self.constraints.profiler) and isinstance(event, TrialStarted):
            return event.model_copy(update={"footprint": profiler.profile(event.parameters)})
        if profiler and isinstance(event, EpochEnded):
            record = self.run_state[event.key]
            footprint = profiler.profile(record.start.parameters, timed=not record.is_pretrained)
            if footprint != record.footprint:
                return event.model_copy(update={"footprint": footprint})
        return event

    def _owner(self, record: TrialRecord) -> str:
        store = self.stores.used_by(record.start.parameters)
        return checkpoint_owner(record.start, store.content_hash, self.space.objective)

    def _exportable(self) -> list[TrialRecord]:
        """The ended or paused trainings that could still become the exported model."""
        best = [record for record in self.run_state.ranking() if record.state != "unfinished"][:1]
        return best + [r for r in self.run_state.retrainings.values() if r.state == "complete"]

    def _measurable(self) -> list[TrialRecord]:
        """The exportable trainings, and each store's best trial, for comparing the encoders."""
        at_rest = [record for record in self.run_state.ranking() if record.state != "unfinished"]
        rivals = []
        if self.confirms_if_it_pays and (finalists := self.space.finalists):
            rivals = [c.records[0] for c in with_all_seeds(self.run_state, int(finalists.top))]
        return [*self._exportable(), *rivals, *best_on_each_store(at_rest).values()]

    def _keep_to_disk_limit(self) -> None:
        """Delete the least promising paused checkpoints. A promotion then trains them again."""
        sizes = self.folder.checkpoint_sizes(r.key for r in self.run_state if r.paused)
        excess = sum(sizes.values()) - 1e9 * (self.space.asha.disk_gb if self.space.asha else 0)
        if excess <= 0:
            return
        places = {record.key: place for place, record in enumerate(self.policy.leaders())}
        # The best trial may have lost its weights while a better one, which then failed, led.
        spared = {r.key for r in [*self._measurable(), self._best_with_weights()] if r}
        for key in sorted(sizes.keys() - spared, key=lambda key: -places.get(key, len(places))):
            if excess > 0:
                self.folder.checkpoint(key).unlink()
                excess -= sizes[key]

    def _with_weights_at_hand(self, candidate: Candidate) -> Candidate:
        """The candidate without its search's own training, if only its retrainings were kept."""
        kept = [r for r in candidate.records if self.folder.checkpoint(r.key).exists()]
        return Candidate(kept) if kept and not candidate.records[0].key.repeat else candidate

    def _best_with_weights(self) -> TrialRecord | None:
        ranking = self.run_state.ranking()
        return next((r for r in ranking if self.folder.checkpoint(r.key).exists()), None)

    def _leader_to_train_again(self) -> TrialRecord | None:
        """The leader, if it lacks its weights. Once time is short, only if all the others do."""
        leader = self.run_state.leader()
        if not (leader and self.lacks_weights(leader)):
            return None
        return None if self.search_is_closed and self._best_with_weights() else leader

    def _restart_reused_winner(self) -> None:
        """Train a leader from `--reuse` again, if it will be exported and has no weights."""
        if self._restarted and not self.run_state[self._restarted].end:
            return  # Until it is back, the next of those trials only seems to lead.
        leader = self.run_state.leader()
        if not (leader and leader.start.reused_from) or leader.state == "unfinished":
            return
        is_being_scored = any(not r.end and r.is_trained for r in self.run_state)
        if is_being_scored or self.search_is_closed:
            return
        if self.finals_are_over:
            is_needed = not retrained(self.run_state, self.seeds)
        else:  # Under a time budget, there would be no time for it later.
            is_needed = (plan := self.budget_plan()) is not None and not plan.finalists
        if is_needed and not self.has_weights(leader):
            self._restarted = leader.key
            self._restart_if_lost(leader)

    def _restart_if_lost(self, record: TrialRecord) -> None:
        if self.has_weights(record):
            return
        log.warning("The weights of %s are missing or damaged, so it is trained again.", record.key)
        self.record(record.start.model_copy(update={"time": time.time(), "reused_from": ""}))
        if self.policy.stops_of(record):  # It need not earn its promotions again.
            until = record.max_epochs if record.state == "complete" else record.progress
            self.record(TrialPromoted(trial=record.number, until_epoch=until))
