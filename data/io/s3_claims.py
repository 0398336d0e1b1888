"""A claim, which makes one process the only writer under an S3 address.

It needs no conditional write and no common clock, only listings that show every finished write,
as S3's do. Each claim is an object of its own, named by a generation and a random token. Its holder
keeps rewriting it, and empties it at the end. A claim that is empty, or has stood still for a whole
lease, may be followed by one of the next generation. The last claim is never deleted, so a holder
that was cut off always finds out that it has been followed.
"""

import logging
import random
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from data.errors import CaptuneError, InputError, MachineError
from data.io.ownership import PREFIX
from data.io.s3 import Listed, Prefix

log = logging.getLogger(__name__)

LEASE_SECONDS = 20.0
_RENEWALS_PER_LEASE = 4
_FOLDER = f"{PREFIX}claims"
_NAME = re.compile(rf"{re.escape(_FOLDER)}/(\d+)-[0-9a-f]+")


class ClaimedError(InputError):
    """A live process holds the claim."""


class LostClaimError(MachineError):
    """Another process has claimed the address since this one did."""


class Claim:
    """This process's claim on an address."""

    def __init__(self, address: str) -> None:
        self._prefix, self._lock = Prefix(address), threading.Lock()
        self._name, self._renewed_at = "", 0.0

    def require_write_access(self) -> None:
        self._prefix.write(probe := f"{_FOLDER}/probe-{secrets.token_hex(8)}", b"")
        self._prefix.delete(probe)

    def require_no_holder(self, remedy: str) -> dict[str, Listed]:
        """Refuse if the last claim is being renewed, which may take a lease to tell.

        Returns the claims of the last generation.
        """
        first = latest = self._latest()
        if not _held(first):
            return first
        log.info("Waiting up to %.0f s to see if another driver is still at it.", LEASE_SECONDS)
        deadline = time.monotonic() + LEASE_SECONDS
        while _held(latest) and time.monotonic() < deadline:
            time.sleep(LEASE_SECONDS / 20)
            if (latest := self._latest()) != first and (held := _held(latest)):
                host = self._prefix.read(held[0]).decode(errors="replace")[:64]
                raise ClaimedError(
                    f"Another process is running {self._prefix.address}, on {host!r}. {remedy}"
                )
        return latest

    @contextmanager
    def held(self) -> Iterator[None]:
        """Take the claim, keep renewing it during the block, and then release it."""
        is_over = threading.Event()
        renewing = threading.Thread(target=self._keep_renewing, args=[is_over], daemon=True)
        while not self._take():
            time.sleep(random.SystemRandom().random())  # So two contenders do not meet again.
        renewing.start()
        try:
            yield
        finally:
            is_over.set()
            renewing.join()
            with self._lock:
                with suppress(CaptuneError):  # Then it ends with its lease.
                    self._require_ours()
                    self._prefix.write(self._name, b"")
                self._name, self._renewed_at = "", 0

    def confirm(self) -> None:
        """Raise unless the claim is sure to hold for half a lease more."""
        # Unlike the monotonic clock, this one goes on while the machine sleeps.
        if not 0 <= time.time() - self._renewed_at < LEASE_SECONDS / 2:
            self._renew()

    def _take(self) -> bool:
        """Write the next generation's claim. It is withdrawn if any other has changed meanwhile."""
        latest = self.require_no_holder(
            "Wait for it, end it with `captune stop` where it was started, or choose another --out."
        )
        last, began = max(map(_generation, latest), default=0), time.time()
        self._name = f"{_FOLDER}/{last + 1}-{secrets.token_hex(8)}"
        self._prefix.write(self._name, _host())
        others = {name: each for name, each in self._claims().items() if name != self._name}
        if {name: each for name, each in others.items() if _generation(name) >= last} != latest:
            self._prefix.delete(self._name)
            return False
        for name in others:
            self._prefix.delete(name)
        self._renewed_at = began
        return True

    def _keep_renewing(self, is_over: threading.Event) -> None:
        while not is_over.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with suppress(CaptuneError):  # `confirm` tells whoever is about to write.
                self._renew()

    def _renew(self) -> None:
        with self._lock:
            self._require_ours()
            began = time.time()
            self._prefix.write(self._name, _host())
            self._require_ours()  # A contender either has seen that write, or is seen here.
            self._renewed_at = began

    def _require_ours(self) -> None:
        if self._name not in self._latest():
            self._renewed_at = 0
            raise LostClaimError(
                f"{self._prefix.address} was taken over or deleted while this process could not "
                "reach it, so this one has stopped and overwritten nothing. Once no other is "
                "running it, the same command continues from what is there."
            )

    def _claims(self) -> dict[str, Listed]:
        return {n: each for n, each in self._prefix.files(_FOLDER).items() if _NAME.fullmatch(n)}

    def _latest(self) -> dict[str, Listed]:
        claims = self._claims()
        last = max(map(_generation, claims), default=0)
        return {name: each for name, each in claims.items() if _generation(name) == last}


def _generation(name: str) -> int:
    return int(name.removeprefix(f"{_FOLDER}/").partition("-")[0])


def _held(claims: dict[str, Listed]) -> list[str]:
    return [name for name, each in claims.items() if each.size]


def _host() -> bytes:
    return socket.gethostname().encode() or b"?"
