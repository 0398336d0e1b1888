"""Keeping a run in S3 as it goes, and taking it up from there.

The driver works in a local folder, since a run needs renames, appends and locks. A thread uploads
what changes, in an order that leaves the bucket at every moment as a kill could leave that folder:
checkpoints before the journal that counts on them, and deletions after it. The results follow at
the end, as `publishing` would swap them: the old ones out, the record, and the new ones in.
"""

import hashlib
import json
import logging
import os
import re
import shutil
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from data.errors import CaptuneError, InputError, MachineError, first_few
from data.io.ownership import RECORD, Files, Record, is_content, json_with, spare_names
from data.io.publishing import in_order
from data.io.s3 import DRAFTS, Prefix, server_settings
from data.io.s3_claims import Claim, ClaimedError
from data.io.s3_copies import LocalCopy, Synced, is_safe, stamp_of
from search.record.folder import DESCRIPTION, RunFolder
from search.record.journal import Key, TrialEnded, read_journal, whole_lines
from search.record.outputs import OF_A_RUN, WINNER
from search.remote.cluster_file import FILE, JobRecord
from search.signals import Interrupted, interrupting

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
PATIENCE_SECONDS = 120.0
"""How long the last upload of a finished run waits for a server that is away."""

_JOURNAL, _KEPT_OUT, _PRIORS = "journal.jsonl", "kept_out.jsonl", "priors.json"
_CHECKPOINT = r"checkpoints/trial-\d+(-retraining-\d+)?\.safetensors"
# The files that grow with a run, in the order of their upload. An earlier model counts once it
# has its baseline.json, and the priors say that --reuse has nothing left to do.
_GROWING = (
    DESCRIPTION,
    _CHECKPOINT,
    r"reused/\w+/model/.+",
    r"reused/\w+/baseline\.json",
    _KEPT_OUT,
    _JOURNAL,
    _PRIORS,
)


