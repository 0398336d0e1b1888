"""A project folder for a test's own modules, and a store that trains in a blink."""

import importlib
import os
import sys

import pytest

from tests.helpers import make_store

_HELD_OUT = [["A dog naps here."], ["A cat!"], ["A big dog runs."], ["The cat runs."]]


def tiny_store(path, **options):
    train = [["A dog runs."], ["A cat naps."]] * 4
    return make_store(path, train=train, val=_HELD_OUT, test=_HELD_OUT, **options)


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Write a module in the current folder. All written so far are then imported anew."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, os.fspath(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def forget():
        importlib.invalidate_caches()
        for name in names:
            sys.modules.pop(name, None)

    def write(name, text):
        names.add(name)
        (tmp_path / f"{name}.py").write_text(text)
        forget()

    yield write
    forget()
