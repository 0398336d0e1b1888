"""What a command says when it stops following a cluster's job."""

import signal
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from data.store.stores import Stores
from search.cluster.resources import RunOptions
from search.record.description import DataRecord
from search.record.folder import open_run
from search.remote import follow
from search.remote.job import JobState
from search.signals import Interrupted
from tests.helpers import make_store, space_from
from tests.search.conftest import KNOWN, TEST


@pytest.fixture
def interruption(tmp_path, monkeypatch):
    """Follow a job whose state this function gives. Returns the message that ends the command."""
    stores = Stores(make_store(tmp_path / "store", **KNOWN, test=TEST))
    space = space_from(tmp_path, "parameters: {hidden_size: 8}")
    monkeypatch.setattr(follow, "connected_to", nullcontext)
    monkeypatch.setattr(follow, "_start_or_find", lambda *_: None)

    def attach(state, mirror=None):
        job = SimpleNamespace(state=state, fetch_journal=list, fetch_all=list, output=list)
        monkeypatch.setattr(follow, "RemoteJob", lambda *_: job)
        head = SimpleNamespace(host="head")
        with (
            open_run(tmp_path / "run", space, DataRecord.of(stores), seed=0) as folder,
            pytest.raises(Interrupted) as raised,
        ):
            follow.run_on_cluster(head, space, stores, folder, RunOptions(), mirror)
        return str(raised.value)

    return attach


def test_a_stopped_job_is_not_said_to_go_on(interruption):
    message = interruption(lambda: JobState("STOPPED"))
    assert message == "The job was stopped. The same command continues the run."


def test_a_detached_run_in_s3_is_stopped_by_its_address(interruption):
    def press_ctrl_c():
        raise Interrupted(signal.SIGINT)

    message = interruption(press_ctrl_c, SimpleNamespace(address="s3://b/run", hand_over=dict))
    assert message.startswith("Detached. The search goes on at head.")
    assert "`captune stop s3://b/run`" in message
