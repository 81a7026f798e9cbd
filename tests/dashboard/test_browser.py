"""The dashboard in Chromium."""

import csv
import re

import numpy as np
import onnx
from playwright.sync_api import expect

import intarsia
from intarsia.api.tokens import Role
from intarsia.jobs import CollectiveReport, Progress, ShardingReport
from intarsia_store.queue.routing import SHARED_POOL
from tests.dashboard.browser import watched_page
from tests.dashboard.pages import button, download_of, expect_state, link, workerless_page
from tests.dashboard.plans import chain, plan_of, succeeded_job
from tests.store.samples import CPU_OFFER, claim_next, measurement, submit
from tests.support.graphs import model_of, weights

MARKUP = '<img src="/x" onerror="console.error(1)">&amp;'


def tune(page, *backends):
    page.get_by_label("rows").fill("3")
    page.get_by_label("Threads").fill("1")
    for backend in backends:
        page.get_by_label(backend, exact=True).check()
    button(page, "Start tuning").click()
    expect_state(page, "succeeded")
    return page.url.rpartition("/")[2]


def test_from_an_upload_to_its_partitions_comparison_and_costs(browser, service, tmp_path):
    w = weights(13, 7)
    model = model_of("g (float[rows,13] x) => (float[rows,7] y) { h = MatMul(x, w)  y = Relu(h) }", w=w)
    model.graph.node[0].name = MARKUP
    files = [tmp_path / "<b>dense.onnx", tmp_path / "weights.bin"]
    onnx.save(model, files[0], save_as_external_data=True, location=files[1].name, size_threshold=0)

    with watched_page(browser, service.url) as page:
        page.goto("/")
        link(page, "New job").click()
        page.get_by_label("Choose a model").set_input_files(files)
        expect(page.get_by_text("float32[rows,13]")).to_be_visible()
        options = page.url
        generated = tune(page, "c")
        expect(page.get_by_role("heading", level=1)).to_have_text("<b>dense.onnx")
        x = weights(3, 13)
        y = intarsia.load_plan(download_of(page, button(page, "Download plan")).path()).run({"x": x})["y"]
        np.testing.assert_allclose(y, np.maximum(x @ w, 0), atol=1e-5)

        link(page, "Graph").click()
        page.locator(".box.partition").first.click()
        panel = page.get_by_label("Details")
        for text in (MARKUP, "float32[3,13] · row-major", "Rivals that lost"):
            expect(panel).to_contain_text(text)
        page.reload()  # the address holds the choice
        button(page, "Source").click()
        expect(page.get_by_role("dialog")).to_contain_text("float")
        page.keyboard.press("Escape")
        link(page, "Draw its nodes").click()
        expect(page.locator(".box.node title").first).to_contain_text(MARKUP)
        expect(page.get_by_label("The graph.")).to_be_focused()

        page.goto(options)
        page.get_by_label("rows").fill("3")
        page.get_by_label("Threads").fill("1")
        page.get_by_label("c", exact=True).check()
        button(page, "Estimate").click()
        expect(page.get_by_role("row", name="rows=3")).to_contain_text(re.compile(r"µs.*100%"))
        page.get_by_label("c", exact=True).uncheck()
        runtime = tune(page, "onnxruntime")
        expect(page.get_by_role("row", name="onnxruntime alone")).to_contain_text("µs")
        link(page, "History").click()
        page.get_by_label("Model", exact=True).fill("<B>DENSE")
        page.keyboard.press("Enter")
        expect(page).to_have_url(re.compile("model="))
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        for job in (generated, runtime):
            page.get_by_label(f"Compare job {job[:8]}").check()
        button(page, "Compare two").click()
        expect(page.get_by_role("row", name="Another backend")).to_contain_text(MARKUP)
        expect(page.get_by_role("row", name="backends")).to_contain_text("connxruntime")

        link(page, "Costs").click()
        page.get_by_label("Op", exact=True).fill("MatMul")
        page.get_by_label("Shape").fill("3x13")
        page.get_by_label("Backend").select_option("c")
        button(page, "Search").click()
        expect(page).to_have_url(re.compile("shape=3x13"))
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        expect(page.locator(".chart .point").first).to_be_visible()
        with download_of(page, button(page, "Download CSV")).path().open(newline="") as file:
            rows = list(csv.DictReader(file))
        assert rows and all(row["backend"] == "c" and "MatMul" in row["ops"] for row in rows)
        expect(page.locator("tbody tr")).to_have_count(min(len(rows), 25))

        link(page, "Fleet").click()
        expect(page.get_by_role("row", name="process")).to_contain_text("onnxruntime")


def test_empty_and_error_states_say_what_to_do_next(browser, local_store, tmp_path):
    (tmp_path / "notes.onnx").write_text("not a model")
    with workerless_page(browser, local_store, refusals=(404, 422)) as page:
        for address, advice in {
            "/": "Upload a model here",
            "/#/?state=failed": "Loosen the filters",
            "/#/compare": "Two jobs must have succeeded",
            "/#/costs": "Each job adds what it measures",
            "/#/costs?shape=wide": "Shape: ",
            "/#/fleet": "intarsia worker",
            "/#/jobs/unknown": "There is no job with id 'unknown'",
            "/#/nowhere": "no page at this address",
            "/#/new": "Choose a model",
        }.items():
            page.goto(address)
            expect(page.locator("main")).to_contain_text(advice)
        page.get_by_label("Choose a model").set_input_files(tmp_path / "notes.onnx")
        expect(page.get_by_role("alert")).to_contain_text("export the model again")


