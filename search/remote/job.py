"""A run as a Ray job on a head: sending it there, polling it, and fetching its results."""

import json
import logging
import re
import secrets
import shlex
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data.io.cache import BASE_MODELS, COPIES
from data.io.files import write_json, write_text
from data.io.ownership import RECORD, Record
from data.io.publishing import WHILE_WRITING, publishing
from data.store.base_model import base_files, files_key
from data.store.reader import MANIFEST, Store
from search.record.folder import DESCRIPTION, LEASE, LOCK, RunFolder
from search.record.journal import read_journal
from search.record.outputs import OF_A_RUN, WINNER
from search.record.versions import installed_versions
from search.remote.cluster_file import FILE, JobRecord
from search.remote.ssh import SshConnection

if TYPE_CHECKING:
    from search.space import Space

log = logging.getLogger(__name__)

# Files that are not sent to the head. Each side writes TensorBoard's from the journal.
_NOT_COPIED = [f"--exclude=/{name}" for name in (LOCK, LEASE, FILE, "tensorboard", *WHILE_WRITING)]
_NOT_COPIED.append("--exclude=.*.draft-*")
# Ray allows 3 seconds between SIGTERM and SIGKILL, too few to write the trials' table.
_JOB_ENVIRONMENT = {"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "30"}}


@dataclass(frozen=True)
class JobState:
    """What Ray's Jobs API says of a job."""

    status: str
    """Ray's status, or LOST for a job that a restarted Ray has forgotten."""
    exit_status: int | None = None
    message: str = ""

    @classmethod
    def of(cls, ssh: SshConnection, job: str | None) -> "JobState":
        if not (found := job and ssh.api("GET", f"/api/jobs/{job}")):
            return cls("LOST")
        return cls(found["status"], found.get("driver_exit_code"), found.get("message") or "")

    @property
    def active(self) -> bool:
        return self.status in ("PENDING", "RUNNING")


class RemoteJob:
    """The job and the folder that a run has on a head.

    It takes up those in the run's `JobRecord` if they are on this head, and else names a new
    folder.
    """

    def __init__(self, ssh: SshConnection, folder: RunFolder) -> None:
        self.ssh, self._folder = ssh, folder
        earlier = JobRecord.read(folder.path)
        if earlier and (earlier.head.host, earlier.head.user) == (ssh.head.host, ssh.head.user):
            self.record = earlier.model_copy(update={"head": ssh.head})
        else:
            name = re.sub(r"[^\w-]", "_", folder.path.name, flags=re.ASCII)
            remote = f"captune/runs/{name}-{secrets.token_hex(4)}"
            self.record = JobRecord(head=ssh.head, folder=remote)

    def state(self) -> JobState:
        return JobState.of(self.ssh, self.record.job)

    def output(self) -> list[str]:
        """The whole lines that the job has printed, without Ray's own."""
        found = self.ssh.api("GET", f"/api/jobs/{self.record.job}/logs") or {"logs": ""}
        printed = found["logs"].partition("Running entrypoint for job")[2]
        lines: list[str] = printed.split("\n")[1:-1]
        return lines

    def send(self, space: "Space") -> None:
        """Put the code, the space and any earlier work on the head."""
        # Imported here, so that `captune stop` needs no torch.
        from search.cluster.bundle import write_bundle
        from search.space.document import to_yaml

        remote = self.record.folder
        with tempfile.TemporaryDirectory() as scratch:
            code = write_bundle(space, Path(scratch, "code"))
            write_text(code / "space.yaml", to_yaml(space.to_plain()))
            self.ssh.send(code, f"{remote}/code", "--delete", "--checksum")
        if "absent" in self.ssh.run(f"test -d {remote}/run || echo absent"):
            self.ssh.send(self._folder.path, f"{remote}/arriving", "--delete", *_NOT_COPIED)
            self.ssh.run(f"mv {remote}/arriving {remote}/run")

    def send_store(self, store: Store) -> str:
        """Copy a store to the head, unless it is there at the same path. Returns its path there."""
        seen = self.ssh.run(f"cat {shlex.quote(str(store.path / MANIFEST))} 2>/dev/null || true")
        if seen.endswith((store.path / MANIFEST).read_text(encoding="utf-8")):
            return str(store.path)
        copy = f".cache/captune/{COPIES}/{store.content_hash}"
        if "absent" in self.ssh.run(f"test -f {copy}/{MANIFEST} || echo absent"):
            size = sum(record.size for record in store.manifest.files.values())
            log.info("Sending the store %s, %s MB.", store.manifest.name, f"{size / 1e6:,.0f}")
        self.ssh.send(store.path, copy, "--checksum", "--partial-dir=.partial")
        return f"~/{copy}"

    def send_base_model(self, store: Store) -> str | None:
        """Copy the files of a store's vision-language model to the head, if it has none.

        Returns the copy's path there. With None, the head has its own, or is to ask the hub.
        """
        encoder = store.manifest.encoder
        if not (encoder.language_model and (files := base_files(encoder, download=False))):
            return None
        # It may share the folder, or have the same snapshot in its own home.
        weights = files[0]
        in_home = weights.relative_to(Path.home()) if weights.is_relative_to(Path.home()) else None
        there = shlex.quote(str(weights if encoder.local_folder else in_home or weights))
        if "absent" not in self.ssh.run(f"test -f {there} || echo absent"):
            return None
        copy = f".cache/captune/{BASE_MODELS}/{files_key(encoder)}"
        if "absent" in self.ssh.run(f"test -f {copy}/{shlex.quote(weights.name)} || echo absent"):
            size = sum(file.stat().st_size for file in files)
            log.info("Sending the model of %s, %s MB.", store.manifest.name, f"{size / 1e6:,.0f}")
        options = ("--copy-links", "--checksum", "--partial-dir=.partial")
        self.ssh.send(weights.parent, copy, *options, *_only(file.name for file in files))
        return f"~/{copy}"

    def submit(self, ticket: dict[str, Any], plan: str) -> None:
        """Start the job. `ticket` holds its arguments, which `search.cli.job` reads."""
        remote = self.record.folder
        with tempfile.TemporaryDirectory() as scratch:
            write_json(Path(scratch, "ticket.json"), ticket | {"versions": installed_versions()})
            self.ssh.send(Path(scratch), remote, "--checksum")
        # Record the job before submitting it, so that a crash cannot leave one running unrecorded.
        self._update_record(job=f"{Path(remote).name}-{secrets.token_hex(4)}", plan=plan)
        job = {
            "submission_id": self.record.job,
            "entrypoint": f"cd ~/{remote}/code && exec python -m search.cli.job ../ticket.json",
            "runtime_env": _JOB_ENVIRONMENT,
        }
        self.ssh.api("POST", "/api/jobs/", job)

    def stop(self) -> None:
        self.ssh.api("POST", f"/api/jobs/{self.record.job}/stop")

    def fetch_journal(self) -> None:
        journal = _only([self._folder.journal.name])
        self.ssh.fetch(f"{self.record.folder}/run/", self._folder.path, *journal)

    def fetch_all(self, stores: Iterable[Store] = ()) -> None:
        """Copy the run's own files back once the job has ended, and record that it has.

        The model gains any local weights of the encoders of `stores`, which the head lacks.
        """
        run, folder = f"{self.record.folder}/run", self._folder
        in_place = (DESCRIPTION, folder.journal.name, folder.kept_out.name)
        self.ssh.fetch(f"{run}/", folder.path, *_only(in_place))
        self._fetch_checkpoints(f"{run}/checkpoints/")
        with tempfile.TemporaryDirectory() as scratch:
            self.ssh.fetch(f"{run}/", Path(scratch), *_only([RECORD]))
            there = Record.read(Path(scratch))
        for output in OF_A_RUN:
            if files := there.outputs.get(output.name):
                with publishing(folder.path, output) as draft:
                    self.ssh.fetch(f"{run}/", draft, *_only(files))
                    if output is WINNER:
                        _add_encoder_weights(draft / "model", stores)
        self._update_record(job=None)

    def _fetch_checkpoints(self, remote: str) -> None:
        """Copy the checkpoints that the head has, and delete the run's others."""
        folder, there = self._folder, self.ssh.run(f"ls {remote}").split()
        names = {e.key: folder.checkpoint(e.key).name for e in read_journal(folder.journal)}
        kept = {key: name for key, name in names.items() if name in there}
        self.ssh.fetch(remote, folder.checkpoints, *_only(kept.values()))
        folder.delete_checkpoints(names.keys() - kept.keys())

    def _update_record(self, **changes: str | None) -> None:
        self.record = self.record.model_copy(update=changes)
        self.record.write(self._folder.path)


def _only(names: Iterable[str]) -> list[str]:
    """The options with which rsync copies these files of a folder, where they exist."""
    paths = {path for name in names for path in (Path(name), *Path(name).parents[:-1])}
    return [*(f"--include=/{path}" for path in sorted(paths)), "--exclude=*"]


def _add_encoder_weights(model: Path, stores: Iterable[Store]) -> None:
    from models.saved.folder import include_encoder_weights  # It brings in torch.

    include_encoder_weights(model, [store.manifest.encoder for store in stores])


def plan_of(space: "Space") -> str:
    """The settings that may change when a run continues, but that a running job keeps."""
    return json.dumps({key: space.to_plain()[key] for key in ("trials", "finalists")})
