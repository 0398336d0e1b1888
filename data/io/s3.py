"""The objects under one S3 address, through pyarrow's file system and AWS's own variables.

pyarrow offers no conditional write, and closing a stream commits what it has been given so far,
even after an error. So `Prefix` sends a small object in one request, and a large one as a draft.
"""

import hashlib
import mimetypes
import os
import re
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from data.errors import CaptuneError, InputError
from data.io.addresses import s3_address
from data.io.cache import cache_folder
from data.io.ownership import PREFIX

DRAFTS = f"{PREFIX}drafts"
"""The folder in which a large file is put together, before it takes its name."""

_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_CHUNK_BYTES = 8 * 2**20  # Under 10 MiB, pyarrow writes an object with one request.
_MOST_BYTES_TO_COPY = 5 * 10**9  # S3's limit for CopyObject
_CONNECT_SECONDS, _SILENT_SECONDS = 5, 20
_REMEDIES = {
    r"NO_SUCH_BUCKET|Bucket .* not found": "Check the bucket's name, or create it.",
    r"status 301|PermanentRedirect|AuthorizationHeaderMalformed": "Set AWS_REGION to the bucket's.",
    r"ACCESS_DENIED|ACCESS_KEY|SIGNATURE|AUTHENTICATION|(Expired|Invalid)Token|status 40[13]": (
        "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and what they may do "
        "there: reading takes s3:ListBucket and s3:GetObject, and keeping a run also s3:PutObject "
        "and s3:DeleteObject."
    ),
}


class Listed(NamedTuple):
    size: int
    written: datetime
    """By the server's clock, to the second."""


