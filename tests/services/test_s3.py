"""Runs, stores and models in S3, against a real server. A machine is a cache of its own."""

import json
import os
import secrets
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from itertools import count
from pathlib import Path

import pytest

import captune as api
from data.errors import CaptuneError
from data.io import s3_claims
from data.io.ownership import RECORD
from data.io.s3 import Listed, Prefix
from data.io.s3_claims import Claim, ClaimedError
from data.store.reader import Store
from models.saved.fetching import fetch_model
from search.cli import job
from search.cli.main import exit_status
from search.cluster.target import Private
from search.record.fetching import fetch_results
from search.record.folder import RunFolder, check_run_folder, read_state
from search.record.journal import TrialEnded
from search.remote import mirror
from search.remote.cluster_file import Head
from search.scheduler.coordinator import Coordinator
from tests.conftest import REAL_PATH
from tests.helpers import PATIENCE_SECONDS, WITHOUT_RAY, Command, make_store
from tests.search.conftest import KNOWN, TEST
from tests.search.remote.test_fetching import LocalHead
from tests.services.s3_server import (
    BUCKET,
    READER,
    WEED,
    WRITER,
    Link,
    Server,
    environment_for,
    wait_until,
)

pytestmark = pytest.mark.skipif(not WEED, reason="needs SeaweedFS's `weed` on the PATH")

SPACE = """
trials: 4
sampler: grid
asha: none
finalists: none
parameters: {hidden_size: [4, 6, 8, 10, 12, 14], min_token_count: 1, max_epochs: 2}
decoding: {beam_width: 1}
"""
LEASE = 3.0
# A driver that stands still, but for its uploads, once two trials have ended.
HELD_DRIVER = f"""
import sys, time
from data.io import s3_claims
from search.cli import main
from search.scheduler.coordinator import Coordinator
s3_claims.LEASE_SECONDS, record = {LEASE}, Coordinator.record
def hold(self, event):
    record(self, event)
    if event.event == "epoch_ended" and event.trial == 3:
        open("held", "w").close()
        time.sleep(1000)
Coordinator.record = hold
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("s3"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("stores") / "pets", **KNOWN, test=TEST).path


@pytest.fixture(autouse=True)
def machine(server, tmp_path, monkeypatch):
    """Move to a machine, a new one unless it is named. Returns its cache."""
    monkeypatch.setattr(s3_claims, "LEASE_SECONDS", LEASE)
    monkeypatch.setattr(mirror, "POLL_SECONDS", 0.2)
    monkeypatch.chdir(tmp_path)
    Path("space.yaml").write_text(SPACE)
    numbers = count()

    def move(name=None, endpoint=server.endpoint, keys=WRITER):
        cache = tmp_path / f"machine-{name or next(numbers)}"
        for variable, value in environment_for(endpoint, keys).items():
            monkeypatch.setenv(variable, value)
        monkeypatch.setenv("CAPTUNE_CACHE", str(cache))
        return cache

    move()
    return move


@pytest.fixture
def out():
    return f"s3://{BUCKET}/{secrets.token_hex(4)}/my run"


@pytest.fixture
def search(search_here, store, out, tmp_path):
    def run(*flags):
        return search_here("space.yaml", "--data", store, "--out", out, *flags, cwd=tmp_path)

    return run


@pytest.fixture
def after_trial(monkeypatch):
    """What to do, once, when the trial of each number has ended."""
    actions, record = {}, Coordinator.record

    def record_and_act(self, event):
        record(self, event)
        if isinstance(event, TrialEnded):
            actions.pop(event.trial, lambda: None)()

    monkeypatch.setattr(Coordinator, "record", record_and_act)
    return actions


def events(server, out, kind):
    lines = server.get(f"{out}/journal.jsonl").splitlines()
    return [event["trial"] for event in map(json.loads, lines) if event["event"] == kind]


def files_in(cache, purpose):
    """The content of the cache's one folder for this purpose."""
    [folder] = cache.glob(f"s3/*/{purpose}/*")
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def assert_is_whole(server, out, cache):
    """The bucket has a finished run, which is the machine's to the byte."""
    local = (".lock", ".captune.versions.json", "cluster.json", "tensorboard/")
    driven = {n: c for n, c in files_in(cache, "driven").items() if not n.startswith(local)}
    assert server.objects(out) == driven
    assert {"summary.json", "model/weights.safetensors", "trials.csv"} <= driven.keys()


