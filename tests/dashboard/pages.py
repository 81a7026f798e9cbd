"""A page of a service that has no worker, and the ways in which a user finds things on it."""

from contextlib import contextmanager

from playwright.sync_api import expect

from intarsia_service.listener import listen, url_of
from intarsia_service.server import serving
from intarsia_store.queue.routing import SHARED_POOL
from tests.dashboard.browser import watched_page

PHONE = {"viewport": {"width": 390, "height": 760}, "has_touch": True, "is_mobile": True}


@contextmanager
def workerless_service(store, require_token=False):
    with listen("127.0.0.1", 0) as listener, serving(store, SHARED_POOL, listener, require_token=require_token):
        yield url_of(listener)


@contextmanager
def workerless_page(browser, store, refusals=(), require_token=False, **options):
    with workerless_service(store, require_token) as url, watched_page(browser, url, refusals, **options) as page:
        yield page


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def download_of(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value


def expect_state(page, state):
    expect(page.locator("h1 + p .badge")).to_have_text(state)
