"""A search whose journal a test writes, and senders for it that run in this process."""

from data.store.stores import Stores
from search.record.description import DataRecord
from search.record.folder import RunFolder, open_run
from search.record.journal import JournalWriter, read_journal
from search.space.parameters import Config
from search.tracking.runs import TrackedSearch
from search.tracking.sender import Sender, open_service
from search.tracking.ticket import Ticket
from tests.helpers import space_from
from tests.search import events

SPACE = """
trials: 2
portfolio: false
asha: none
finalists: {top: 1, seeds: 1}
parameters: {hidden_size: [8, 16], min_token_count: 1, batch_size: 500, max_epochs: 2}
"""
CAPTION = "<b>a dog</b> & ünïcödé"


def started(trial, max_epochs=4, **choices):
    return events.started(
        trial, Config(parameters=choices | {"max_epochs": max_epochs}, choices=choices)
    )


class MadeUpSearch:
    def __init__(self, path, store):
        self.path, self.store, self.space = path, store, space_from(path.parent, SPACE)
        with open_run(path, self.space, DataRecord.of(Stores(store)), seed=0):
            self.folder.journal.touch()

    @property
    def folder(self):
        return RunFolder(self.path)

    def epoch(self, trial, number, objective=0.5):
        report = events.epoch(trial, number, objective, val_loss=2)
        samples = {self.store.image_names("val")[0]: CAPTION}
        report.result = report.result.model_copy(update={"samples": samples})
        return report

    def add(self, *news):
        JournalWriter(self.folder.journal).append(*news)

    def cut_to(self, count):
        """Lose the journal's end, as a copy in S3 may have when its machine is lost."""
        lines = self.folder.journal.read_bytes().splitlines(keepends=True)
        self.folder.journal.write_bytes(b"".join(lines[:count]))

    def sender(self, service, steps_per_epoch=1):
        return sender_of(self.path, self.store, service, steps_per_epoch)


def sender_of(run, store, service, steps_per_epoch=1):
    """The sender of a command that begins now."""
    ticket = Ticket(
        run=run,
        store=store.path,
        steps_per_epoch=steps_per_epoch,
        earlier_events=len(read_journal(RunFolder(run).journal)),
        is_remote=False,
    )
    tracked = TrackedSearch(RunFolder(run), store)
    return CheckedSender(tracked, open_service(service, tracked, ticket), ticket)


class CheckedSender(Sender):
    def send_news(self):
        self.catch_up()
        if self.error:
            raise self.error

    def send_rest(self, outcome="unfinished"):
        if not self.finish(outcome):
            raise self.error
