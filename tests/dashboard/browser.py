"""Chromium, watched for anything that a page must never do."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.store.waiting import PATIENCE_SECONDS

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        # Playwright's own flags turn off Chromium's background networking and updates.
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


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
