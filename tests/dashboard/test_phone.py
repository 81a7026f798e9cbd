"""The dashboard on a narrow touch screen."""

import re

from playwright.sync_api import expect

from tests.dashboard.pages import PHONE, workerless_page
from tests.dashboard.plans import chain, plan_of, succeeded_job
from tests.store.samples import measurement

OFF_SCREEN = "[...document.querySelectorAll('td')].filter((cell) => cell.getBoundingClientRect().right > 390).length"


def swipe(page, *fingers):
    """Each finger is `(x, y, right, down)`."""
    screen = page.context.new_cdp_session(page)
    for step in range(9):
        points = [{"x": x + right * step / 8, "y": y + down * step / 8} for x, y, right, down in fingers]
        screen.send("Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": points})
    screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def middle_of(element):
    element.evaluate("each => each.scrollIntoView({block: 'center'})")
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_tables_fit_a_tap_shows_its_panel_a_pinch_zooms_and_a_swipe_scrolls(browser, local_store):
    first, job = succeeded_job(local_store), succeeded_job(local_store, plan_of(chain(12)), latency_us=120.0)
    local_store.costs.record([measurement()], job.id, job.graph_id)
    with workerless_page(browser, local_store, **PHONE) as page:
        for address, column in {
            "/": "Speed-up",
            "/costs": "Time",
            f"/compare?a={first.id}&b={job.id}": "Change",
            f"/jobs/{job.id}": "Share",
        }.items():
            page.goto(f"/#{address}")
            expect(page.locator(f"td[data-label='{column}']").first).to_be_visible()
            assert page.evaluate(OFF_SCREEN) == 0, address

        page.goto(f"/#/jobs/{job.id}/graph")
        page.locator(".box.partition").first.tap()
        expect(page.get_by_text("Backend", exact=True)).to_be_in_viewport()
        page.get_by_label("Close the partition").tap()
        x, y = middle_of(page.locator(".canvas"))
        swipe(page, (x - 30, y, -60, 0), (x + 30, y, 60, 0))
        expect(page.locator(".canvas > svg > g")).to_have_attribute("transform", re.compile(r"scale\([12]\.\d"))

        for address, surface in ((f"/jobs/{job.id}/graph", ".canvas"), (f"/?graph={job.graph_id}", ".nsewdrag")):
            page.goto(f"/#{address}")
            x, y = middle_of(page.locator(surface))
            before = page.evaluate("scrollY")
            swipe(page, (x, y, 0, -120))
            page.wait_for_function("before => scrollY > before", arg=before)
