"""A search in MLflow: a parent run, with a child run for each training.

The server's runs say in their tags what they have been sent, so any machine can go on from there.
Only `MlflowClient` is used, since `mlflow.start_run` would add the user, the script and its commit.
"""

import json
import math
import os
import re
from functools import cached_property

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from models.settings import as_epochs
from search.tracking.runs import SAMPLE_COLUMNS, State, TrackedRun, TrackedSearch

_SEARCH, _KEY, _DIGEST = "captune.search", "captune.run", "captune.sent"
_POINTS, _STEPS_PER_EPOCH = "captune.points", "captune.steps_per_epoch"
_CAPTIONS = "captions.json"
# MLflow has no status for a pause. The tag `state` tells one from an interruption.
_STATUSES: dict[State, str] = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "failed": "FAILED",
    "pruned": "KILLED",
    "unfinished": "KILLED",
}
# A request may hold 1,000 metrics. With no more, points are stored along with their count.
_POINTS_PER_REQUEST = 100
_RUNS_PER_PAGE = 1000


class MlflowService:
    """Sends to the server and the experiment that MLflow's environment variables name."""

    def __init__(self, search: TrackedSearch, steps_per_epoch: int) -> None:
        self._search, self._steps_per_epoch = search, steps_per_epoch
        self.place = ""

    def send(self, run: TrackedRun) -> None:
        known = self._at_start.pop(run.key, None) or self._find(run.key)
        if known and run.kind != "search" and _contradicts(run, known):
            self._client.delete_run(known.info.run_id)
            known = None
        known = known or (self._parent if run.kind == "search" else self._create(run))
        if (known.data.tags.get(_DIGEST), known.info.status) != (run.digest, _STATUSES[run.state]):
            self._update(known, run)
        if run.kind == "search" and run.state != "running":
            # These are from events that the journal has lost, so nothing else would end them.
            for lost in self._at_start.values():
                if lost.info.status == "RUNNING":
                    self._client.set_tag(lost.info.run_id, "state", "unfinished", synchronous=True)
                    self._client.set_terminated(lost.info.run_id, "KILLED")

    def close(self) -> None:
        pass

    @cached_property
    def _client(self) -> MlflowClient:
        return MlflowClient()

    @cached_property
    def _experiment(self) -> str:
        if given := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            return given
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "Default"
        found = self._client.get_experiment_by_name(name)
        return found.experiment_id if found else self._client.create_experiment(name)

    @cached_property
    def _at_start(self) -> dict[str, Run]:
        """The runs that earlier commands sent, by key. One listing spares a request for each."""
        return self._listed()

    @cached_property
    def _parent(self) -> Run:
        parent = self._find("search") or self._create(self._search.whole("running"))
        self.place = re.sub(r"(?<=//).*@|\?.*", "", self._client.tracking_uri)  # with no password
        if self.place.startswith("http"):
            page = f"experiments/{self._experiment}/runs/{parent.info.run_id}"
            self.place = f"{self.place.rstrip('/')}/#/{page}"
        return parent

    def _find(self, key: str) -> Run | None:
        return self._listed(f" and tags.`{_KEY}` = '{key}'").get(key)

    def _listed(self, condition: str = "") -> dict[str, Run]:
        """The search's runs by key. A second one, from a request that came late, is deleted."""
        query = f"tags.`{_SEARCH}` = '{self._search.id}'{condition}"
        runs, token = list[Run](), None
        while True:
            page = self._client.search_runs(
                [self._experiment], query, max_results=_RUNS_PER_PAGE, page_token=token
            )
            runs += page
            if not (token := page.token):
                break
        by_key: dict[str, Run] = {}
        for run in sorted(runs, key=lambda run: not run.data.params):
            if by_key.setdefault(run.data.tags[_KEY], run).info.run_id != run.info.run_id:
                self._client.delete_run(run.info.run_id)
        return by_key

    def _create(self, run: TrackedRun) -> Run:
        tags = {_SEARCH: self._search.id, _KEY: run.key, "kind": run.kind}
        if run.kind == "search":
            tags[_STEPS_PER_EPOCH] = str(self._steps_per_epoch)
        else:
            tags["mlflow.parentRunId"] = self._parent.info.run_id
        return self._client.create_run(self._experiment, _milliseconds(run.started), tags, run.name)

    def _update(self, known: Run, run: TrackedRun) -> None:
        """The digest goes last, so that an update which breaks off is made again."""
        run_id, status = known.info.run_id, _STATUSES[run.state]
        step = self._step(run.curve[-1].epoch) if run.curve else run.events
        self._client.log_batch(
            run_id,
            metrics=[
                Metric(name, value, _milliseconds(run.updated), step)
                for name, value in run.results.items()
                if value != known.data.metrics.get(name)
            ],
            params=[
                Param(name, str(value))
                for name, value in run.parameters.items()
                if name not in known.data.params
            ],
            tags=[RunTag(name, value) for name, value in (run.tags | {"state": run.state}).items()],
            synchronous=True,
        )
        self._log_curve(run_id, run, sent=int(known.data.tags.get(_POINTS, 0)))
        if run.state != "running":
            self._client.set_terminated(run_id, status, _milliseconds(run.updated))
        elif known.info.status != status:
            self._client.update_run(run_id, status)
        tags = [RunTag(_DIGEST, run.digest)]
        if rows := [[point.epoch, *row] for point in run.curve for row in point.samples]:
            # This is the file and the tag of `log_table`, which would append the rows again.
            table = {"columns": ["epoch", *SAMPLE_COLUMNS], "data": rows}
            self._client.log_dict(run_id, table, _CAPTIONS)
            tables = json.dumps([{"path": _CAPTIONS, "type": "table"}])
            tags.append(RunTag("mlflow.loggedArtifacts", tables))
        for file in run.files:
            self._client.log_artifact(run_id, str(file))
        self._client.log_batch(run_id, tags=tags, synchronous=True)

    def _log_curve(self, run_id: str, run: TrackedRun, sent: int) -> None:
        for first in range(sent, len(run.curve), _POINTS_PER_REQUEST):
            points = run.curve[first : first + _POINTS_PER_REQUEST]
            metrics = [
                Metric(name, value, _milliseconds(point.time), self._step(point.epoch))
                for point in points
                for name, value in (point.metrics | {"epoch": point.epoch}).items()
            ]
            count = RunTag(_POINTS, str(first + len(points)))
            self._client.log_batch(run_id, metrics, tags=[count], synchronous=True)

    def _step(self, epoch: float) -> int:
        """A step is a whole number. A search keeps the size of step that it began with."""
        return math.ceil(as_epochs(epoch * int(self._parent.data.tags[_STEPS_PER_EPOCH])))


def _contradicts(run: TrackedRun, known: Run) -> bool:
    """Whether the server's run is of another training, which a journal's lost end had."""
    logged = known.data.params
    return any(logged.get(name, str(value)) != str(value) for name, value in run.parameters.items())


def _milliseconds(seconds: float) -> int:
    return round(1000 * seconds)
