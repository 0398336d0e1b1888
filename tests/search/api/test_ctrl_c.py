"""Ctrl-C, sent to this process, while calls are under way in its threads."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from search.api.ctrl_c import heeding_ctrl_c
from search.api.isolation import in_subprocess

WORK = """
import time
try:
    open({ready!r}, "w").close()
    time.sleep(60)
except BaseException:
    open({ready!r} + ".stopped", "w").close()
    raise
"""

pytestmark = pytest.mark.usefixtures("terminal_signals")


def test_it_stops_every_call_in_good_order_and_still_reaches_the_main_thread(tmp_path):
    def interrupt():
        for pipe in pipes:
            pipe.read_bytes()
        os.kill(os.getpid(), signal.SIGINT)

    for pipe in (pipes := [tmp_path / "a", tmp_path / "b"]):
        os.mkfifo(pipe)
    children = psutil.Process().children()
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(in_subprocess(exec), WORK.format(ready=str(pipe))) for pipe in pipes]
        pool.submit(interrupt)
        with pytest.raises(KeyboardInterrupt):
            threading.Event().wait()
    assert [type(call.exception()) for call in calls] == [KeyboardInterrupt] * 2
    assert len(list(tmp_path.glob("*.stopped"))) == 2
    assert psutil.Process().children() == children
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


def test_each_press_counts_once_under_the_programs_own_handler_and_none_if_it_is_ignored():
    def stops():
        return isinstance(thread.submit(check).exception(), KeyboardInterrupt)

    heard, heeding = [], heeding_ctrl_c()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with ThreadPoolExecutor(1) as thread:
        check = thread.submit(heeding.__enter__).result()
        signal.raise_signal(signal.SIGINT)
        signal.signal(signal.SIGINT, lambda number, _: heard.append(number))
        assert not stops()
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        assert [stops(), stops(), stops()] == [True, True, False]
        thread.submit(heeding.__exit__, None, None, None).result()
    signal.raise_signal(signal.SIGINT)
    assert heard == [signal.SIGINT] * 3
