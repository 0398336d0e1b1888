"""Noticing Ctrl-C in a thread, where Python raises no KeyboardInterrupt and sets no handler.

`faulthandler` is the one module that may hook a signal from any thread. For each Ctrl-C it adds a
traceback to a file, and then passes the signal on to the program's own handler. We count those.
"""

import faulthandler
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

_TRACEBACK = b"Stack (most recent call first)"


class _Hook:
    """The process's one hook on SIGINT, which is in place while any thread uses it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._file: IO[bytes]
        self._handler: object = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._file, self._handler = tempfile.TemporaryFile(), None
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                faulthandler.unregister(signal.SIGINT)
                self._file.close()

    def presses(self) -> int:
        """How often Ctrl-C has come. The hook is set anew whenever the program sets a handler."""
        with self._lock:
            if callable(handler := signal.getsignal(signal.SIGINT)):  # It is not ignored.
                if handler is not self._handler:
                    faulthandler.unregister(signal.SIGINT)
                    faulthandler.register(signal.SIGINT, self._file, all_threads=False, chain=True)
                # faulthandler has system calls restarted, which would keep the main thread asleep.
                signal.siginterrupt(signal.SIGINT, True)
            self._handler, descriptor = handler, self._file.fileno()
            return os.pread(descriptor, os.fstat(descriptor).st_size, 0).count(_TRACEBACK)


_hook = _Hook()


@contextmanager
def heeding_ctrl_c() -> Iterator[Callable[[], None]]:
    """Yield a function to call often, which raises KeyboardInterrupt once for each Ctrl-C.

    In the main thread it does nothing, since Python raises that itself.
    """
    if threading.current_thread() is threading.main_thread():
        yield lambda: None
        return
    with _hook:
        heeded = _hook.presses()

        def check() -> None:
            nonlocal heeded
            if _hook.presses() > heeded:
                heeded += 1
                raise KeyboardInterrupt

        yield check
