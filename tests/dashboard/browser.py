"""Chromium, watched for anything that a page must never do."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.store.waiting import PATIENCE_SECONDS
from tests.support.programs import program

expect.set_options(timeout=PATIENCE_SECONDS * 1000)

# Without these, Chromium calls its maker's hosts as it starts.
QUIET_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def chromium():
    executable = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=QUIET_FLAGS)


@contextmanager
def watched_page(browser, url, refusals=(), **options):
    """Fails on a console error or a request to another host. Chromium logs each refusal, so name those expected."""
    faults = []

    def on_console(message):
        if message.type == "error" and not any(f"status of {status}" in message.text for status in refusals):
            faults.append(message.text)

    with browser.new_context(base_url=url, **options) as context:
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        context.on("request", lambda request: request.url.startswith(f"{url}/") or faults.append(request.url))
        context.on("console", on_console)
        context.on("weberror", lambda error: faults.append(error.error.stack))
        try:
            yield context.new_page()
        finally:
            assert faults == []
