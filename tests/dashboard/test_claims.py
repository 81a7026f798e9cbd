"""What the dashboard says is so, in Chromium."""

import csv
import re

import pytest
from playwright.sync_api import expect

from intarsia.api.tokens import Role
from intarsia.jobs.explanation import Rival
from intarsia_store.job_search import JobQuery
from intarsia_store.queue.routing import SHARED_POOL
from tests.dashboard.browser import watched_page
from tests.dashboard.pages import button, download_of, expect_state, link, workerless_page, workerless_service
from tests.dashboard.plans import chain, partition, plan_of, sized_job, succeeded_job
from tests.dashboard.proxy import prefix_proxy
from tests.store.samples import CPU_OFFER, claim_next, measurement, submit

DISTURBED = "Other work disturbed the race; with the device idle, --fresh may find a faster plan."


@pytest.mark.parametrize("settings", ["postgresql+redis"], indirect=True)
def test_behind_a_proxy_an_outage_and_a_revoked_token_are_told_and_outlived(browser, long_leases, store):
    done = succeeded_job(store, name="Über net.onnx")
    store.workers.announce("worker", SHARED_POOL, CPU_OFFER)
    job = submit(store)
    claim_next(store)
    token, secret = store.tokens.create(Role.SUBMIT)
    with (
        workerless_service(store, require_token=True) as url,
        prefix_proxy(url) as proxy,
        watched_page(browser, proxy.url, refusals=(401, 502)) as page,
    ):
        alerts, main = page.get_by_role("alert"), page.locator("main")
        page.goto(f"{proxy.url}/")
        page.get_by_label("Token").fill(secret)
        button(page, "Sign in").click()
        expect(link(page, "Über net.onnx")).to_be_visible()
        for address, text in [("/", "Every tuning job"), ("/fleet", "1 busy"), (f"/jobs/{job.id}", "Running for")]:
            page.goto(f"{proxy.url}/#{address}")
            expect(main).to_contain_text(text)
            proxy.down = True
            expect(alerts).to_contain_text("may be out of date. The service does not answer")
            proxy.down = False
            expect(alerts).to_have_count(0)

        proxy.down = True
        button(page, "Cancel").click()
        button(page, "Sign out").click()
        expect(alerts).to_contain_text(["You are still signed in", "out of date", "does not answer"])
        proxy.down = False
        expect(alerts).to_have_count(0)
        expect(main).to_contain_text("answers again")
        proxy.down = True
        link(page, "Fleet").click()
        expect(main).to_contain_text("This view did not load")
        proxy.down = False
        expect(main).to_contain_text("Recent failures")

        store.tokens.revoke(token.id)
        page.get_by_label("Token").fill(store.tokens.create(Role.SUBMIT)[1])
        button(page, "Sign in").click()
        expect(main).to_contain_text("Recent failures")

        page.goto(f"{proxy.url}/#/jobs/{done.id}")
        plan = download_of(page, button(page, "Download plan"))
        assert plan.suggested_filename == f"Über-net-{done.id[:8]}.plan"
        proxy.loses_a_post = True
        button(page, "Rerun").click()
        expect(main).to_contain_text("Try once more")
        button(page, "Rerun").click()
        expect_state(page, "queued")
    assert len(store.jobs.find(JobQuery()).items) == 3


def test_every_view_says_which_size_it_shows_and_offers_the_others(browser, local_store):
    first, second = sized_job(local_store, {1: 10, 4: 40}), sized_job(local_store, {8: 90, 1: 11})
    ranged = sized_job(local_store, {2: 20, 32: 300}, bands=[(1, 4), (5, 64)], notes=[f"With batch=5..64: {DISTURBED}"])
    with workerless_page(browser, local_store) as page:
        main, tiles = page.locator("main"), page.locator(".tiles")
        page.goto(f"/#/jobs/{ranged.id}")
        expect(tiles).to_contain_text("20.0 µs")
        expect(page.locator(".notice")).to_have_count(0)
        page.get_by_label("Size").select_option(label="batch=5..64, timed at batch=32")
        expect(tiles).to_contain_text(re.compile(r"300\sµs.*1\.10"))
        expect(page.locator(".notice")).to_contain_text("disturbed the race")
        link(page, "Graph").click()
        page.locator(".box.partition", has_text="300 µs").click()
        expect(page.get_by_label("Details")).to_contain_text("300 µs, measured · 100% of the plan")
        link(page, "Draw its nodes").click()
        expect(page.locator(".box.node")).to_have_count(2)
        expect(page.get_by_label("Size")).to_have_value("1")
        link(page, "Trend").click()
        expect(page.locator(".chart .scatterlayer .point")).to_have_count(1)
        page.get_by_label("Size").select_option(label="Every size")
        expect(page.locator(".chart .scatterlayer .point")).to_have_count(6)
        expect(page.locator(".ytitle")).to_contain_text("log scale")

        page.goto(f"/#/compare?a={first.id}&b={second.id}")
        expect(page.get_by_role("row", name="dim batch")).to_contain_text("1, 48, 1")
        expect(tiles).to_contain_text(re.compile(r"10\.0\sµs.*11\.0\sµs"))  # the size that they share
        expect(main).not_to_contain_text("sizes differ")
        page.get_by_label("Size after").select_option(label="batch=8")
        expect(main).to_contain_text("one plan was timed at batch=1, and the other at batch=8")
        button(page, "Swap").click()
        expect(tiles).to_contain_text(re.compile(r"90\.0\sµs.*10\.0\sµs"))


