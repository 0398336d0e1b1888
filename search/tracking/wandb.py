"""A search in Weights & Biases: a group with a run for each training, and one for the search.

A run's id follows from the search's, and its step counts its curve's points. So online, any machine
resumes a run at the step that the server has. Offline there is nobody to ask, so a run is written
whole each time it comes to rest, and replaces its earlier folder.
"""

import html
import shutil
from pathlib import Path
from typing import Any

import wandb

from search.tracking.runs import SAMPLE_COLUMNS, Point, State, TrackedRun

# W&B shows these as finished, failed and killed. The summary's `state` says more.
_EXIT_CODES: dict[State, int] = {"complete": 0, "pruned": 0, "failed": 1, "unfinished": 255}
_RECEIPT = "captune.sent"
"""In a run's local folder, once it has all been sent. It spares a later command the asking."""
_SETTINGS: dict[str, Any] = {
    # By default a run has the host, the command, the code, its commit and the machine's load.
    "host": "",
    "program": "captune",
    "program_abspath": "",
    "program_relpath": "",
    "docker": "",
    "save_code": False,
    "disable_code": True,
    "disable_git": True,
    "sagemaker_disable": True,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
    "console": "off",
    "silent": True,
    "symlink": False,  # `latest-run` may lead to a run of the user's.
    "reinit": "create_new",
    "finish_timeout_raises": True,
}


class WandbService:
    """Sends to the server, the entity and the project that W&B's own settings name."""

    def __init__(self, search_id: str) -> None:
        self._search_id = search_id
        self._given = given = wandb.setup(wandb.Settings(**_SETTINGS)).settings
        self._is_offline = given.mode in ("offline", "dryrun")
        self._project = given.project or "captune"
        self._destination = f"{given.mode} {given.base_url} {given.entity} {self._project}"
        receipts = Path(given.wandb_dir).glob(f"*run-*-{search_id}-*/{_RECEIPT}")
        self._receipts = {file.read_text() for file in receipts}
        # A group's name cannot come from the run's folder, which may be moved.
        self._group = given.run_group or f"search-{search_id}"
        self._open: dict[str, wandb.Run] = {}
        self.place = ""

    def send(self, run: TrackedRun) -> None:
        receipt = f"{self._destination} {run.digest}"
        has_it = receipt in self._receipts and run.key not in self._open
        if (
            has_it
            or self._given.mode == "disabled"
            or (self._is_offline and run.state == "running")
        ):
            return
        there = self._open.get(run.key) or self._open.setdefault(run.key, self._init(run))
        there.config.update(run.parameters, allow_val_change=True)  # type: ignore[no-untyped-call]
        for step in range(there.step, len(run.curve)):
            there.log(_row(run.curve[step]), step=step, commit=True)
        there.summary.update(run.tags | run.results | {"state": run.state})
        for file in run.files:
            there.save(shutil.copy(file, there.dir), there.dir, policy="end", glob=False)
        if run.state != "running":
            folder, run_id = Path(there.dir).parent, there.id
            self._open.pop(run.key).finish(_EXIT_CODES[run.state])
            if self._is_offline:
                for earlier in set(folder.parent.glob(f"offline-run-*-{run_id}*")) - {folder}:
                    shutil.rmtree(earlier)
            (folder / _RECEIPT).write_text(receipt)

    def close(self) -> None:
        """W&B has no state for a run that goes on unwatched, as on a cluster after a detach."""
        while self._open:
            self._open.popitem()[1].finish(_EXIT_CODES["unfinished"])
        wandb.teardown()

    def _init(self, run: TrackedRun) -> wandb.Run:
        run_id = "-".join(filter(None, [self._search_id, run.key, run.drawn[:6]]))
        try:
            there = wandb.init(
                project=self._project,
                group=self._group,
                job_type=run.kind,
                id=run_id,
                name=(run.kind == "search" and self._given.run_name) or run.name,
                config=run.parameters,
                resume=None if self._is_offline else "allow",
            )
        except Exception:
            # After a failed start, W&B's own process would refuse the id as in use for ever.
            wandb.setup().assert_service().inform_finish(run_id)
            raise
        project = there.settings.wandb_dir if self._is_offline else there.project_url
        self.place = f"{project}, as the group {self._group}"
        if run.kind != "search":
            there.define_metric("*", step_metric="epoch")
        return there


def _row(point: Point) -> dict[str, Any]:
    row: dict[str, Any] = point.metrics | {"epoch": point.epoch, "_timestamp": point.time}
    if point.samples:
        # A `wandb.Table` would be an artifact, which is kept outside an offline run's folder.
        cells = (map(html.escape, each) for each in (SAMPLE_COLUMNS, *point.samples))
        table = "".join(f"<tr><td>{'</td><td>'.join(each)}</td></tr>" for each in cells)
        page = f'<meta charset="utf-8"><table cellpadding="4">{table}</table>'
        row["captions"] = wandb.Html(page, inject=False, data_is_not_path=True)
    return row
