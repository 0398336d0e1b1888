import math
from types import SimpleNamespace

from rich.console import Console

from search.policy.dispatcher import Dispatcher
from search.report import silence
from search.report.progress import Progress
from tests.helpers import space_from
from tests.search.events import epoch


def test_the_table_shows_pauses_and_promotions_and_names_a_silent_trial(
    tmp_path, monkeypatch, capsys
):
    space = space_from(
        tmp_path, "trials: 3\nasha: {promote: quota}\nparameters: {layers: [1, 2, 3]}"
    )
    dispatcher = Dispatcher(space, 0)
    progress = Progress(space, dispatcher.ledger, dispatcher.running, 0, math.inf)
    for _ in range(3):
        dispatcher.assign()
    dispatcher.take(epoch(1, 1, 0.9))
    dispatcher.search_is_closed = True
    dispatcher.take(epoch(2, 1, 0.1))

    def screen_at(now):
        monkeypatch.setattr(silence, "time", SimpleNamespace(monotonic=lambda: now))
        progress.redraw()
        with (console := Console(width=120)).capture() as capture:
            console.print(progress._screen(console))
        return capture.get()

    assert all(word in screen_at(0) for word in ("promoted", "paused", "running"))
    assert "silent" not in screen_at(15)
    dispatcher.record(epoch(3, 1, 0.5))
    assert "trial 1 has reported nothing for 0m 30s" in screen_at(30)
    assert "trial 3 has" not in screen_at(31)
    assert capsys.readouterr().err.count("has reported nothing") == 1
