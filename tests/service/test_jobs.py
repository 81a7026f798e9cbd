import httpx2
import pytest

from intarsia.api.jobs import SucceededJob
from intarsia.errors import BadInputError
from intarsia.jobs import Progress
from intarsia_service.listener import listen, url_of
from intarsia_service.server import serving
from intarsia_store.queue.routing import SHARED_POOL
from tests.service.models import dense_model
from tests.service.problems import problem_detail
from tests.store.samples import CPU, CPU_OFFER, GPU, GPU_OFFER, claim_next, finish, submit, take_messages


@pytest.fixture
def graph_id(http):
    return http.post("/v1/graphs", content=dense_model()).json()["id"]


def succeed(store, claim, folder, **fields):
    (folder / "stored").write_bytes(b"the plan")
    store.tasks.succeed(claim, finish(**fields), store.blobs.add(folder / "stored"))


def test_a_job_from_submission_to_its_plan(http, client, store, graph_id, tmp_path):
    accepted = http.post("/v1/jobs", json={"graph_id": graph_id, "dims": {"n": 2}, "budget": 5})
    job_id = accepted.json()["id"]
    assert (accepted.status_code, accepted.json()["state"]) == (202, "queued")
    assert "'queued'" in problem_detail(http.get(f"/v1/jobs/{job_id}/plan"), 409)

    claim = claim_next(store)
    assert (claim.options.dims, claim.options.budget) == ({"n": 2}, 5)
    succeed(store, claim, tmp_path)

    job = http.get(accepted.headers["location"]).json()
    assert job.items() >= {"id": job_id, "state": "succeeded", **finish().result.model_dump(mode="json")}.items()
    assert isinstance(client.job(job_id), SucceededJob)
    client.download_plan(job_id, tmp_path / "saved")
    assert (tmp_path / "saved").read_bytes() == b"the plan"
    assert "already succeeded" in problem_detail(http.post(f"/v1/jobs/{job_id}/cancel"), 409)


def test_a_failed_job_has_its_error(client, store, graph_id):
    job = client.submit(graph_id)
    store.tasks.fail(claim_next(store), "pass --dim n=1", bad_input=True)
    failed = client.wait(job.id)
    assert (failed.state, failed.error, failed.bad_input) == ("failed", "pass --dim n=1", True)


def test_events_arrive_while_the_job_runs_and_can_be_resumed(http, client, store, graph_id):
    job = client.submit(graph_id)
    path = f"/v1/jobs/{job.id}/events"
    with http.sse(path) as source:
        events = iter(source)
        assert next(events).json() == {"state": "queued"}
        assert "no live worker can serve this job: none is running" in next(events).json()["message"]
        store.tasks.report(claim_next(store), Progress(stage="measure", message="a\n\nevent: forged", done=1, total=2))
        running, progress = next(events), next(events)
        assert (running.json()["state"], progress.event) == ("running", "progress")
        assert progress.json()["message"] == "a\n\nevent: forged"
        client.cancel(job.id)
        (last,) = events

    for after, expected in [(progress, [{"state": "cancelled"}]), (last, [])]:
        with http.sse(path, headers={"Last-Event-ID": after.id}) as source:
            assert [event.json() for event in source] == expected


def test_an_idempotency_key_makes_one_job(client, http, store, graph_id):
    assert client.submit(graph_id, idempotency_key="once").id == client.submit(graph_id, idempotency_key="once").id
    assert len(list(client.jobs())) == 1
    changed = http.post("/v1/jobs", json={"graph_id": graph_id, "threads": 1}, headers={"Idempotency-Key": "once"})
    assert "send a new key" in problem_detail(changed, 409)


def test_a_job_that_cannot_start_is_refused_by_field(http, client, store, graph_id):
    def refusal(**fields):
        return problem_detail(http.post("/v1/jobs", json={"graph_id": graph_id} | fields), 422)

    assert refusal(device="cuda").startswith("device: no CUDA GPU")
    store.workers.announce("worker", SHARED_POOL, CPU_OFFER)
    assert "(no driver); pass --device cpu" in refusal(device="cuda")
    assert refusal(backends=["tvm"]).startswith("backends: there is no backend named 'tvm'")
    assert refusal(graph_id="absent").startswith("graph_id: ")
    assert refusal(inputs="0" * 64).startswith("inputs: ")
    assert refusal(threads=0).startswith("threads: ")
    assert refusal(dims={"n": -1}).startswith("dims.n")
    assert refusal(bugdet=1).startswith("bugdet: ")
    assert list(client.jobs()) == []


def test_a_job_goes_to_the_gpu_by_default(client, store, graph_id):
    store.workers.announce("cpu worker", SHARED_POOL, CPU_OFFER)
    store.workers.announce("gpu worker", SHARED_POOL, GPU_OFFER)
    client.submit(graph_id)
    assert take_messages(store, CPU) == []
    assert take_messages(store, GPU) != []


def test_lists_are_newest_first_filtered_and_paged(client, store, graph_id):
    ids = [client.submit(graph_id).id for _ in range(3)]
    other = submit(store)
    client.cancel(ids[1])
    assert [job.id for job in client.jobs(limit="2")] == [other.id, *reversed(ids)]
    assert [job.id for job in client.jobs(graph_id=graph_id, state="queued")] == [ids[2], ids[0]]
    with pytest.raises(BadInputError, match="cursor"):
        list(client.jobs(cursor="x"))


def test_layouts_by_graph_tensor_device_and_job(client, store, graph_id, tmp_path):
    store.workers.announce("worker", SHARED_POOL, CPU_OFFER)
    first = client.submit(graph_id)
    succeed(store, claim_next(store), tmp_path, tensor="a/b:0 &c")
    second = submit(store)
    succeed(store, claim_next(store), tmp_path, tensor="other")

    def tensors(**filters):
        return [layout.tensor for layout in client.layouts(**filters)]

    assert tensors(graph_id=graph_id) == tensors(job_id=first.id) == tensors(tensor="a/b:0 &c") == ["a/b:0 &c"]
    assert tensors(job_id=second.id, device=CPU.fingerprint) == ["other"]
    assert (len(tensors(device="cpu")), tensors(device="cuda")) == (2, [])


def test_an_unknown_job_is_not_found_on_any_route(http):
    for method, suffix in [("GET", ""), ("GET", "/events"), ("GET", "/plan"), ("POST", "/cancel")]:
        assert "no job with id 'absent'" in problem_detail(http.request(method, f"/v1/jobs/absent{suffix}"), 404)


def test_a_client_that_leaves_in_the_middle_of_a_stream_is_no_error(store, caplog):
    job = submit(store)
    claim = claim_next(store)
    for _ in range(50):
        store.tasks.report(claim, Progress(stage="measure", message="more"))
    with (
        listen("127.0.0.1", 0) as listener,
        serving(store, SHARED_POOL, listener),
        httpx2.Client(base_url=url_of(listener), trust_env=False) as http,
    ):
        for _ in range(30):
            with http.sse(f"/v1/jobs/{job.id}/events") as events:
                next(iter(events))
    assert "Traceback" not in caplog.text