def test_a_comparison_names_only_what_moved_and_doubtful_timings_are_flagged(browser, local_store):
    stayed, moved = [f"n{i}" for i in range(2)], [f"n{i}" for i in range(2, 14)]
    rival = Rival(
        backend="openvino",
        rule_name="openvino",
        nodes=stayed,
        layouts={},
        cost_key="k",
        outcome="unmeasured",
        cost_us=None,
        margin_us=None,
        reason="",
    )
    split = [partition(*stayed, rivals=[rival]), partition(*moved, backend="onnxruntime", cost_us=7900)]
    before = succeeded_job(local_store, plan_of(chain(14), [partition(*stayed, *moved)]))
    figures = {"latency_us": 392.0, "predicted_us": 7910.0, "notes": [DISTURBED]}
    after = succeeded_job(local_store, plan_of(chain(14), split), **figures)
    warning = re.compile(r"disturbed the race; choose Measure afresh.*add up to 7\.91\sms.* ran in 392\sµs")
    with workerless_page(browser, local_store) as page:
        page.goto(f"/#/compare?a={before.id}&b={after.id}")
        expect(page.locator(".notice")).to_contain_text(warning)
        row = page.get_by_role("row", name="Another backend")
        button(row, "Show all 12").click()
        expect(row.get_by_text(", ".join(moved), exact=True)).to_be_visible()
        row.get_by_role("link").last.click()
        expect(page.locator(".box.selected")).to_contain_text("onnxruntime")
        expect(page.locator(".notice")).to_contain_text(warning)
        expect(page.get_by_label("Details")).to_contain_text("measured but unreliable")
        page.get_by_label("Find a node").fill("x ")  # an input, which no node writes
        page.keyboard.press("Enter")
        expect(page.get_by_label("Details")).to_contain_text("Not timed: a job times only the likeliest rivals")


def test_the_trend_follows_its_table_and_blames_only_a_backend_that_ran(browser, local_store):
    job = succeeded_job(local_store, latency_us=100.0, backend_versions={"c": "1", "openvino": "1"})
    succeeded_job(local_store, latency_us=150.0, backend_versions={"c": "1", "openvino": "2"})
    with workerless_page(browser, local_store) as page:
        page.goto(f"/#/?graph={job.graph_id}")
        expect(page.get_by_role("img", name="2 jobs, with 0 regressions")).to_be_visible()
        succeeded_job(local_store, latency_us=300.0, backend_versions={"c": "2", "openvino": "3"})
        expect(page.get_by_role("img", name="3 jobs, with 1 regression")).to_be_visible()
        expect(page.locator(".notice")).to_contain_text("100% slower after backend c 1 → 2. ")


def test_typed_filters_reach_the_csv_file_and_outlast_a_sort(browser, local_store):
    job = succeeded_job(local_store)
    rows = [measurement("a", ops="Conv+Relu"), measurement("b", ops="MatMul")]
    local_store.costs.record(rows, job.id, job.graph_id)
    with workerless_page(browser, local_store, refusals=(422,)) as page:
        page.goto("/#/costs")
        page.get_by_label("Shape").fill("wide")
        button(page, "Download CSV").click()
        expect(page.get_by_role("alert")).to_have_text(re.compile(r"^Shape: give whole numbers, as in 1.64.56.56\.$"))
        page.get_by_label("Shape").clear()
        page.get_by_label("Op", exact=True).fill("Conv + Relu ")
        with download_of(page, button(page, "Download CSV")).path().open(newline="") as file:
            assert [row["ops"] for row in csv.DictReader(file)] == ["Conv+Relu"]
        expect(page.locator("tbody tr")).to_have_count(1)

        link(page, "History").click()
        page.get_by_label("Model", exact=True).fill(job.id[:8])
        link(page, "Latency").click()
        expect(page.locator("th[aria-sort]")).to_have_text("Latency")
        expect(page.get_by_label("Model", exact=True)).to_have_value(job.id[:8])
        expect(page.locator("tbody tr")).to_have_count(1)
