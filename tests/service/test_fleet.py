from dataclasses import replace

from prometheus_client.parser import text_string_to_metric_families

from intarsia_store.errors import StoreUnavailableError
from intarsia_store.queue.routing import SHARED_POOL
from tests.service.problems import problem_detail
from tests.store.samples import CPU_OFFER, GPU, claim_next, offer_of, submit


def scrape(http):
    families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
    return {(each.name, *sorted(each.labels.values())): each.value for family in families for each in family.samples}


def test_mixed_cards_need_a_model(http, store):
    graph_id = store.jobs.cancel(submit(store).id).graph_id
    small, large = (replace(GPU, model=name) for name in ("NVIDIA A10", "NVIDIA A100"))
    for card in (small, large):
        store.workers.announce(card.model, SHARED_POOL, offer_of(card))
    ambiguous = http.post("/v1/jobs", json={"graph_id": graph_id})
    assert "choose --device-model from: 'NVIDIA A10', 'NVIDIA A100'" in problem_detail(ambiguous, 422)
    job = http.post("/v1/jobs", json={"graph_id": graph_id, "device_model": "nvidia a10"}).json()
    assert (job["device_name"], claim_next(store, large)) == ("NVIDIA A10", None)
    assert claim_next(store, small).job_id == job["id"]


def test_a_full_queue_takes_no_new_job_but_answers_a_retry(http, store, monkeypatch):
    monkeypatch.setattr("intarsia_service.submission.MAX_QUEUED_JOBS", 2)
    first = submit(store)

    def post(key):
        return http.post("/v1/jobs", json={"graph_id": first.graph_id}, headers={"Idempotency-Key": key})

    assert post("a").json()["id"] == post("a").json()["id"]
    assert "wait, or cancel some" in problem_detail(post("b"), 429)
    store.jobs.cancel(first.id)
    assert post("b").status_code == 202


def test_workers_queues_and_metrics_agree(http, store):
    odd = replace(GPU, model='a "card"}\n1')
    store.workers.announce("worker", SHARED_POOL, CPU_OFFER)
    store.workers.announce("broken", SHARED_POOL, offer_of(odd), fault="it is on fire")
    running, _ = submit(store), submit(store)
    claim_next(store)
    workers = {each["id"]: (each["job_id"], each["fault"]) for each in http.get("/v1/workers").json()["items"]}
    assert workers == {"worker": (running.id, None), "broken": (None, "it is on fire")}
    queues = {each["device"]: (each["queued"], each["running"]) for each in http.get("/v1/queues").json()["items"]}
    assert queues == {"Test CPU": (0, 1), "any": (1, 0)}

    before = scrape(http)
    http.get("/v1/jobs/absent")
    metrics = scrape(http)
    expected = {
        ("intarsia_database_up",): 1,
        ("intarsia_jobs", "queued"): 1,
        ("intarsia_jobs", "failed"): 0,
        ("intarsia_tasks", "Test CPU", "running"): 1,
        ("intarsia_workers", "Test CPU", "busy"): 1,
        ("intarsia_workers", odd.model, "out_of_service"): 1,
    }
    assert metrics.items() >= expected.items()
    not_found = ("intarsia_request_seconds_count", "404", "get_job")
    assert metrics[not_found] == before.get(not_found, 0) + 1


def test_metrics_outlast_the_database(http, store, monkeypatch):
    def refuse():
        raise StoreUnavailableError("cannot use the database at some-host")

    monkeypatch.setattr(store.database, "read", refuse)
    assert scrape(http)["intarsia_database_up",] == 0
    assert http.get("/healthz").status_code == 200
    assert problem_detail(http.get("/readyz"), 503).startswith("the database does not answer")
    assert "some-host" not in http.get("/readyz").text
