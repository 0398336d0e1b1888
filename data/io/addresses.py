"""Telling a path from an address in S3, and both from the addresses that captune refuses."""

import os
import re

from data.errors import InputError

# A `Path` turns the // of a URL into /, so one slash is enough.
_URL = re.compile(r"[\w.+:-]+:/|(s3a?|gs|gcs|hdfs|file|https?):", re.IGNORECASE)
# Such as me@host:runs, but not a name with a time of day, as in adam@2030-01-31T12:00, or
# with a hash, as in a run's configs.
_SCP = re.compile(r"[\w.-]+@(?!sha256:|path:)(\[[\w:]+\]|[\w.-]+):(?!\d\d(\D|$))")
_S3 = re.compile(r"s3://?", re.IGNORECASE)
_BUCKET = re.compile(r"\w[\w.-]*", re.ASCII)
# A URL's user and password, which may hold slashes, and its query.
_CREDENTIALS = re.compile(r"(?<=://).*(?=@)|(?<=:/)(?!/).*(?=@)|(?<=\?).+", re.DOTALL)


def require_local(path: str) -> None:
    """Refuse an address, which the system would take for a folder with a colon in its name."""
    if _URL.match(path) or (_SCP.match(path) and not os.path.lexists(path)):
        raise InputError(
            f"{without_credentials(path)} is an address, where a path on this machine is needed. "
            "Only a search's --out, and a store, run or model to be read, may be in s3://. Give a "
            "local or mounted path, and copy to or from the address yourself. For a local path "
            "that looks like an address, give the absolute path."
        )


def is_s3(place: str | os.PathLike[str]) -> bool:
    return bool(_S3.match(os.fspath(place)))


def s3_address(place: str | os.PathLike[str]) -> str:
    """An address in its one spelling, `s3://bucket/path`. A refused one is never repeated."""
    bucket, *parts = _S3.sub("", text := os.fspath(place), count=1).split("/")
    if not _BUCKET.fullmatch(bucket) or "?" in text or not text.isprintable():
        raise InputError(
            "An S3 address is s3://BUCKET/PATH, with no keys, server or options in it. Set those "
            "as AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT_URL and AWS_REGION."
        )
    if {".", ".."} & set(parts):
        raise InputError("An S3 address cannot have `.` or `..` as a part. Give the whole path.")
    return "/".join([f"s3://{bucket}", *filter(None, parts)])


def without_credentials(text: str) -> str:
    """A path or an address as a message may show it."""
    return _CREDENTIALS.sub("...", text) if _URL.match(text) else text