class Mirror:
    """A run's address in S3, and the `folder` in which it is driven: by default, in the cache."""

    def __init__(self, address: str, folder: Path | None = None) -> None:
        self.claim = Claim(address)
        self._prefix = Prefix(address, before_change=self.claim.confirm)
        self.address = self._prefix.address
        self.folder = RunFolder(folder or self._prefix.place_in_cache("driven"))
        self._copy = LocalCopy(self._prefix, self.folder.path)
        self._journal_in_bucket = b""
        self._driving = ExitStack()

    def check(self) -> None:
        """Refuse, before any work, an address that is not a run's or free, or is not writable."""
        if self.folder.holder():
            raise InputError(
                f"Another process is running {self.address}. Wait for it, end it with "
                f"`captune stop {self.address}`, or choose another --out."
            )
        if self.run_id() is None and (others := self._contents()):
            raise InputError(
                f"{self.address} is not a run, and holds other files ({first_few(others)}), "
                "so it was left as it is. Choose another --out."
            )
        self.claim.require_write_access()

    def run_id(self) -> str | None:
        """The id of the run at the address: empty for a run from before ids, None for no run."""
        self._prefix.files(recursive=False)  # Only a listing tells of a missing bucket.
        with suppress(ValueError, TypeError, RecursionError):
            about = json.loads(self._prefix.read(DESCRIPTION))
            if isinstance(about, dict) and {"format_version", "space"} <= about.keys():
                return str(about.get("id", ""))
        return None

    @contextmanager
    def driving(self, *, may_follow: bool = False) -> Iterator[None]:
        """Claim the address, bring the folder up to date, and upload what the block does in it.

        If the claim is lost, the block is interrupted, and the error says so. With `may_follow`,
        a live claim is taken for that of the run's job on a cluster, and the block only follows it.
        """
        with self._driving:
            with suppress(*[ClaimedError] if may_follow else []):
                self._driving.enter_context(self._uploading())
            yield

    def hand_over(self) -> dict[str, Any]:
        """Within `driving`, finish uploading and release the claim, for a cluster's job to take.

        Returns what the job gives to `kept_in_s3`. That has no keys: the head uses its own.
        """
        self._driving.close()
        run = self.folder.description().id
        return {"address": self.address, "run": run, "environment": server_settings()}

    def add_results(self) -> None:
        """Upload the results that were completed here after a cluster's job, if still current."""
        with self.claim.held():
            if self._prefix.read(_JOURNAL) == whole_lines(self.folder.journal):
                self._insist(self._push_results, PATIENCE_SECONDS)
            else:  # Another driver has gone on since.
                self._catch_up()

    @contextmanager
    def _uploading(self) -> Iterator[None]:
        is_over, losses = threading.Event(), list[MachineError]()
        uploading = threading.Thread(target=self._keep_pushing, args=[is_over, losses.append])
        try:
            with interrupting(), self.claim.held():
                self._catch_up()
                uploading.start()
                is_finished = False
                try:
                    yield
                    is_finished = True
                finally:
                    is_over.set()
                    uploading.join()
                    self._push_all(is_finished)
        except Interrupted:
            if losses:
                raise losses[0] from None
            raise

    def _contents(self) -> list[str]:
        """What is at the address, without our bookkeeping. A large prefix is not listed whole."""
        if self._prefix.version(""):
            return ["a file of that name"]
        listings = (self._prefix.files(recursive=recursive) for recursive in (False, True))
        names = ([n for n in files if is_content(n.partition("/")[0])] for files in listings)
        return sorted(next(filter(None, names), []))

    def _catch_up(self) -> None:
        """Make the folder a copy of the bucket's run, unless it has events that this lacks."""
        there, here = self.run_id(), json_with(self.folder.path / DESCRIPTION, ["id"]).get("id")
        was_never_sent = there is None and not self._copy.synced.get(DESCRIPTION, Synced()).version
        if not (here and (here == there or was_never_sent)) and self.folder.path.exists():
            shutil.rmtree(self.folder.path)  # Its run has been deleted or replaced in the bucket.
        self._copy = LocalCopy(self._prefix, self.folder.path)
        for draft in self._prefix.files(DRAFTS):
            self._prefix.delete(draft)
        sizes = {name: each.size for name, each in self._prefix.files().items()}
        ours, theirs = whole_lines(self.folder.journal), self._prefix.read(_JOURNAL)
        # While a cluster has the run, only its journal comes here, without the checkpoints.
        is_whole = not ((record := JobRecord.read(self.folder.path)) and record.job)
        if there is None or (is_whole and ours.startswith(theirs) and ours != theirs):
            self._note_outdated(self._growing_among(sizes))
        else:
            if is_whole and not theirs.startswith(ours):
                log.warning("%s has gone on elsewhere, and continues from there.", self.address)
            self._pull(sizes)
        self._journal_in_bucket = theirs[: theirs.rfind(b"\n") + 1]

    def _pull(self, sizes: dict[str, int]) -> None:
        local = [*self._local_files(), *self._local_results(), RECORD]
        # The journal comes first: it names the checkpoints, and until it has come, the folder
        # could pass for one that is ahead.
        self._copy.pull({_JOURNAL: sizes.get(_JOURNAL, 0)})
        recorded = [RECORD, *self._results_in_bucket()]
        names = [*self._growing_among(sizes), *(name for name in recorded if name in sizes)]
        for name in {*local, *self._copy.synced} - set(names):
            self._copy.remove(name)
        self._copy.pull({name: sizes[name] for name in names})

    def _note_outdated(self, in_bucket: Collection[str]) -> None:
        """Take note of the run's objects, so that those which differ from the folder's are sent."""
        synced = {n: each for n, each in self._copy.synced.items() if not _in_order([n])}
        for name in in_bucket:
            synced[name] = self._copy.synced[name] if self._copy.is_current(name) else Synced()
        self._copy.synced = synced

    def _growing_among(self, names: Collection[str]) -> list[str]:
        """Those of the bucket's objects that are the run's growing files, by the local journal."""
        checkpoints = {_checkpoint_of(event.key) for event in read_journal(self.folder.journal)}

        def is_the_runs(name: str) -> bool:
            if name.startswith("reused/"):
                return f"reused/{name.split('/')[1]}/baseline.json" in names
            return name in checkpoints or not name.startswith("checkpoints/")

        return list(filter(is_the_runs, _in_order(names)))

    def _local_files(self) -> list[str]:
        """The folder's growing files, in the order of their upload."""
        path = self.folder.path
        files = (file for glob in ("*", "checkpoints/*", "reused/**/*") for file in path.glob(glob))
        return _in_order([f.relative_to(path).as_posix() for f in files if not f.is_dir()])

    def _local_results(self) -> Files:
        recorded = _results_in(Record.read(self.folder.path))
        return {n: digest for n, digest in recorded.items() if (self.folder.path / n).is_file()}

    def _results_in_bucket(self) -> Files:
        with suppress(ValueError):  # With no sound record, no result there counts as ours.
            return _results_in(Record.model_validate_json(self._prefix.read(RECORD)))
        return {}

    def _keep_pushing(
        self, is_over: threading.Event, on_loss: Callable[[MachineError], None]
    ) -> None:
        """The thread that uploads. It outlasts any outage, and stops the driver if it must."""
        is_away = False
        while not is_over.wait(POLL_SECONDS * (4 if is_away else 1)):
            try:
                self.claim.confirm()
                self._push_growing()
            except MachineError as loss:
                if not is_over.is_set():
                    on_loss(loss)
                    os.kill(os.getpid(), signal.SIGTERM)
                return
            except (CaptuneError, OSError) as error:
                if not is_away:
                    log.warning("%s The search goes on, and its uploads are tried again.", error)
                is_away = True
            else:
                if is_away:
                    log.info("%s answers again, and is up to date.", self.address)
                is_away = False

    def _push_all(self, is_finished: bool) -> None:
        """The last upload. A run that was stopped or has failed tries once, and keeps its error."""

        def push() -> None:
            self._push_growing()
            self._push_results()

        if is_finished:
            self._insist(push, PATIENCE_SECONDS)
            return
        try:
            self._insist(push, 0)
        except MachineError:
            raise
        except CaptuneError as error:
            log.warning("%s", error)

    def _insist(self, push: Callable[[], None], seconds: float) -> None:
        deadline, has_waited = time.monotonic() + seconds, False
        while True:
            try:
                return push()
            except MachineError:
                raise
            except CaptuneError as error:
                if time.monotonic() >= deadline:
                    raise CaptuneError(
                        f"The last upload failed. {error} The run is whole in {self.folder.path}, "
                        "and the same command, given on this machine, uploads the rest."
                    ) from None
            if not has_waited:
                log.warning(
                    "Waiting up to %.0f s to finish the upload to %s.", seconds, self.address
                )
            has_waited = True
            time.sleep(4 * POLL_SECONDS)

    def _push_growing(self) -> None:
        path, synced = self.folder.path, self._copy.synced
        # A checkpoint is deleted after the journal has outgrown it, and written before the journal
        # counts on it. So those to delete are found before it is read, and those to send after.
        gone = [n for n in synced if re.fullmatch(_CHECKPOINT, n) and not (path / n).exists()]
        stamps = {name: stamp_of(path / name) for name in (_JOURNAL, _KEPT_OUT, _PRIORS)}
        changed = [name for name in stamps if stamps[name] != synced.get(name, Synced()).stamp]
        lines = {name: whole_lines(path / name) for name in changed if name != _PRIORS}
        self._require_intact(lines.get(_JOURNAL, self._journal_in_bucket))
        for name in self._local_files():
            stamp = stamps[name] if name in stamps else stamp_of(path / name)
            if stamp and stamp != synced.get(name, Synced()).stamp:
                if name not in synced and self._prefix.version(name):
                    self._keep_aside(name)
                with suppress(FileNotFoundError):
                    self._send(name, stamp, lines.get(name))
            if not (path / name).exists() and self._has_ended(name, lines.get(_JOURNAL, b"")):
                # A leader was overtaken during this round. The journal as it was read needs its
                # weights, which are gone, so a newer journal is sent in its place.
                self._push_growing()
                return
        self._journal_in_bucket = lines.get(_JOURNAL, self._journal_in_bucket)
        for name in gone:
            if not (path / name).exists():
                self._delete(name)

    def _has_ended(self, checkpoint: str, journal: bytes) -> bool:
        """Whether the checkpoint's training has ended within these first lines of the journal."""
        events = read_journal(self.folder.journal)[: journal.count(b"\n")]
        return checkpoint in {_checkpoint_of(e.key) for e in events if isinstance(e, TrialEnded)}

    def _require_intact(self, journal: bytes) -> None:
        """Stop if the folder is being deleted, as by a cleaner of caches, so the bucket is not."""
        has_lost_its_run = DESCRIPTION in self._copy.synced and not self.folder.is_run
        if has_lost_its_run or not journal.startswith(self._journal_in_bucket):
            raise MachineError(
                f"{self.folder.path} was deleted or damaged during the run. The same command "
                f"continues from {self.address}."
            )

    def _push_results(self) -> None:
        here, there = self._local_results(), self._results_in_bucket()
        present = set(self._prefix.files())
        outdated = [n for n in there | here if n not in here or there.get(n) != here[n]]
        for name in in_order(present.intersection(outdated), WINNER):
            if self._digest(name) not in (there.get(name), here.get(name)):
                self._keep_aside(name)
            self._delete(name)
            present.remove(name)
        arriving = reversed(in_order(here.keys() - present, WINNER))
        for name in [RECORD, *arriving] if outdated else arriving:
            self._send(name, stamp_of(self.folder.path / name))

    def _send(self, name: str, stamp: str | None, content: bytes | None = None) -> None:
        if name not in self._copy.synced:  # An upload can succeed though its answer is lost.
            self._copy.synced[name] = Synced()
        if content is None:
            self._prefix.upload(name, self.folder.path / name)
        else:
            self._prefix.write(name, content)
        self._copy.synced[name] = Synced(self._prefix.version(name), stamp)
        self._copy.save()

    def _delete(self, name: str) -> None:
        self._prefix.delete(name)
        self._copy.synced.pop(name, None)
        self._copy.save()

    def _digest(self, name: str) -> str:
        digest = hashlib.sha256()
        for chunk in self._prefix.chunks(name):
            digest.update(chunk)
        return digest.hexdigest()

    def _keep_aside(self, name: str) -> None:
        """Copy an object that is in the way, and is not as captune wrote it, to a free name."""
        spare = next(spare for spare in spare_names(name) if not self._prefix.version(spare))
        self._prefix.copy(name, spare)
        log.warning("%s/%s is not the run's own, so it is kept as %s.", self.address, name, spare)


