"""report.html in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.conftest import REAL_PATH
from tests.search.conftest import HOSTILE, hostile_run  # noqa: F401
from tests.search.made_up import invented_run

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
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


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_is_whole_in_order_and_fits_its_window(show, hostile_run, width):  # noqa: F811
    page = show(hostile_run, width)
    sections = page.eval_on_selector_all("section", "all => all.map(one => one.id)")
    assert sections == [
        "answer",
        "course",
        "mattered",
        "decoding",
        "gallery",
        "trials",
        "provenance",
    ]
    widths = page.eval_on_selector_all("img", "all => all.map(one => one.naturalWidth)")
    assert len(widths) >= 4
    assert all(widths)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_markup_in_captions_and_names_is_shown_as_typed(show, hostile_run):  # noqa: F811
    page = show(hostile_run)
    assert page.inner_text("h1") == "<u>run"
    assert HOSTILE.replace("\x1b", "\\x1b") in page.inner_text("#gallery")
    assert page.locator("#gallery article").first.locator("dt").all_inner_texts() == [
        "0", "0.001", "0.4", "5"
    ]  # fmt: skip


def test_the_trials_sort_as_numbers_with_blanks_last(show, captune, demo_store, tmp_path):
    captune("report", run := invented_run(tmp_path / "run", demo_store, 30, HOSTILE)).succeeded()
    page = show(run)
    headings = page.locator(".sortable th").all_inner_texts()

    def sorted_by(heading):
        page.get_by_role("button", name=heading).click()
        return page.locator(
            f".sortable td:nth-child({headings.index(heading) + 1})"
        ).all_inner_texts()

    rates = list(map(float, sorted_by("learning_rate")))
    assert rates == sorted(rates)
    sorted_by("CIDEr")
    *scores, blank = sorted_by("CIDEr")
    assert (scores, blank) == (sorted(scores, key=float, reverse=True), "")
    assert "<script>alert(1)</script>" in page.locator(".sortable tr").last.inner_text()
