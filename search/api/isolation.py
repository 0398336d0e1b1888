"""Calling a function in a new process, so that the caller's own is left as it was.

Ray and a training change signal handlers, the environment, the current folder, logging, and
torch's threads, switches and random state. Some of that cannot be undone, or be done in a thread,
and a process can have only one Ray.
"""

import codecs
import functools
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from data.errors import CaptuneError, InputError
from search.api.arguments import Function
from search.api.ctrl_c import heeding_ctrl_c
from search.clock import asked_at
from search.console.output import note, show_package_logs
from search.signals import Interrupted, interrupting

# The child imports captune's packages before it takes the caller's import path, on which a
# models.py could hide them.
_PROGRAM = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
import data, models, search
del sys.path[0]
from search.api.isolation import serve
serve(int(sys.argv.pop()))
"""
_WITHIN_A_CALL = "CAPTUNE_WITHIN_A_CALL"
_POLL_SECONDS = 0.1


def in_subprocess(function: Function) -> Function:
    """Wrap `function` so that each call runs in a new process, and prints to `sys.stderr` here.

    The call and its outcome are pickled through a temporary file.
    """

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if _WITHIN_A_CALL in os.environ:
            raise InputError(
                f"captune.{function.__name__} was called while captune was importing or running "
                'your own code. Put that call under `if __name__ == "__main__":`.'
            )
        with tempfile.TemporaryFile(buffering=0) as message:
            pickle.dump((sys.path, time.monotonic()), message)
            pickle.dump(functools.partial(function, *arguments, **keywords), message)
            message.seek(0)
            if status := _run_child(message.fileno()):
                how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
                raise CaptuneError(
                    f"The process of captune.{function.__name__} died ({how}). "
                    "Check the machine's memory, and what was printed before this."
                )
            message.seek(0)
            outcome = pickle.load(message)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return cast(Function, call)


def _run_child(descriptor: int) -> int:
    """Run the child process, and return its exit status.

    The first interruption asks it to stop in good order, and a second one kills it. Ctrl-C
    interrupts this function in any thread.
    """
    with tempfile.TemporaryFile() as printed, heeding_ctrl_c() as check_ctrl_c:
        # The child writes straight to a terminal, for the live table. Any other stream, such as a
        # notebook's, gets a copy of its output.
        stream = sys.__stderr__
        is_terminal = stream is not None and stream is sys.stderr and stream.isatty()
        output = sys.stderr if is_terminal else printed
        process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _PROGRAM, str(descriptor)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[descriptor],
            env=os.environ | {_WITHIN_A_CALL: "1", "PYTHONIOENCODING": "utf-8"},
            start_new_session=True,  # So Ctrl-C reaches it only once, through this process.
        )
        assert process.stdin
        relay = _OutputRelay(printed, check_ctrl_c)
        try:
            return relay.copy_until_exit(process)
        finally:
            process.stdin.close()  # Tells the child to stop, if it is still running.
            try:
                relay.copy_until_exit(process)
            finally:
                if process.poll() is None:  # Interrupted twice.
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()


class _OutputRelay:
    """Copies the child's output from a growing file to `sys.stderr`.

    A pipe would not do, since Ray's processes could hold it open for ever.
    """

    def __init__(self, file: IO[bytes], check_ctrl_c: Callable[[], None]) -> None:
        self._descriptor, self._copied, self._check_ctrl_c = file.fileno(), 0, check_ctrl_c
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def copy_until_exit(self, process: subprocess.Popen[bytes]) -> int:
        while (status := process.poll()) is None:
            time.sleep(_POLL_SECONDS)
            self._check_ctrl_c()
            self._copy_new_output()
        self._copy_new_output()
        return status

    def _copy_new_output(self) -> None:
        while chunk := os.pread(self._descriptor, 2**16, self._copied):
            self._copied += len(chunk)
            print(self._decoder.decode(chunk), end="", file=sys.stderr, flush=True)


def serve(descriptor: int) -> None:
    """The child's main function: read the call from a file, and write the outcome over it."""
    os.set_inheritable(descriptor, False)
    show_package_logs()
    with open(descriptor, "r+b") as message:
        sys.path[:], started = pickle.load(message)
        asked_at.set(started)
        try:
            with interrupting():
                threading.Thread(target=_stop_with_the_caller, daemon=True).start()
                outcome = pickle.load(message)()
        except Interrupted as interruption:
            note(str(interruption))  # The caller may be raising a KeyboardInterrupt of its own.
            outcome = CaptuneError(str(interruption))
        except BaseException as error:
            outcome = _portable_error(error)
        message.seek(0)
        pickle.dump(outcome, message)


def _stop_with_the_caller() -> None:
    """Send this process SIGTERM once its input closes: the caller was interrupted, or died."""
    with suppress(OSError):
        os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _portable_error(error: BaseException) -> Exception:
    """Convert `error` to one that the caller can unpickle, and that will not exit its program."""
    if isinstance(error, CaptuneError):
        return (InputError if isinstance(error, InputError) else CaptuneError)(str(error))
    if not (isinstance(error, Exception) and type(error).__module__ == "builtins"):
        sent: Exception = CaptuneError(f"{type(error).__name__}: {error}")
    else:
        sent = error
    sent.add_note("".join(["In captune's own process:\n", *traceback.format_exception(error)]))
    return sent
