"""Downloading a large file: resumed when cut, and checked before it is used."""

import http.client
import logging
import os
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from data.busy_server import BusyServerError, retrying_while_busy
from data.errors import CaptuneError
from data.files import digest_of
from data.progress import progress

log = logging.getLogger(__name__)

_TRIES_WITHOUT_PROGRESS = 3
_PAUSE_SECONDS = 1
_TIMEOUT_SECONDS = 30
_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class Download:
    url: str
    algorithm: str
    checksum: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def fetch(download: Download, folder: Path) -> Path:
    """The file in `folder`, downloaded unless it is there. CAPTUNE_MIRROR replaces its address."""
    path, part = folder / download.name, folder / f"{download.name}.part"
    mirror = os.environ.get("CAPTUNE_MIRROR")
    url = f"{mirror.rstrip('/')}/{download.name}" if mirror else download.url
    by_hand = f"get {download.name} some other way, and put it at {path}"
    if path.exists():
        if digest_of(path, download.algorithm) != download.checksum:
            raise CaptuneError(
                f"{path} does not have the {download.algorithm} checksum {download.checksum}. "
                "Delete it to have it downloaded again."
            )
        return path
    folder.mkdir(parents=True, exist_ok=True)
    log.info("Downloading %s to %s.", url, folder)
    failure = _transfer(url, part)
    if failure:
        raise CaptuneError(
            f"{url} could not be downloaded ({failure}). The same command continues the download. "
            f"Or {by_hand}."
        )
    if (found := digest_of(part, download.algorithm)) != download.checksum:
        part.unlink()
        raise CaptuneError(
            f"{url} arrived with the {download.algorithm} checksum {found}, not "
            f"{download.checksum}, and was deleted. Try again, or {by_hand}."
        )
    return part.replace(path)


def _transfer(url: str, part: Path) -> str | None:
    """Fill `part`, for as long as tries get further. Returns why it failed, if it did."""
    part.touch()
    furthest, tries = part.stat().st_size, 0
    while True:
        try:
            retrying_while_busy(lambda: _continue(url, part))
        except BusyServerError as error:
            return str(error)
        except urllib.error.HTTPError as error:
            if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return None  # The file is complete. Its checksum is checked next.
            if error.code < HTTPStatus.INTERNAL_SERVER_ERROR:
                return str(error)
            failure = str(error)
        except (OSError, ValueError, http.client.HTTPException) as error:
            failure = str(error)
        else:
            return None
        tries = 0 if part.stat().st_size > furthest else tries + 1
        furthest = max(furthest, part.stat().st_size)
        if tries == _TRIES_WITHOUT_PROGRESS:
            return failure
        time.sleep(_PAUSE_SECONDS * tries)


def _continue(url: str, part: Path) -> None:
    have = part.stat().st_size
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
        if response.status != HTTPStatus.PARTIAL_CONTENT:
            have = 0  # The server sends it all again.
        length = response.headers.get("Content-Length")
        total = have + int(length) if length else None
        with (
            part.open("ab" if have else "wb") as file,
            progress(f"{part.stem}, in bytes", total, have) as advance,
        ):
            while block := response.read1(_BLOCK_BYTES):
                advance(file.write(block))
    if total and part.stat().st_size < total:
        raise ConnectionError("the connection was cut")