def assert_no_keys(*contents):
    assert not any(key.encode() in content for key in WRITER for content in contents)


def test_a_killed_driver_is_continued_on_a_new_machine(
    server, machine, search, store, out, captune
):
    disk, words = machine(), ("run", "space.yaml", "--data", store, "--out", out)
    with Command("-c", HELD_DRIVER, *words, cwd=Path.cwd(), **WITHOUT_RAY) as driver:
        driver.wait_until(Path("held").exists)
        driver.wait_until(lambda: 3 in events(server, out, "epoch_ended"))
        before = server.objects(out)
        search().refused("Another process", f"captune stop {out}")
        machine()
        search().refused("Another process", out)
        captune("stop", out).refused("on the machine that started it")
        assert server.objects(out) == before
        assert api.open_run(out).trials["state"].to_pylist().count("complete") == 2
    shutil.rmtree(disk)
    cache = machine()
    result = search().succeeded()
    assert "trained again" not in result.err
    assert f"Results: {out} " in result.out
    assert server.get(f"{out}/journal.jsonl").startswith(before["journal.jsonl"])
    assert events(server, out, "trial_started") == [1, 2, 3, 4]
    assert events(server, out, "epoch_ended") == [1, 1, 2, 2, 3, 3, 4, 4]
    # The trackers know a search by its id.
    assert mirror.Mirror(out).run_id() == json.loads(before["run.json"])["id"]
    assert_is_whole(server, out, cache)
    assert "is not running" in captune("stop", out).succeeded().out
    written = [file.read_bytes() for file in Path.cwd().rglob("*") if file.is_file()]
    assert_no_keys(*written, result.out.encode(), result.err.encode())


