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
IS_IN_SIGHT = """(item) => {
    const { x, y, width, height } = item.getBoundingClientRect();
    return item.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}"""
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}


@contextmanager
def chromium():
    """Give a headless browser."""
    program = require("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        yield browser
        browser.close()


@contextmanager
def opened(browser, path, fragment="", **options):
    """Give the page of a file. It must ask for no other, and raise no error or dialog."""
    trouble = []
    with browser.new_context(offline=True, **options) as context:
        page = context.new_page()
        page.on("request", lambda r: r.url == path.as_uri() or trouble.append(r.url))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri() + (fragment and f"#{fragment}"))
        yield page
    assert not trouble


def column(page, number):
    """Return the texts in a column of the table of tensors."""
    return page.locator(f"#tensors td:nth-child({number})").all_text_contents()


def is_in_sight(locator):
    """Tell whether an element's middle can be seen without scrolling."""
    return locator.evaluate(IS_IN_SIGHT)


def is_whole(locator):
    """Tell whether an element's text fits it, and nothing around it cuts off its sides."""
    return locator.evaluate("""(item) => {
        const { left, right, width } = item.getBoundingClientRect();
        for (let outer = item.parentElement; outer; outer = outer.parentElement) {
            const frame = outer.getBoundingClientRect();
            if (left < frame.left - 1 || right > frame.right + 1) return false;
        }
        return width > 0 && item.scrollWidth <= item.clientWidth + 1;
    }""")
