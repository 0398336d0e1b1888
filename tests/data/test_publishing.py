"""Replacing an output: whole or not at all, and only the files that the record lists."""

import errno
import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from data.errors import InputError
from data.io.addresses import require_local
from data.io.files import digest_of
from data.io.ownership import RECORD, Output
from data.io.publishing import check_output, publishing

NAMES = ("scores.json", "model/model.json", "model/weights", "captions.json")
RESULT = Output("result", NAMES, lambda folder: {})


def publish(folder, text, names=NAMES, **options):
    with publishing(folder, RESULT, **options) as draft:
        for name in names:
            put(draft / name, text)


def put(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def snapshot(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


def visible(folder):
    return {name: text for name, text in snapshot(folder).items() if name[:9] != ".captune."}


def before_each_step(monkeypatch, act):
    """Have `act` called before each call that changes a folder or flushes a file."""

    def patch(name, real):
        def call(*arguments, **keywords):
            act()
            return real(*arguments, **keywords)

        monkeypatch.setattr(os, name, call)

    for name in ("rename", "replace", "mkdir", "unlink", "rmdir", "fsync"):
        patch(name, getattr(os, name))


@pytest.fixture(autouse=True)
def _no_flushing(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # It would be most of the time.


@pytest.fixture
def out(tmp_path):
    publish(tmp_path / "out", "old", [*NAMES, "stale.json"])
    return tmp_path / "out"


def test_the_users_files_stay_and_an_edited_one_is_kept_aside(out):
    theirs = {"README": "a", "model/.git/HEAD": "b", "model/encoder.py": "c", "late.json": "d"}
    for name, text in (theirs | {"model/model.json": "edited"}).items():
        put(out / name, text)
    check_output(out, RESULT)
    publish(out, "new", [*NAMES, "late.json"])
    kept = {"model/model.kept.json": "edited", "late.kept.json": "d", "late.json": "new"}
    assert visible(out) == theirs | dict.fromkeys(NAMES, "new") | kept
    put(out / "model/model.json", "edited again")
    publish(out, "newer")
    assert visible(out)["model/model.kept.json"] == "edited"
    assert visible(out)["model/model.kept-2.json"] == "edited again"


@pytest.mark.parametrize("name", [*NAMES, "notes.txt", ".git/HEAD"])
def test_a_folder_is_not_ours_for_the_names_in_it(tmp_path, name):
    put(tmp_path / name, "theirs")
    with pytest.raises(InputError, match="--out"):
        check_output(tmp_path, RESULT)
    assert snapshot(tmp_path) == {name: "theirs"}


def test_a_name_that_we_need_and_never_wrote_is_refused(tmp_path):
    publish(tmp_path, "old", NAMES[:-1])
    put(tmp_path / NAMES[-1], "theirs")
    with pytest.raises(InputError, match=r"captions\.json.*did not write"):
        check_output(tmp_path, RESULT)


def test_the_folder_itself_stays_and_its_parent_is_not_touched(tmp_path, monkeypatch):
    (folder := tmp_path / "private").mkdir(mode=0o700)
    (folder / "lost+found").mkdir()
    (link := tmp_path / "link").symlink_to(folder)
    check_output(link, RESULT)
    publish(link, "old")
    (folder / "model").chmod(0o750)
    (folder / NAMES[0]).chmod(0o600)
    before = [path.stat()[:2] for path in (folder, folder / "model")], tmp_path.stat().st_mtime_ns
    monkeypatch.chdir(folder)
    publish(Path(), "new")
    after = [path.stat()[:2] for path in (folder, folder / "model")], tmp_path.stat().st_mtime_ns
    assert (after, link.is_symlink()) == (before, True)
    assert stat.S_IMODE((folder / NAMES[0]).stat().st_mode) == 0o600
    assert visible(Path.cwd()) == dict.fromkeys(NAMES, "new")
    assert str(tmp_path) not in (folder / RECORD).read_text()


def test_a_failure_leaves_no_new_folder(tmp_path):
    with pytest.raises(ZeroDivisionError), publishing(tmp_path / "out", RESULT) as draft:
        put(draft / "half", str(1 / 0))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "Full"), KeyboardInterrupt()])
