"""Places a model on a mesh of devices that need not exist, by stored and modelled costs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from intarsia.api.estimates import EstimatedSharding, SizeEstimate
from intarsia.devices.device import Target
from intarsia.estimating.covers import search_cost
from intarsia.estimating.pricing import KeyedRegion, Pricer, RegionPrice
from intarsia.frontend.model import Model
from intarsia.graph.ir import Graph
from intarsia.jobs import JobOptions
from intarsia.layout.mesh import Mesh
from intarsia.sharding.links import unmeasured_collectives
from intarsia.sharding.problem import PlacementProblem
from intarsia.sharding.search import PlacementCosts, check_limit, choose, memory_bytes
from intarsia.sharding.staging import StagedModel
from intarsia.sharding.strategies import Strategy

_DEVIATION = 0.25  # ops are costed one by one, and ranks wait for each other
_UNSUPPORTED_US = 1e12


def estimate_sharded(
    model: Model,
    graph: Graph,
    mesh: Mesh,
    target: Target,
    options: JobOptions,
    pricer: Pricer,
    keyed: Callable[[Strategy], Sequence[KeyedRegion]],
) -> SizeEstimate:
    """`keyed` gives a strategy's node in each backend that might run it."""
    problem = PlacementProblem(graph, mesh, model.annotations, options.placements, keeps_inputs=bool(model.module))
    check_limit(problem, options.memory_limit)
    collectives = unmeasured_collectives(target, mesh, options.links)
    work = {each: keyed(each) for each in dict.fromkeys(each for offered in problem.strategies for each in offered)}
    prices = pricer.prices(region for regions in work.values() for region in regions)
    best: dict[Strategy, RegionPrice] = {}
    for strategy, regions in work.items():
        if offers := [prices[each.key] for each in regions if each.key in prices]:
            best[strategy] = min(offers, key=search_cost)
    costs = PlacementCosts(lambda each: search_cost(best[each]) if each in best else _UNSUPPORTED_US, collectives)
    choice = choose(problem, costs, options.memory_limit)
    assert choice is not None, "the limit was checked"
    chosen = [offered[index] for offered, index in zip(problem.strategies, choice.strategies, strict=True)]
    if lacking := [node.name for node, strategy in zip(graph.nodes, chosen, strict=True) if strategy not in best]:
        return SizeEstimate(reason=f"the device supports {', '.join(map(repr, lacking[:10]))} in no allowed placement")
    communication = max(choice.cost_us - sum(map(costs.compute, chosen)), 0)
    found = pricer.total([(best[each], 1) for each in chosen], deviation=_DEVIATION, more_us=communication)
    if found.latency_us is None:
        return found
    sharding = EstimatedSharding(
        mesh=str(mesh),
        placements=StagedModel(problem, choice).program.placements,
        communication_us=communication,
        memory_bytes=memory_bytes(problem, choice.strategies, choice.homes),
    )
    cover = [best[strategy].step([node.name]) for node, strategy in zip(graph.nodes, chosen, strict=True)]
    return found.model_copy(update={"cover": cover, "sharding": sharding})
