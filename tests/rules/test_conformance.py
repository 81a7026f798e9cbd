import json

import yaml

import intarsia.rules
from intarsia.rules import bits_of, describe_candidates, enumerate_candidates, parse_spec
from intarsia.rules.dataflow import Dataflow
from tests.rules.support import each_case, parse_graph


@each_case("cases")
def test_candidates(case):
    graph = parse_graph(case["graph"])
    assert describe_candidates(graph, enumerate_candidates(graph, parse_spec(case["spec"]))) == case["expect"]


@each_case("cases")
def test_a_spec_survives_json_yaml_and_printing(case):
    spec = parse_spec(case["spec"])
    assert parse_spec(json.loads(json.dumps(spec.to_data()))) == spec
    assert parse_spec(yaml.safe_load(yaml.safe_dump(spec.to_data()))) == spec
    assert hash(eval(repr(spec), vars(intarsia.rules))) == hash(spec)


@each_case("subgraphs")
def test_subgraph_terms(case):
    graph = parse_graph(case["graph"])
    names = [node.name for node in graph.nodes]
    subgraph = Dataflow(graph).subgraph(bits_of(map(names.index, case["nodes"])))
    assert Dataflow(graph).is_convex(subgraph.nodes) == case["expect"]["convex"]
    assert case["expect"] == {
        "entries": [names[index] for index in sorted(subgraph.entries)],
        "exits": [names[index] for index in sorted(subgraph.exits)],
        "output_nodes": [names[index] for index in sorted(subgraph.output_nodes)],
        "inputs": sorted(subgraph.inputs),
        "taps": sorted(subgraph.taps),
        "depth": subgraph.depth,
        "kind": subgraph.kind.name.lower(),
        "convex": subgraph.convex,
        "valid": [{**each, "is": subgraph.is_valid(**each["config"])} for each in case["expect"]["valid"]],
    }
