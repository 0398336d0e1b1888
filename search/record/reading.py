"""A run's ledger and summary as they stand, for those who only look at it."""

from data.errors import InputError
from search.record.folder import RunFolder
from search.record.journal import read_journal
from search.record.ledger import Ledger
from search.record.summary import Summary


def read_ledger(folder: RunFolder) -> Ledger:
    return Ledger(folder.description().objective, read_journal(folder.journal))


def read_summary(folder: RunFolder) -> Summary:
    """Refuse one that the run has left behind, since its winner may be the winner no more."""
    if summary := Summary.read_if_current(folder.path, len(read_ledger(folder).events)):
        return summary
    raise InputError(
        f"{folder.path} is unfinished, so it has no winner yet. Wait for it, or continue it with "
        "the command or call that started it."
    )
