"""The `captune` program: it runs a command, and turns errors and signals into exit statuses.

Each command's module is imported only when it runs, so none waits for libraries it has no use for.
"""

import importlib
import io
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence

from data.errors import CaptuneError, InputError, is_cuda_error, is_out_of_memory
from search import imported_at
from search.cli.arguments import command_line
from search.clock import asked_at
from search.console.output import note, show_package_logs
from search.signals import Interrupted, interrupting


def main(argv: Sequence[str] | None = None) -> int:
    words = (sys.argv[1:] if argv is None else argv) or ["--help"]
    asked_at.set(imported_at if argv is None else time.monotonic())
    return exit_status(lambda: _run_command(words))


def _run_command(words: Sequence[str]) -> int | None:
    arguments = command_line().parse_args(words)
    command = importlib.import_module(f"search.cli.commands.{arguments.command}")
    status: int | None = command.main(arguments)
    return status


def exit_status(command: Callable[[], int | None]) -> int:
    """Run `command`, print any expected error in one line, and return the exit status.

    That is 2 for bad input, 1 for another failure, and 128 plus the number of a signal.
    """
    show_package_logs()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with interrupting():
            return command() or 0
    except Interrupted as interruption:
        note(str(interruption))
        return 128 + interruption.signal
    except CaptuneError as error:
        note(f"error: {error}")
        return 2 if isinstance(error, InputError) else 1
    except BrokenPipeError:  # The reader left, as `| head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        note(f"error: {error}. Check the path, its permissions and the free space on its disk.")
        return 1
    except (MemoryError, RuntimeError) as error:
        if is_cuda_error(error):
            from models.device.faults import explain_cuda_error

            note(f"error: {explain_cuda_error(error)}")
            return 1
        if not is_out_of_memory(error):
            raise
        note("error: Out of memory. Try a smaller input, or smaller sizes, batches or beams.")
        return 2
