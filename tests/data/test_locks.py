"""Each of captune's locks, between real processes, where the file system has no flock."""

import errno
import os
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from data.errors import InputError
from data.io import locks
from data.io.cache import taking_turns
from data.io.locks import lease_of, locking
from data.io.publishing import check_output, publishing
from data.store.output import STORE
from data.store.stores import Stores
from search.record.description import DataRecord
from search.record.folder import RunFolder, open_run
from search.space.loading import load_space
from tests.helpers import NO_FLOCK, ROOT, Command

HOLDER = """
import socket, time
from pathlib import Path
from data.io import cache, locks, publishing
from data.store.output import STORE
locks._LEASE_SECONDS, locks._SECONDS_BETWEEN_RENEWALS = {lease}, 0.05
if {host!r}:
    socket.gethostname = lambda: {host!r}
with {lock} as held:
    {then}
    Path("holding").touch()
    time.sleep(600)
"""


@pytest.fixture(autouse=True)
def _no_flock(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CAPTUNE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(locks, "_devices_without_flock", set())
    monkeypatch.setattr(locks, "_SECONDS_BETWEEN_RENEWALS", 0.05)
    refuse_flock(monkeypatch, errno.ENOSYS)


def refuse_flock(monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)


@contextmanager
def held_by_another(lock, then="pass", host=None):
    """The other process is killed when the block ends."""
    program = HOLDER.format(lock=lock, then=then, host=host, lease=locks._LEASE_SECONDS)
    with Command("-c", NO_FLOCK + program, cwd=Path.cwd()) as holder:
        holder.wait_until(Path("holding").exists)
        yield holder


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_the_lack_of_flock_is_told_once_and_leaves_no_file(number, monkeypatch):
    refuse_flock(monkeypatch, number)
    warnings = []
    monkeypatch.setattr(locks.log, "warning", lambda text, *parts: warnings.append(text % parts))
    with taking_turns("thing"), publishing(Path("cache/made"), STORE):
        pass
    [warning] = warnings
    assert f"{Path.cwd() / 'cache'} has no flock ({os.strerror(number)})" in warning
    assert sorted(os.listdir("cache")) == [".thing.lock", "made"]  # noqa: PTH208


def test_a_second_process_is_kept_out_of_a_run_until_the_first_is_killed(demo_store):
    def opened():
        space = load_space(ROOT / "spaces" / "demo.yaml")
        return open_run(Path("run"), space, DataRecord.of(Stores(demo_store)), seed=0)

    with opened() as run:
        assert RunFolder(Path("run")).holder()[1] == os.getpid()
    refused = pytest.raises(InputError, match="Another process is running")
    with held_by_another("locks.locking(Path('run/.lock'))"), refused, opened():
        pass
    assert lease_of(Path("run/.lock")).exists()
    with opened():
        pass
    assert run.holder() is None


def test_another_machines_lock_is_taken_over_only_when_it_is_no_longer_renewed(monkeypatch):
    monkeypatch.setattr(locks, "_LEASE_SECONDS", 2.0)
    (lock := Path("lock")).touch()
    with held_by_another("locks.locking(Path('lock'))", host="elsewhere"), locking(lock) as is_ours:
        assert not is_ours
    assert "host=elsewhere" in lease_of(lock).read_text()
    with locking(lock) as is_ours:
        assert is_ours


def test_the_cache_is_entered_in_turns():
    killed = threading.Event()
    with held_by_another("cache.taking_turns('thing')") as holder:
        threading.Timer(0.5, lambda: (killed.set(), holder.process.kill(), holder.finish())).start()
        with taking_turns("thing"):
            assert killed.is_set()


def test_a_draft_is_cleared_only_once_its_writer_is_dead():
    with (
        held_by_another("publishing.publishing(Path('store'), STORE)", "(held / 'half').touch()"),
        pytest.raises(InputError, match="Another process is writing"),
    ):
        check_output(Path("store"), STORE)
    assert list(Path("store").rglob("half"))
    check_output(Path("store"), STORE)
    assert not any(Path("store").iterdir())