def kept_in_s3(handed_over: dict[str, Any], folder: Path) -> AbstractContextManager[None]:
    """`Mirror.driving`, on a cluster's head. An endpoint or a region of the head's own is kept."""
    os.environ.update(handed_over["environment"] | server_settings())
    try:
        mirror = Mirror(handed_over["address"], folder)
        if mirror.run_id() != handed_over["run"]:
            raise InputError(f"{mirror.address} holds another run, or none. Check the endpoint.")
        mirror.claim.require_write_access()
    except CaptuneError as error:
        raise type(error)(
            f"On the head, {error} Your keys are never sent there, so it needs its own: an "
            "instance role, or ~/.aws/credentials."
        ) from None
    return mirror.driving()


def _checkpoint_of(key: Key) -> str:
    return RunFolder(Path()).checkpoint(key).as_posix()


def _in_order(names: Collection[str]) -> list[str]:
    """The names that are those of growing files, in the order of their upload."""
    return [n for pattern in _GROWING for n in names if re.fullmatch(pattern, n) and is_safe(n)]


def _results_in(record: Record) -> Files:
    """The files of a run's outputs, by a record that may come from anyone."""
    files = (each for output in OF_A_RUN for each in record.outputs.get(output.name, {}).items())
    return {n: digest for n, digest in files if is_safe(n) and n != FILE and not _in_order([n])}
