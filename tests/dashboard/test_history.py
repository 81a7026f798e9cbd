import csv
from dataclasses import replace
from datetime import UTC, datetime

from intarsia.api.cost_csv import cost_lines
from intarsia.api.costs import StoredCost
from intarsia.api.graphs import GraphManifest
from intarsia.api.history import Setup
from intarsia.jobs import JobOptions
from intarsia_service.history.comparison import ComparedPlan, compare
from intarsia_service.history.trend import latency_points
from intarsia_store.all_pages import every_row
from intarsia_store.costs import CostQuery
from intarsia_store.job_search import JobQuery
from intarsia_store.latencies import Finished
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from tests.dashboard.plans import chain, partition, plan_of, sized_job, succeeded_job
from tests.store.samples import CPU, CPU_OFFER, GPU, measurement, submit

NOW = datetime.now(UTC)


def finished(latency_us, driver="580", version="1", unused="1", spread_us=1, **options):
    device = replace(GPU, details={"driver": driver})
    setup = Setup(device=device, threads=1, precision="fp32", backend_versions={"cupy": version, "cudnn": unused})
    return Finished("id", NOW, latency_us, spread_us, JobOptions(**options), setup)


def test_only_a_clear_slowdown_after_a_change_is_a_regression():
    cases = [
        (finished(100), False, []),
        (finished(130), False, []),
        (finished(900, backends=["cudnn"], driver="590"), False, []),  # another series
        (finished(160, driver="590", fresh=True), True, ["driver"]),
        (finished(164, driver="590", version="2"), False, ["backend cupy"]),
        (finished(200, driver="590", version="3", spread_us=90), False, ["backend cupy"]),
        (finished(90, driver="595", version="3"), False, ["driver"]),
        (finished(300, driver="595", version="3", unused="2"), False, []),
    ]
    points = latency_points((job for job, *_ in cases), lambda point: {"cupy"})
    assert [(p.regression, [change.what for change in p.changes]) for p in points] == [case[1:] for case in cases]


def compared(store, job, size=0):
    return ComparedPlan(job, size, store.explanation(job.id, size).partitions)


def test_a_comparison_names_each_kind_of_move(home):
    before = [partition("n0"), partition("n1"), partition("n2"), partition("n3"), partition("n4"), partition("n5")]
    after = [
        partition("n0"),
        partition("n1", "n2", cost_us=12),
        partition("n3", backend="onnxruntime", cost_us=40),
        partition("n4", schedule={"rows": 4}, cost_us=9),
        partition("n5", cost_us=10.5),
        partition("n6", cost_us=2),
    ]
    with open_store(Settings.embedded(home)) as store:
        first = compared(store, succeeded_job(store, plan_of(chain(6), before)))
        second = compared(store, succeeded_job(store, plan_of(chain(7), after), latency_us=100.0, threads=2))
    found = compare(first, second)
    moves = [(move.kind, move.change_us) for move in found.moves]
    assert moves == [("backend", 30), ("fusion", -8), ("added", 2), ("kernel", -1), ("cost", 0.5)]
    assert (found.unchanged, found.latency_change_us, found.significant) == (1, 20, True)
    assert [(change.what, change.before, change.after) for change in found.changes] == [("threads", "1", "2")]
    assert compare(second, first).moves[2].kind == "removed"
    assert compare(first, first).moves == []


def test_a_comparison_is_of_the_chosen_sizes_and_lists_every_size_asked_for(home):
    with open_store(Settings.embedded(home)) as store:
        first, second = sized_job(store, {1: 10, 4: 40}), sized_job(store, {1: 10, 8: 90})
        found = compare(compared(store, first, 1), compared(store, second, 1))
    assert (found.latency_change_us, found.moves[0].change_us) == (50, 50)
    assert [(change.what, change.before, change.after) for change in found.changes] == [("dim batch", "1, 4", "1, 8")]


def test_filters_take_what_the_tables_print(store):
    store.workers.announce("worker", SHARED_POOL, CPU_OFFER)
    job = succeeded_job(store, name="U\u0308ber (v2).onnx")
    shapes = [[1, 16, 32, 32]]
    store.costs.record([measurement(shapes=shapes, signature="float32[1,16,32,32]")], job.id, job.graph_id)
    for found, missed in [("über ", "uber"), ("ÜBER (V2).", "(v2)+"), (job.id[:8], job.id[1:9])]:
        assert [len(store.jobs.find(JobQuery(model=text)).items) for text in (found, missed)] == [1, 0]
    assert [len(store.jobs.find(JobQuery(device=text)).items) for text in ("CPU ", "CUDA")] == [1, 0]
    for name, found, missed in [
        ("op", "conv + Relu ", "Conv + Add"),
        ("dtype", "FP32", "fp16"),
        ("shape", " 1\u00d716\u00d732\u00d732", "1\u00d716"),
        ("job_id", job.id[:8], job.id[1:9]),
        ("device", "CPU", "CUDA"),
    ]:
        assert [len(store.costs.find(CostQuery(**{name: text})).items) for text in (found, missed)] == [1, 0], name


def test_a_model_is_found_under_each_name_that_it_was_tuned_as(store):
    first, second, unnamed = (submit(store, name=name).id for name in ("draft.onnx", "final.onnx", ""))
    found = [[job.id for job in store.jobs.find(JobQuery(model=name)).items] for name in ("draft", "final")]
    assert found == [[first], [unnamed, second]]


def test_jobs_are_filtered_and_sorted_across_pages(store):
    store.workers.announce("worker", SHARED_POOL, CPU_OFFER)
    slow, fast, middle = (succeeded_job(store, latency_us=latency).id for latency in (90.0, 10.0, 50.0))
    graph = store.graphs.add(GraphManifest(model="1" * 64, name="Big_100%.onnx"), size=1)
    queued = store.jobs.submit(graph.id, JobOptions(), SHARED_POOL, "cuda").id

    def ids(**filters):
        return [job.id for job in every_row(store.jobs.find, JobQuery(limit=3, **filters))]

    assert ids() == [queued, middle, fast, slow]
    assert ids(order="asc") == [slow, fast, middle, queued]
    assert ids(sort="latency", order="asc") == ids(sort="speedup") == [fast, middle, slow, queued]
    assert ids(sort="model", order="asc")[0] == queued
    assert ids(model="big") == ids(model="%") == ids(model="_") == ids(device="cuda") == [queued]
    assert ids(device="test c") == ids(device=CPU.fingerprint) == ids(device="cpu") == [middle, fast, slow]


def test_csv_cells_stay_text():
    texts = ["=1+1", " @SUM(A1)", "-2", "+3", "\tx", 'a,"b"\r\nc', "Conv+Relu"]
    row = {"source": "reported", "graph_id": None, "job_id": None, "created_at": NOW, "expires_at": None}
    rows = list(csv.DictReader(cost_lines(StoredCost(**dict(measurement(ops=text)), **row) for text in texts)))
    assert [each["ops"] for each in rows] == [*(f"'{text}" for text in texts[:5]), *texts[5:]]
    assert {each["cost_us"] for each in rows} == {"10.0"}
