"""Why a look-up by nodes finds no cost."""

from dataclasses import replace

import pytest

from intarsia.api.costs import CompilerTarget
from intarsia.devices.device import Target
from intarsia.errors import BadInputError
from intarsia_service.compiler_regions import imported_regions
from tests.store.samples import CPU, CPU_OFFER, measurement
from tests.support.graphs import model_of, saved

MODEL = """g (float[4,8] x) => (float[4,8] y) {
    [shape] s = Shape(x)  [relu] r = Relu(x)  [dead] d = Neg(x)  [reshape] y = Reshape(r, s)
}"""
TARGET = CompilerTarget(device=CPU, backend_version="1")


@pytest.fixture
def graph_id(client, store, tmp_path):
    """Only its Relu has a cost."""
    file = saved(model_of(MODEL), tmp_path)
    (region,) = imported_regions(file, {}, "fp32", [["relu"]], "cpu")
    facts = {"backend": "c", "backend_version": "1", "threads": 1, "device_fingerprint": CPU.fingerprint}
    row = measurement(region.keys("c", "1", Target(device=CPU))[0]).model_copy(update=facts)
    store.workers.announce("worker", "pool", CPU_OFFER)
    store.costs.record([row], "job", "graph")
    return client.upload_graph(file).id


def test_a_node_that_the_import_drops_is_a_miss_and_spares_its_batch(client, graph_id):
    found = client.lookup_nodes(graph_id, ["shape", "relu", ["relu", "dead"]], "c", TARGET, nearest=True)
    assert [cost and cost.exact for cost in found.results] == [None, True, None]
    assert [reason and reason.split(" is ")[0] for reason in found.reasons] == ["node 'shape'", None, "node 'dead'"]
    assert client.lookup_nodes(graph_id, ["dead", "shape"], "mine", TARGET).results == [None, None]
    with pytest.raises(BadInputError, match="unknown node 'rely'"):
        client.lookup_nodes(graph_id, ["shape", "rely"], "c", TARGET)


def test_a_device_of_the_same_model_is_told_apart(client, graph_id):
    other = TARGET.model_copy(update={"device": replace(CPU, details={"driver": "new"})})
    (reason,) = client.lookup_nodes(graph_id, ["relu"], "c", other).reasons
    assert reason.endswith(f"({CPU.fingerprint}), which has details {CPU.details!r}")
