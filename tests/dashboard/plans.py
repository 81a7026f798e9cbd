"""Plans and finished jobs made by hand, for views that real tuning would take too long to reach."""

import hashlib

from intarsia.jobs import PartitionReport, SizeReport
from intarsia.jobs.explanation import Explanation, PartitionExplanation, PlanNode
from tests.store.samples import CPU, claim_next, finish, submit


def partition(*nodes, backend="c", cost_us=10.0, **fields):
    defaults = {"rule_name": backend, "cost_key": f"{backend} {nodes}", "layouts": {}, "conversions": [], "rivals": []}
    return PartitionExplanation(backend=backend, nodes=list(nodes), cost_us=cost_us, **(defaults | fields))


def plan_of(reads, partitions=None):
    """Node `n<i>` writes `t<i>` from the tensors `reads[i]`. By default each node is a partition."""
    nodes = [PlanNode(name=f"n{i}", op="Add", inputs=names, outputs=[f"t{i}"]) for i, names in enumerate(reads)]
    return Explanation(
        inputs=["x"],
        outputs=nodes[-1].outputs,
        types={name: "float32[1,8,4,4]" for node in nodes for name in node.inputs + node.outputs},
        nodes=nodes,
        partitions=partitions or [partition(node.name) for node in nodes],
    )


def chain(length):
    return [["x"], *([f"t{i}"] for i in range(length - 1))]


def succeeded_job(store, plan=None, device=CPU, name="model.onnx", options=None, **result):
    plan = plan or plan_of(chain(2))
    content = plan.model_dump_json().encode()
    digest, file = hashlib.sha256(content).hexdigest(), store.settings.home / "explanation.json"
    file.write_bytes(content)
    store.blobs.add(file, digest)
    job = submit(store, name=name, **(options or {}))
    reports = [PartitionReport(**dict(each)) for each in plan.partitions]
    store.tasks.succeed(claim_next(store, device), finish(partitions=reports, device=device, **result), digest, digest)
    return store.jobs.get(job.id)


def sized_job(store, latencies, asked=None, bands=None, plans=None, **fields):
    """`latencies` are by batch size. Unless `plans` are given, each size's is one partition that takes as long."""
    first, *others = plans or [plan_of(chain(2), [partition("n0", "n1", cost_us=us)]) for us in latencies.values()]
    sizes = [
        SizeReport(
            dims={"batch": batch},
            band={"batch": bands[place]} if bands else {},
            latency_us=us,
            spread_us=1,
            predicted_us=us,
            baselines={"onnxruntime": us + 30},
            max_error=0,
        )
        for place, (batch, us) in enumerate(latencies.items())
    ]
    return succeeded_job(
        store,
        first.model_copy(update={"other_sizes": others}),
        options={"dims": {"batch": asked or list(latencies)}},
        sizes=sizes,
        **sizes[0].model_dump(exclude={"band"}) | fields,
    )
