import os

import pytest

from intarsia.api.graphs import GraphManifest
from intarsia.errors import BadInputError
from intarsia.jobs import JobOptions
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_worker.workspace import Workspace
from tests.store.samples import claim_next
from tests.worker.fleet import only_embedded

pytestmark = only_embedded


def claim_with_model(store, folder, size):
    (folder / "upload").write_bytes(os.urandom(size))
    graph = store.graphs.add(GraphManifest(model=store.blobs.add(folder / "upload")), size)
    store.jobs.submit(graph.id, JobOptions(), SHARED_POOL, None)
    return claim_next(store)


def test_the_models_used_longest_ago_make_room_and_are_copied_again(store, tmp_path, monkeypatch):
    monkeypatch.setenv("INTARSIA_CACHE_MIB", "1")
    workspace = Workspace(store, tmp_path / "jobs")
    first, second, third, huge = (claim_with_model(store, tmp_path, size << 10) for size in (400, 400, 400, 2000))

    def kept_after(*claims):
        for claim in claims:
            assert workspace.files(claim).model.stat().st_size == store.graphs.get(claim.graph_id).size
        return {folder.name for folder in (tmp_path / "jobs").iterdir()}

    assert kept_after(first, second, first, third) == {first.job_id, third.job_id}
    assert kept_after(huge) == {huge.job_id}
    assert kept_after(second) == {second.job_id}


def test_the_kernels_used_longest_ago_are_deleted(store, home, tmp_path, monkeypatch):
    monkeypatch.setenv("INTARSIA_CACHE_MIB", "1")
    (kernels := home / "cache" / "c").mkdir(parents=True)
    for name, used in {"b": 1, "a": 2, "d": 3, "c": 4}.items():
        (kernels / name).write_bytes(bytes(40 << 10))
        os.utime(kernels / name, (used, used))
    Workspace(store, tmp_path / "jobs").files(claim_with_model(store, tmp_path, 1))
    assert sorted(file.name for file in kernels.iterdir()) == ["c", "d"]


def test_a_limit_that_is_no_number_is_refused(store, tmp_path, monkeypatch):
    monkeypatch.setenv("INTARSIA_CACHE_MIB", "2G")
    with pytest.raises(BadInputError, match="INTARSIA_CACHE_MIB is '2G'; set it to a positive whole number"):
        Workspace(store, tmp_path)
