"""Keeping paths, users, hosts and addresses out of the files that people share.

A run's own records, such as run.json and the journal, hold them, and are not for sharing. What is
taken from those records for a report or a table passes through here.
"""

import getpass
import ipaddress
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from search.record.journal import EpochEnded
from search.record.state import RunState

_HIDDEN = "..."
_ROOT = r"(?:~[\w.-]*|\.\.|\b[A-Za-z]:)?[/\\]"
# A folder's name may have spaces and apostrophes, but it ends where another path starts.
_FOLDER = rf"(?:(?![\s(\[=,]{_ROOT})[^/\\\n'\"`]|\b'\b)*[/\\]"
_LAST_NAME = r"[^/\\\s'\"`,;:()\[\]<>]*(?<!\.)"
_PATH = rf"(?<![\w.~/\\)\]<-]){_ROOT}(?=[^\s'\"`])(?:{_FOLDER})*{_LAST_NAME}"
_URL = r"\b[a-z][a-z0-9+]*://[^\s'\"`<>()]*(?<![.,;:])"
_FILE_NAME = re.compile(r"(?<!/home)(?<!/Users)[/\\]([^/\\]+\.[A-Za-z]\w{0,10})$")
_ADDRESS = re.compile(
    r"(?<![\w.])\d+(?:\.\d+){3}(?!\w|\.\d)|(?<![\w:])[\da-f]{3,4}(?::[\da-f]{0,4}){2,7}(?![\w:])",
    re.IGNORECASE,
)
# As an HTTP library names a server, or as in `user@host`.
_NAMED_HOST = re.compile(r"(?<=\bhost=['\"])[^'\"]+|\b[\w.+-]+@[\w-]+(?:\.[\w-]+)*")


def node_labels(run_state: RunState) -> dict[str, str]:
    """A label for each of the run's hosts, in the order of their first epochs."""
    hosts = (event.node for event in run_state.events if isinstance(event, EpochEnded))
    return {host: f"node {n}" for n, host in enumerate(dict.fromkeys(hosts), start=1)}


def without_folders(name: str) -> str:
    """The last part of a path that starts outside the current folder. Any other name stays."""
    parts = re.split(r"[/\\]+", name.rstrip("/\\"))
    return parts[-1] if re.match(_ROOT, name) or ".." in parts else name


def without_paths(text: str, known: Iterable[Path] = ()) -> str:
    """A message with each path and URL cut down to its file's name, or else to three dots.

    The `known` folders, and those that hold them, are found whatever their names contain.
    """
    folders = {str(f) for path in (Path.home(), *known) for f in (path, *path.parents) if f.name}
    for folder in sorted(folders, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.]){re.escape(folder)}(?![\w-]|\.\w)", "/folder", text)
    return re.sub(f"{_URL}|{_PATH}", _file_name, text)


def redacted(text: str, known: Iterable[Path] = (), hosts: Iterable[str] = ()) -> str:
    """A message `without_paths`, and without IP addresses or the user's and the hosts' names."""
    text = _NAMED_HOST.sub(_HIDDEN, without_paths(text, known))
    text = _ADDRESS.sub(_unless_no_address, text)
    hosts = {socket.gethostname(), *hosts}
    names = {*hosts, *(host.partition(".")[0] for host in hosts), Path.home().name}
    with suppress(KeyError, OSError):  # A container's user may have no name.
        names.add(getpass.getuser())
    for name in sorted(filter(None, names), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", _HIDDEN, text)
    return text


def _file_name(path: re.Match[str]) -> str:
    has_only_a_host = re.fullmatch(r"\w+://[^/]*", path[0])
    name = None if has_only_a_host else _FILE_NAME.search(path[0].partition("?")[0])
    return name[1] if name else _HIDDEN


def _unless_no_address(match: re.Match[str]) -> str:
    try:
        ipaddress.ip_address(match[0])
    except ValueError:
        return match[0]
    return _HIDDEN