def test_the_bucket_is_at_every_moment_a_run_that_continues(
    server, machine, search, out, monkeypatch
):
    moments, mirrors, record = [{}], [], Coordinator.record

    def noting(change):
        def note(self, name, *content):
            change(self, name, *content)
            if not name.startswith(".captune.claims"):
                others = {n: each for n, each in moments[-1].items() if n != name}
                moments.append(others | {name: content[0]} if content else others)

        return note

    def record_and_push(self, event):
        record(self, event)
        mirrors[-1]._push_growing()

    with monkeypatch.context() as patch:
        patch.setattr(mirror.Mirror, "_keep_pushing", lambda self, *_: mirrors.append(self))
        patch.setattr(Coordinator, "record", record_and_push)
        patch.setattr(Prefix, "write", noting(Prefix.write))
        patch.setattr(Prefix, "delete", noting(Prefix.delete))
        search("--trials", 1).succeeded()
        first_end = len(moments)
        search().succeeded()
    assert moments[-1] == server.objects(out)
    for number, objects in enumerate(moments[1:]):
        folder = RunFolder(Path(f"moment-{number}"))
        for name, content in objects.items():
            (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
            (folder.path / name).write_bytes(content)
        check_run_folder(folder.path)
        best = [r for r in read_state(folder).ranking() if r.state == "complete"][:1]
        assert all(folder.checkpoint(record.key).exists() for record in best)
        changed = {name for name, _ in objects.items() ^ moments[number].items()}
        has_news = any(name.startswith(("summary.json", "model/")) for name in changed)
        if has_news and ("summary.json" in objects or "model/model.json" in objects):
            assert api.load_model(folder.path / "model")
    winner = json.loads(moments[-1]["summary.json"])["best"]
    torn = next(n for n in range(first_end, len(moments)) if "summary.json" not in moments[n])
    assert (
        moments[first_end]["model/weights.safetensors"] != moments[-1]["model/weights.safetensors"]
    )
    server.put_folder(copy := f"{out}-torn", Path(f"moment-{torn + 2}"))
    cache = machine()
    search("--out", copy).succeeded()
    assert_is_whole(server, copy, cache)
    assert events(server, copy, "trial_started") == [1, 2, 3, 4]
    best = json.loads(server.get(f"{copy}/summary.json"))["best"]
    assert (best["trial"], best["test"]) == (winner["trial"], winner["test"])


def test_a_leader_that_is_overtaken_during_a_slow_upload_is_not_left_without_weights(
    server, search, out, after_trial, monkeypatch
):
    mirrors, upload, meeting = [], Prefix.upload, threading.Barrier(2, timeout=PATIENCE_SECONDS)

    def upload_slowly(self, name, file):
        monkeypatch.setattr(Prefix, "upload", upload)
        meeting.wait()
        meeting.wait()
        upload(self, name, file)

    def begin_a_round():
        after_trial[4] = partial(end_it, thread.submit(mirrors[0]._push_growing))
        meeting.wait()

    def end_it(pushing):
        meeting.wait()
        pushing.result()
        leader = read_state(RunFolder(fetch_results(out))).leader()
        assert f"checkpoints/{leader.key.file_name}.safetensors" in server.names(out)
        assert leader.number > 1

    monkeypatch.setattr(mirror.Mirror, "_keep_pushing", lambda self, *_: mirrors.append(self))
    monkeypatch.setattr(Prefix, "upload", upload_slowly)
    after_trial[1] = begin_a_round
    with ThreadPoolExecutor(1) as thread:
        search().succeeded()
    assert not after_trial


def test_an_outage_stalls_nothing_and_loses_nothing(
    server, machine, search, out, after_trial, caplog
):
    with Link(server) as link:
        cache = machine(endpoint=link.endpoint)

        def come_back():  # So two trials have run while nothing could be uploaded.
            wait_until(lambda: "uploads are tried again" in caplog.text)
            assert 3 not in events(server, out, "trial_ended")
            link.is_cut = False
            wait_until(lambda: 3 in events(server, out, "trial_ended"))

        after_trial |= {1: lambda: setattr(link, "is_cut", True), 3: come_back}
        search().succeeded()
    assert_is_whole(server, out, cache)


def test_a_failed_last_upload_is_an_error_that_the_same_command_mends(
    server, machine, search, out, after_trial, monkeypatch
):
    monkeypatch.setattr(mirror, "PATIENCE_SECONDS", 0.1)
    with Link(server) as link:
        cache = machine(endpoint=link.endpoint)

        def cut():
            wait_until(lambda: events(server, out, "trial_ended"))
            link.is_cut = True

        after_trial[1] = cut
        failed = search()
        assert (failed.status, "The last upload failed" in failed.err) == (1, True)
        assert "summary.json" not in server.names(out)
        journal, link.is_cut = files_in(cache, "driven")["journal.jsonl"], False
        search().succeeded()
    assert server.get(f"{out}/journal.jsonl") == journal
    assert_is_whole(server, out, cache)


def test_a_driver_that_lost_its_claim_overwrites_nothing(server, machine, search, out, after_trial):
    theirs = {}
    with Link(server) as link:

        def be_replaced():
            wait_until(lambda: events(server, out, "trial_ended"))
            link.is_cut = True

        def wake_up():
            machine()
            search("--trials", 3).succeeded()
            theirs.update(server.objects(out))
            link.is_cut = False

        after_trial |= {1: be_replaced, 2: wake_up}
        machine("first", link.endpoint)
        lost = search()
        assert (lost.status, "was taken over" in lost.err) == (1, True)
        assert server.objects(out) == theirs
        cache = machine("first", link.endpoint)
        assert "has gone on elsewhere" in search().succeeded().err
    assert server.get(f"{out}/journal.jsonl").startswith(theirs["journal.jsonl"])
    assert_is_whole(server, out, cache)


def test_of_several_claims_at_once_one_holds(out):
    holders, refused, start = [], [], threading.Barrier(4)

    def contend(claim):
        start.wait()
        try:
            with claim.held():
                holders.append(claim)
                wait_until(lambda: len(holders) + len(refused) == 4)
        except ClaimedError:
            refused.append(claim)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(contend, [Claim(out) for _ in range(4)]))
    assert len(holders) == 1