def server_settings() -> dict[str, str]:
    """The endpoint and the region that the environment names, if it does. Neither is a secret."""
    settings = {
        names[-1]: value
        for names in (_ENDPOINTS, _REGIONS)
        if (value := next(filter(None, map(os.environ.get, names)), None))
    }
    if not re.fullmatch(r"https?://[^@?\s]+", settings.get(_ENDPOINTS[-1], "https://aws")):
        raise InputError(
            "AWS_ENDPOINT_URL must be an address such as https://s3.example.org:9000, with no keys "
            "in it. Set those as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return settings


class Prefix:
    """What lies under an address. Objects are named by their paths from it.

    A missing object raises FileNotFoundError, a refusal `InputError`, and any other failure
    `CaptuneError`.

    Attributes:
        before_change: Called just before each request that changes an object, and may raise.
    """

    def __init__(self, address: str, before_change: Callable[[], None] = lambda: None) -> None:
        from pyarrow import fs  # It loads AWS's libraries, which most commands have no use for.

        self.address, self.before_change = s3_address(address), before_change
        self._root = self.address.removeprefix("s3://")
        self._draft = f"{DRAFTS}/{secrets.token_hex(8)}"
        self._endpoint, region = (server_settings().get(n[-1]) for n in (_ENDPOINTS, _REGIONS))
        if not (self._endpoint or region):
            with self._errors("found"):
                region = fs.resolve_s3_region(self._root.partition("/")[0])

        def connect(attempts: int) -> Any:
            return fs.S3FileSystem(
                endpoint_override=self._endpoint and self._endpoint.rstrip("/"),
                region=region,
                tls_ca_file_path=os.environ.get("AWS_CA_BUNDLE"),
                connect_timeout=_CONNECT_SECONDS,
                request_timeout=_SILENT_SECONDS,
                retry_strategy=fs.AwsStandardS3RetryStrategy(attempts),
                allow_delayed_open=True,
                background_writes=False,  # They would queue a whole file in memory.
            )

        # A change is sent only once, since a retry might come long after `before_change`.
        self._retrying, self._once = connect(3), connect(1)

    def place_in_cache(self, purpose: str) -> Path:
        """This machine's folder for the address. It has the address's name, which reports use."""
        digest = hashlib.sha256(f"{self._endpoint} {self.address}".encode()).hexdigest()[:16]
        return cache_folder().resolve() / "s3" / digest / purpose / self.address.rpartition("/")[2]

    def files(self, folder: str = "", *, recursive: bool = True) -> dict[str, Listed]:
        """The objects, from all pages of the listing, without the markers of directories."""
        from pyarrow.fs import FileSelector

        # With `allow_not_found`, a missing bucket would pass for an empty one.
        with suppress(FileNotFoundError), self._errors("read"):
            found = self._retrying.get_file_info(FileSelector(self._key(folder), False, recursive))
            names = ((i.path.removeprefix(f"{self._root}/"), i) for i in found if i.is_file)
            return {name: Listed(info.size, info.mtime) for name, info in names}
        return {}

    def version(self, name: str) -> str | None:
        """An object's ETag, which changes with its content. None if there is no such object."""
        if "/" in (key := self._key(name)):  # A bucket is no object.
            with suppress(FileNotFoundError), self._errors("read"):
                return str(self._retrying.open_input_file(key).metadata()["ETag"].decode())
        return None

    def chunks(self, name: str) -> Iterator[bytes]:
        with self._errors("read"), self._retrying.open_input_file(self._key(name)) as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk

    def read(self, name: str) -> bytes:
        """An object's content, which is empty if there is no such object."""
        with suppress(FileNotFoundError):
            return b"".join(self.chunks(name))
        return b""

    def write(self, name: str, content: bytes) -> None:
        def send() -> None:
            with self._open(self._once, name) as stream:
                stream.write(content)

        if len(content) > _CHUNK_BYTES:
            self._write_in_parts(name, iter([content]))
            return
        self.before_change()
        # In this thread, Ctrl-C could come before the content, and leave the object empty.
        with self._errors("written to"), ThreadPoolExecutor(1) as thread:
            thread.submit(send).result()

    def upload(self, name: str, file: Path) -> None:
        with file.open("rb") as source:
            if (size := os.fstat(source.fileno()).st_size) <= _CHUNK_BYTES:
                self.write(name, source.read())
            else:
                chunks = iter(lambda: source.read(_CHUNK_BYTES), b"")
                self._write_in_parts(name, chunks, with_draft=size <= _MOST_BYTES_TO_COPY)

    def copy(self, name: str, new_name: str) -> None:
        self.before_change()
        with self._errors("written to"):
            self._once.copy_file(self._key(name), self._key(new_name))

    def delete(self, name: str) -> None:
        self.before_change()
        with suppress(FileNotFoundError), self._errors("deleted from"):
            self._once.delete_file(self._key(name))

    def _write_in_parts(self, name: str, chunks: Iterator[bytes], with_draft: bool = True) -> None:
        """Write a large object. With a draft, it replaces the old one only once it is whole."""
        first_name = self._draft if with_draft else name
        with self._errors("written to"), self._open(self._retrying, first_name) as stream:
            for chunk in chunks:
                self.before_change()
                stream.write(chunk)
        if with_draft:
            self.copy(self._draft, name)
            self.delete(self._draft)

    def _open(self, file_system: Any, name: str) -> Any:
        kind = mimetypes.guess_type(name)[0]  # So that a browser shows a report.
        metadata = {"Content-Type": kind} if kind else None
        return file_system.open_output_stream(self._key(name), compression=None, metadata=metadata)

    def _key(self, name: str) -> str:
        return f"{self._root}/{name}".removesuffix("/")

    @contextmanager
    def _errors(self, verb: str) -> Iterator[None]:
        """Put pyarrow's error in the user's terms, without any key that a server has repeated."""
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            cause = " ".join(str(error).rpartition("AWS Error")[2].split()).rstrip(".")
            if re.search("NO_SUCH_KEY|InvalidRange", cause):  # It went or shrank as it was read.
                raise FileNotFoundError(cause) from None
            for credential in filter(None, map(os.environ.get, _CREDENTIALS)):
                cause = re.sub(rf"(?<!\w){re.escape(credential)}(?!\w)", "...", cause)
            problem = f"{self.address} cannot be {verb} ({cause})."
            for pattern, remedy in _REMEDIES.items():
                if re.search(pattern, cause):
                    raise InputError(f"{problem} {remedy}") from None
            raise CaptuneError(f"{problem} Check the network and AWS_ENDPOINT_URL.") from None
