import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.conftest import REAL_PATH
from tests.search.conftest import hostile_run  # noqa: F401

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="package")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, (shutil.which(name, path=REAL_PATH) for name in names)), None)
    if program is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=QUIET, env={"PATH": REAL_PATH}
        )


@pytest.fixture
def show(browser):
    """Open a run's report offline. It may ask for nothing, and nothing may go wrong in it."""
    page, mishaps = browser.new_context(offline=True).new_page(), []
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda mishap: mishaps.append(mishap))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or mishaps.append(r.url))

    def open_report(run, width=1280):
        page.set_viewport_size({"width": width, "height": 900})
        page.goto((run / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert mishaps == []