def test_an_error_at_any_step_leaves_the_old_result_or_the_new(tmp_path, error):
    def fail():
        if next(calls) == step:
            raise error

    new, outcomes = dict.fromkeys(NAMES, "new") | {"captions.kept.json": "edited"}, set()
    for step in count():
        publish(out := tmp_path / str(step), "old")
        put(out / NAMES[-1], "edited")
        old, calls = visible(out), count()
        with pytest.MonkeyPatch.context() as patch, suppress(type(error)):
            before_each_step(patch, fail)
            publish(out, "new")
        assert visible(out) in (old, new)
        outcomes.add(visible(out) == new)
        if next(calls) <= step:
            break
    assert outcomes == {False, True}


def test_after_a_kill_at_any_step_nothing_is_mixed_and_the_next_writer_mends_it(tmp_path):
    """A kill leaves the files as they are at that moment. test_locks.py has a real one."""
    publish(out := tmp_path / "out", "old")
    old, moments, sizes = snapshot(out), [], set()
    with pytest.MonkeyPatch.context() as patch:
        before_each_step(patch, lambda: moments.append(snapshot(out)))
        publish(out, "new")
    for number, files in enumerate(moments):
        for name, text in files.items():
            put(tmp_path / str(number) / name, text)
        left = visible(killed := tmp_path / str(number))
        assert len(set(left.values())) <= 1
        assert NAMES[0] not in left or set(left) == set(NAMES)
        assert NAMES[1] not in left or NAMES[2] in left
        sizes.add(len(left))
        if ".captune.draft/renames.json" in files:  # The snapshot has no empty folders.
            for name in (killed / "model", killed / ".captune.draft/new/model"):
                name.mkdir(parents=True, exist_ok=True)
        check_output(killed, RESULT)
        assert snapshot(killed) in (old, snapshot(out))
    assert sizes == set(range(len(NAMES) + 1))


def test_a_second_writer_is_refused_before_its_work_or_waits_after_it(out):
    with publishing(out, RESULT), pytest.raises(InputError, match="Another process"):
        check_output(out, RESULT)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(publish, [out] * 12, map(str, range(12))))
    assert set(snapshot(out)) == {*NAMES, RECORD}
    assert len(set(visible(out).values())) == 1


def test_a_record_cannot_reach_outside_its_folder(out):
    put(precious := out.parent / "precious" / "key", "mine")
    (out / "link").symlink_to(precious.parent)
    names = ("../precious/key", str(precious), "link/key")
    record = {"outputs": {"result": dict.fromkeys(names, digest_of(precious))}}
    put(out / RECORD, json.dumps(record))
    put(out / ".captune.draft/renames.json", json.dumps([[".captune.draft/x", n] for n in names]))
    publish(out, "new")
    assert snapshot(precious.parent) == {"key": "mine"}


@pytest.mark.parametrize(
    "address",
    [
        *(f"{scheme}://bucket/run" for scheme in ("s3", "S3", "gs", "https", "hdfs", "abfss")),
        *("s3:/bucket/run", "s3:bucket", "file:///data/run", "simplecache::s3://bucket/run"),
        *("me@host:runs", "me@10.0.0.1:~/runs", "me@[::1]:runs", "host:/data/runs"),
    ],
)
def test_an_address_is_refused(address):
    with pytest.raises(InputError, match="is an address"):
        require_local(address)


def test_a_path_with_a_colon_is_no_address():
    paths = ("run:1", "runs/12:30/a", "adam@2030-01-31T12:00", "/data/s3:/a", "./s3:/a", "a@b")
    assert [require_local(path) for path in paths] == [None] * len(paths)