def test_a_job_is_followed_cancelled_and_rerun(browser, local_store):
    job = submit(local_store, name=MARKUP)
    with workerless_page(browser, local_store) as page:
        page.goto(f"/#/jobs/{job.id}")
        expect(page.locator(".notice")).to_contain_text("start one with `intarsia worker`")
        local_store.workers.announce("worker", SHARED_POOL, CPU_OFFER)
        claim = claim_next(local_store)
        expect_state(page, "running")
        local_store.tasks.report(claim, Progress(stage="measure", message="timing Conv", done=3, total=9, best_us=1250))
        expect(page.locator(".tiles")).to_contain_text(re.compile(r"1\.25\sms.*3 of 9"))
        button(page, "Cancel").click()
        button(page, "Rerun").click()
        expect_state(page, "queued")
        local_store.tasks.fail(claim_next(local_store), MARKUP, bad_input=True)
        expect(page.get_by_role("alert")).to_contain_text(MARKUP)
        link(page, "Fleet").click()
        expect(page.get_by_role("row", name="The input")).to_contain_text(MARKUP)
    assert local_store.jobs.get(job.id).state == "cancelled"


def test_the_history_sorts_pages_and_marks_a_regression(browser, local_store):
    for number in range(26):
        job = succeeded_job(local_store, latency_us=100.0 + number, backend_versions={"c": "1"})
    succeeded_job(local_store, latency_us=200.0, backend_versions={"c": "2"})
    local_store.costs.record([measurement(backend=MARKUP, flops=100, traffic_bytes=10)], job.id, job.graph_id)
    with workerless_page(browser, local_store) as page:
        page.goto("/")
        link(page, "Latency").click()
        expect(page.locator("tbody tr").first).to_contain_text("100 µs")
        link(page, "Next").click()
        expect(page.locator("tbody tr")).to_contain_text(["125 µs", "200 µs"])
        expect(page.locator("#rows")).to_be_focused()
        link(page, "Trend").first.click()
        expect(page.locator(".notice")).to_contain_text("60% slower after backend c 1 → 2")
        expect(page.locator(".legendtext").last).to_have_text("Regression")
        page.goto("/#/costs")
        expect(page.locator(".legendtext").first).to_have_text(MARKUP)


def test_a_large_sharded_graph_is_explored_by_keyboard_in_the_dark(browser, local_store):
    reduce = {"kind": "all_reduce", "mesh_axis": "x", "source": "P", "target": "R", "cost_source": "modelled"}
    figures = dict.fromkeys(["memory_bytes", "compute_us", "communication_us", "search_cost_us", "search_gap"], 1)
    sharding = ShardingReport(
        mesh="x=2",
        transport="turns",
        placements={"t50": "P"},
        collectives=[CollectiveReport(tensor="t50", nbytes=512, cost_us=7, readers=["n51"], **reduce)],
        links={},
        search_seconds=1,
        **figures,
    )
    job = succeeded_job(local_store, plan_of(chain(400)), sharding=sharding, latency_us=None, spread_us=None)
    with workerless_page(browser, local_store) as page:
        page.goto(f"/#/jobs/{job.id}")
        expect(page.get_by_role("row", name="all reduce")).to_contain_text("modelled")
        button(page, "Dark theme").press("Enter")
        expect(page.locator("body")).to_have_css("background-color", "rgb(18, 20, 23)")
        link(page, "Graph").press("Enter")
        expect(page.locator(".box.group")).to_have_count(8)
        page.get_by_label("The graph.").focus()
        for key in ("ArrowDown", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        expect(page.locator(".box.partition")).to_have_count(50)
        expect(page.locator(".box.collective")).to_contain_text("all reduce along x")

        scene = page.locator(".canvas > svg > g")
        for key in ("+", "Shift+ArrowDown"):
            expect(scene).to_have_attribute("transform", re.compile("scale"))
            before = scene.get_attribute("transform")
            page.get_by_label("The graph.").press(key)
            expect(scene).not_to_have_attribute("transform", before)
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Details")).to_contain_text("float32[1,8,4,4] · row-major · P")

        page.keyboard.press("/")
        page.keyboard.type("n399")
        expect(page.get_by_label("Details")).to_contain_text("1 node found")
        page.keyboard.press("Enter")
        expect(page.locator(".box.selected")).to_contain_text("Partitions 351 to 400")


def test_a_token_is_asked_for_and_its_role_is_kept_to(browser, local_store):
    job = succeeded_job(local_store)
    _, secret = local_store.tokens.create(Role.READ)
    with workerless_page(browser, local_store, refusals=(401, 403), require_token=True) as page:
        page.goto(f"/#/jobs/{job.id}")
        page.get_by_label("Token").fill("mistyped")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
        page.get_by_label("Token").fill(f" {secret} ")
        page.keyboard.press("Enter")
        button(page, "Download plan").click()
        expect(page.get_by_role("alert")).to_contain_text("role submit")
        assert secret not in page.evaluate("document.cookie + JSON.stringify(localStorage) + location")
        button(page, "Sign out").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_costs_are_set_beside_their_predictions(browser, local_store):
    job = succeeded_job(local_store)
    rows = [measurement(f"k{n}", cost_us=10.0 * n, ops="Relu", shapes=[[1000 * n]] * 2) for n in range(1, 13)]
    local_store.costs.record(rows, job.id, job.graph_id)
    with workerless_page(browser, local_store) as page:
        page.goto("/#/costs")
        link(page, "Predictions").click()
        expect(page.locator(".chart .scatterlayer .point")).to_have_count(12)
        expect(page.get_by_role("row", name="1 thread, fp32")).to_contain_text("%")