def test_a_cache_that_is_cleaned_during_the_run_takes_nothing_from_the_bucket(
    server, machine, search, out, after_trial
):
    cache, before = machine(), {}

    def clean():
        wait_until(lambda: 2 in events(server, out, "trial_ended"))
        [folder] = cache.glob("s3/*/driven/*")
        folder.rename("trash")
        before.update(server.objects(out))

    after_trial[2] = clean
    assert search().status == 1
    assert server.objects(out) == before


def test_the_bucket_outranks_a_stale_copy(server, machine, search, out):
    machine("first")
    search("--trials", 1).succeeded()
    run = api.open_run(out)
    assert len(run.trials) == 1
    machine()
    search("--trials", 3).succeeded()
    newer, cache = server.objects(out), machine("first")
    assert len(run.trials) == 3
    assert run.best == json.loads(newer["summary.json"])["best"]
    search().succeeded()
    assert server.get(f"{out}/journal.jsonl").startswith(newer["journal.jsonl"])
    assert_is_whole(server, out, cache)

    server.client.delete_dir(out.removeprefix("s3://"))
    with pytest.raises(api.InputError, match="is not a run"):
        len(run.trials)
    search("--trials", 1, "--seed", 5).succeeded()
    assert events(server, out, "trial_started") == [1]


def test_other_peoples_files_are_never_lost(server, machine, search, out):
    server.put(f"{out}/thesis/draft.txt", b"mine")
    search().refused(out, "thesis/draft.txt", "left as it is")
    search("--out", f"{out}/thesis/draft.txt").refused("left as it is")
    server.put(f"{out}-2/run.json", b'{"tool": "another"}')
    search("--out", f"{out}-2").refused("run.json", "left as it is")
    assert Prefix(out).files().keys() == {"thesis/draft.txt"}

    server.client.delete_file(
        f"{out}/thesis/draft.txt".removeprefix("s3://")
    )  # It leaves a marker.
    search("--trials", 1).succeeded()
    beside = ("notes.txt", "checkpoints/mine.safetensors", "model/mine.txt")
    in_the_way = {
        "best_config.yaml": "best_config.kept.yaml",
        "checkpoints/trial-0002.safetensors": "checkpoints/trial-0002.kept.safetensors",
    }
    for name in (*beside, *in_the_way):
        server.put(f"{out}/{name}", f"my {name}".encode())
    machine()
    search().succeeded()
    objects = server.objects(out)
    for name in (*beside, *in_the_way):
        assert f"my {name}".encode() in (objects.get(name), objects.get(in_the_way.get(name)))


