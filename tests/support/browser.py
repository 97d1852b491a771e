"""Opens pages in Chromium, off the network."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.programs import require

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    """Give a headless browser."""
    program = require("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        yield browser
        browser.close()


@contextmanager
def opened(browser, path, **options):
    """Give the page of a file. It must ask for no other, and raise no error or dialog."""
    trouble = []
    with browser.new_context(offline=True, **options) as context:
        page = context.new_page()
        page.on("request", lambda r: r.url == path.as_uri() or trouble.append(r.url))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        yield page
    assert not trouble
