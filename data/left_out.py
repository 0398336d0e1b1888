"""The account of all that a source holds and a store does not."""

import logging
from collections.abc import Sequence

from data.errors import counted, first_few

log = logging.getLogger(__name__)


def report_skipped(noun: str, why: str, names: Sequence[str]) -> None:
    if names:
        log.warning("Skipped %s %s: %s.", counted(len(names), noun), why, first_few(names))


class LeftOut:
    def __init__(self) -> None:
        self.names: dict[tuple[str, str], list[str]] = {}
        """By what was left out and why, as in ("image", "with no caption")."""

    def add(self, noun: str, why: str, names: Sequence[str]) -> None:
        if names:
            self.names.setdefault((noun, why), []).extend(names)

    def report(self, noun: str, why: str, names: Sequence[str]) -> None:
        """Add them, and warn at once, since an error or a long extraction may come next."""
        self.add(noun, why, names)
        report_skipped(noun, why, names)

    def report_all(self) -> None:
        for (noun, why), names in self.names.items():
            report_skipped(noun, why, names)

    def __str__(self) -> str:
        kinds = (
            f"{counted(len(names), noun)} {why} ({first_few(names, 1)})"
            for (noun, why), names in self.names.items()
        )
        return "\n".join(kinds) or "nothing"