def test_every_reader_takes_an_address_and_fetches_only_what_it_needs(
    server, machine, search, captune, store, out
):
    server.put_folder(data := f"{out}-data/pets", store)
    server.put(f"{data}/photos.zip", b"not the store's")
    search("--data", data, "--set", "finalists={top: 1, seeds: 1}").succeeded()
    server.put(f"{out}/video.mp4", b"not the run's")
    before, features = server.objects(out), Store(store).features[Store(store).rows("test")]

    cache = machine(keys=READER)
    assert "report.html" in captune("report", out).succeeded().out
    assert "4 complete" in captune("info", out).succeeded().out
    fetched = files_in(cache, "copy")
    assert "report.html" in fetched
    assert not [n for n in fetched if n.startswith("checkpoints/") or "weights" in n or "mp4" in n]

    for model in (out, f"{out}/model"):
        cache = machine(keys=READER)
        captions = captune("caption", model, "--data", store).succeeded().out
        written = (json.loads(each) for each in (captions, before["test_captions.json"]))
        assert all(a["caption"] == b["caption"] for a, b in zip(*written, strict=True))
        assert not [n for n in files_in(cache, "copy") if n.startswith(("checkpoints", "journal"))]
    for model in (api.load_model(out), api.open_run(out).model()):
        assert model.caption_features(features[:1]) == [json.loads(captions)[0]["caption"]]

    cache = machine(keys=READER)
    assert "pets" in captune("info", data).succeeded().out
    assert "photos.zip" not in files_in(cache, "copy")
    scores = json.loads(captune("evaluate", out, "--data", data, "--json").succeeded().out)
    assert scores["cider"]["mean"] == pytest.approx(api.open_run(out).best["test"]["cider"]["mean"])
    compared = captune("compare", out, f"{out}/test_captions.json", "--references", store)
    compared.succeeded()
    captune("caption", f"{out}-typo", "--data", data).refused(f"{out}-typo", "is not a model")
    captune("info", f"{out}-typo").refused(f"{out}-typo")
    assert server.objects(out) == before


def test_an_earlier_run_and_a_spaces_data_come_from_addresses(
    server, machine, search, search_here, store, out
):
    search("--trials", 2).succeeded()
    server.put_folder(data := f"{out}-data", store)
    Path("next.yaml").write_text(f"{SPACE}data: {data}")
    command = "next.yaml", "--out", (later := f"{out}-later"), "--reuse", out
    assert "2 trainings taken over" in search_here(*command, cwd=".").succeeded().err
    assert [name for name in server.names(later) if name.endswith("/baseline.json")]
    server.client.delete_dir(out.removeprefix("s3://"))  # It has been taken in.
    cache = machine()
    search_here(*command, cwd=".").succeeded()
    assert_is_whole(server, later, cache)
    search("--out", later, "--seed", 1).refused(f"--out '{later}-2' --reuse '{later}'")
    search("--out", later, "--reuse", f"{later}/").refused("own folder")


def test_a_store_that_is_replaced_is_fetched_again(server, captune, store, out):
    server.put_folder(out, store)
    assert "pets" in captune("info", out).succeeded().out
    manifest = server.get(f"{out}/manifest.json")
    server.put(f"{out}/manifest.json", manifest.replace(b'"pets"', b'"cats"'))  # of the same size
    assert "cats" in captune("info", out).succeeded().out


def test_a_bucket_cannot_write_outside_the_cache_or_run_code(
    server, machine, search, captune, store, out, monkeypatch
):
    search("--trials", 1).succeeded()
    about = json.loads(server.get(f"{out}/model/model.json"))
    about["parameters"]["architecture"] = "planted:Net"
    server.put(f"{out}/model/model.json", json.dumps(about).encode())
    server.put(f"{out}/planted.py", f"open({str(Path('ran').absolute())!r}, 'w')".encode())
    captune("caption", out, "--data", store).refused("--trust-code")
    assert not Path("ran").exists()

    # The server refuses such keys, as others do not.
    hostile = [
        "model/" + "../" * 6 + "escaped",
        f"{Path.cwd()}/escaped.py",
        "cluster.json",
        ".lock",
    ]
    record = json.loads(server.get(f"{out}/{RECORD}"))
    record["outputs"]["winner"] |= dict.fromkeys(hostile)
    server.put(f"{out}/{RECORD}", json.dumps(record).encode())
    files, chunks, asked = Prefix.files, Prefix.chunks, []

    def with_hostile(self, folder="", recursive=True):
        extra = dict.fromkeys([] if folder else hostile, Listed(1, None))
        return files(self, folder, recursive=recursive) | extra

    monkeypatch.setattr(Prefix, "files", with_hostile)
    monkeypatch.setattr(Prefix, "chunks", lambda self, n: asked.append(n) or chunks(self, n))
    machine()
    fetch_model(out)
    with mirror.Mirror(out).driving():
        pass
    assert "model/model.json" in asked
    assert not set(asked) & set(hostile)


