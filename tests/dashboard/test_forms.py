"""Starting jobs in Chromium: once, and without losing what was typed."""

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from intarsia_store.job_search import JobQuery
from intarsia_store.queue.routing import SHARED_POOL
from tests.dashboard.pages import button, expect_state, link, workerless_page
from tests.store.samples import CPU_OFFER, GPU_OFFER, claim_next, submit
from tests.support.graphs import model_of

OUTER_SUM = "g (float[batch,1] x, float[1,seq] z) => (float[batch,seq] y) { y = Add(x, z) }"


def jobs_of(store):
    return store.jobs.find(JobQuery()).items


def double_click(page, control, between):
    """The second click comes once the page has changed under the pointer."""
    control.hover()
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        between()


def test_a_double_click_acts_once_and_a_rerun_keeps_every_option(browser, local_store):
    job = submit(local_store, fresh=True, threads=3)
    with workerless_page(browser, local_store) as page:
        page.goto(f"/#/jobs/{job.id}")
        button(page, "Cancel").click()
        double_click(page, button(page, "Rerun"), lambda: expect_state(page, "queued"))
        button(page, "Cancel").dispatch_event("click", {"detail": 2})  # wherever the layout has put it
        double_click(page, button(page, "Cancel"), lambda: expect_state(page, "cancelled"))
        button(page, "Rerun").dispatch_event("click", {"detail": 2})
        link(page, "History").click()
        expect(page.locator("tbody .badge")).to_have_text(["cancelled", "cancelled"])
    assert [each.options for each in jobs_of(local_store)] == [job.options] * 2


@pytest.mark.usefixtures("long_leases")
def test_the_form_spells_out_sizes_refuses_in_place_and_keeps_what_was_typed(browser, local_store, tmp_path):
    store, model, sample, notes = local_store, tmp_path / "sum.onnx", tmp_path / "eight.npz", tmp_path / "notes.npz"
    onnx.save(model_of(OUTER_SUM), model)
    np.savez(sample, x=np.ones((8, 1), np.float32))
    notes.write_text("no arrays")
    for name, offer in (("cpu", CPU_OFFER), ("gpu", GPU_OFFER)):
        store.workers.announce(name, SHARED_POOL, offer)
    with workerless_page(browser, store, refusals=(422,)) as page:
        batch, seq, alert = page.locator("#dim-0"), page.locator("#dim-1"), page.get_by_role("alert")
        start, samples = button(page, "Start tuning"), page.get_by_label("Sample inputs")

        page.goto("/#/new")
        page.get_by_label("Choose a model").set_input_files(model)
        expect(batch).to_have_accessible_description("One size: 1, unless you give another")
        for text, reading, valid in [
            ("0", "must be 1 or more", False),
            ("1,000", "write a thousand as 1000", False),
            ("1, 500,1", "2 sizes: 1 and 500", True),
            ("0..512", "Every size from 0 to 512", True),
            ("9..2", "from its lower end to its upper end", False),
            ("2*batch+1", "Follows 2 \u00d7 batch + 1, up to 3", True),
            ("batch-1", "must be 1 or more", False),
            ("seq+1", "cannot follow from itself", False),
            ("1.5", "Write a size (8)", False),
            ("9999999999", "at most 2,147,483,647", False),
        ]:
            seq.fill(text)
            expect(page.locator("#reading-1")).to_contain_text(reading)
            assert seq.evaluate("field => field.validity.valid") == valid, text

        batch.fill("1000000")
        seq.fill("1000000")
        start.click()
        expect(alert).to_contain_text("float32[1000000,1000000], over the limit")
        seq.fill("3, 5")
        expect(alert).to_have_count(0)
        samples.set_input_files(notes)
        expect(alert).to_contain_text("Cannot use “notes.npz”")
        samples.set_input_files(sample)
        expect(page.locator("#reading-0")).to_contain_text("The samples have 8")
        batch.clear()
        page.get_by_label("Threads").fill("3")
        page.reload()
        page.get_by_label("Device").select_option("Test CPU")
        page.get_by_label("Precision").select_option("tf32")
        start.click()
        expect(alert).to_contain_text("only a CUDA device has tf32; choose another Precision, or a GPU under Device.")
        page.get_by_label("Precision").select_option("fp16")
        page.get_by_label("onnxruntime").check()
        assert jobs_of(store) == []

        def expect_the_form_as_typed():
            expect(batch).to_have_accessible_description("One size: 8, as in the samples")
            expect(seq).to_have_value("3, 5")
            expect(page.get_by_label("Threads")).to_have_value("3")
            expect(page.get_by_label("Precision")).to_have_value("fp16")
            expect(page.get_by_label("onnxruntime")).to_be_checked()

        start.dblclick()
        expect_state(page, "queued")
        (job,) = jobs_of(store)
        assert (job.options.dims, job.options.threads, job.graph_name) == ({"seq": [3, 5]}, 3, "sum.onnx")
        page.go_back()
        expect_the_form_as_typed()

        store.jobs.cancel(job.id)
        pinned = job.options.model_copy(update={"pins": {"op:Add": "c"}})
        failed = store.jobs.submit(job.graph_id, pinned, SHARED_POOL, "cpu")
        store.tasks.fail(claim_next(store), "the model is odd; check the sizes given with --dim", bad_input=True)
        page.goto(f"/#/jobs/{failed.id}")
        expect(alert).to_contain_text("The model is odd; check the sizes under Dimensions.")
        link(page, "Tune this model with other options").click()
        expect_the_form_as_typed()
        start.click()
        expect_state(page, "queued")
        assert jobs_of(store)[0].options == pinned

        page.go_back()
        np.savez(tmp_path / "two.npz", x=np.ones((2, 1), np.float32))
        samples.set_input_files(tmp_path / "two.npz")
        expect(batch).to_have_accessible_description("Every size from 2 to 8, as in the samples")
        batch.fill("1 .. 16")
        seq.fill("2*batch")
        page.get_by_label("State").fill(" x=y \n")
        start.click()
        expect_state(page, "queued")
        ranged = jobs_of(store)[0].options
        assert (ranged.dims, ranged.state, len(ranged.inputs)) == ({"batch": "1..16", "seq": "2*batch"}, ["x=y"], 2)


def test_a_broken_module_leaves_the_upload_box_and_leaving_ends_an_upload(browser, local_store, tmp_path):
    (tmp_path / "broken.mlir").write_text("module { func.func @main(")
    with workerless_page(browser, local_store, refusals=(422,)) as page:
        page.goto("/#/new")
        page.get_by_label("Choose a model").set_input_files(tmp_path / "broken.mlir")
        expect(page.get_by_role("alert")).to_contain_text("StableHLO")
        page.route("**/v1/graphs?*", lambda route: None)  # the upload never gets its answer
        with page.expect_request("**/v1/graphs?*"):
            page.get_by_label("Choose a model").set_input_files(tmp_path / "broken.mlir")
        with page.expect_event("requestfailed", lambda request: request.method == "POST"):
            link(page, "Fleet").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Fleet")