def test_a_large_file_is_replaced_whole_or_not_at_all(server, out):
    Path("large").write_bytes(content := os.urandom(2**20) * 17)
    server.put(f"{out}/weights", b"old")
    changes = count()

    def fail_midway():
        if next(changes) == 2:
            raise CaptuneError("cut off")

    with pytest.raises(CaptuneError, match="cut off"):
        (prefix := Prefix(out, fail_midway)).upload("weights", Path("large"))
    assert server.get(f"{out}/weights") == b"old"
    prefix.upload("weights", Path("large"))
    assert server.names(out) == {"weights"}
    assert prefix.read("weights") == content


def test_what_cannot_work_is_refused_before_any_work(server, machine, search, out):
    search("--out", "s3://no-such-bucket/run").refused("no-such-bucket", "create it")
    for keys in (READER, (WRITER[0], "wrong"), ("AKIANOBODY", WRITER[1])):
        machine(keys=keys)
        (result := search()).refused(out, "AWS_ACCESS_KEY_ID")
        assert_no_keys(result.err.encode())
    machine(endpoint=server.endpoint.replace("//", f"//{':'.join(WRITER)}@"))
    (result := search()).refused("AWS_ENDPOINT_URL")
    assert_no_keys(result.err.encode())
    assert not server.names(out)
    assert not list(Path.cwd().rglob("journal.jsonl"))


@pytest.fixture
def head(monkeypatch, tmp_path, machine):
    """A head on this machine, with rsync but no Ray: a job runs to its end as it is submitted."""
    if not shutil.which("rsync", path=REAL_PATH):
        pytest.skip("needs rsync")
    for program in ("rsync", "ls", "mkdir", "mv", "cat"):
        (tmp_path / program).symlink_to(shutil.which(program, path=REAL_PATH))
    monkeypatch.setenv("PATH", str(tmp_path))

    class Connection(LocalHead):
        keys, status = WRITER, None

        def api(self, method, path, content=None):
            if method == "GET":
                ending = "FAILED" if self.status else "SUCCEEDED"
                return {"status": ending, "driver_exit_code": self.status, "logs": ""}
            [ticket] = self._folder.glob("captune/runs/*/ticket.json")
            with monkeypatch.context() as patch:
                patch.chdir(ticket.parent / "code")
                patch.setattr(sys, "path", list(sys.path))
                for name, value in environment_for("", self.keys).items():
                    patch.setenv(name, value)
                patch.setenv("RAY_ADDRESS", "")
                patch.setattr("search.cluster.target.Joined", lambda _: Private())
                self.status = exit_status(lambda: job.main(ticket))
            return None

    (home := tmp_path / "head").mkdir()
    ssh = Connection(Head(cluster="lab", in_cloud=True, host="127.0.0.1", user="me"), home)
    monkeypatch.setattr(
        "search.api.search.choose_target", lambda local, *_: Private() if local else ssh.head
    )
    monkeypatch.setattr("search.remote.follow.connected_to", lambda _: nullcontext(ssh))
    monkeypatch.setattr("search.remote.follow.write_report", lambda _: [])
    return ssh


def test_a_head_writes_with_its_own_keys_and_may_be_lost(
    server, machine, search, out, head, after_trial
):
    cache, head.keys = machine(), READER
    search("--trials", 2).refused("On the head", "instance role")
    head.keys = WRITER
    after_trial[1] = lambda: wait_until(lambda: events(server, out, "trial_ended"))
    search("--trials", 2).succeeded()
    assert not after_trial
    assert_is_whole(server, out, cache)
    assert_no_keys(*(f.read_bytes() for f in Path("head").rglob("*") if f.is_file()))
    journal = server.get(f"{out}/journal.jsonl")
    shutil.rmtree("head")
    cache = machine()
    assert "trained again" not in search("--local").succeeded().err
    assert server.get(f"{out}/journal.jsonl").startswith(journal)
    assert_is_whole(server, out, cache)
