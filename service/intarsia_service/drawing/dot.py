"""Places boxes with Graphviz. It is given only sizes, so no name from a model can reach its markup."""

from __future__ import annotations

import pygraphviz

from intarsia.api.drawings import Drawing

_PIXELS_PER_INCH = 72
# The limits on its iterations cost a few crossings, and keep a dense level quick.
_OPTIONS = {"ranksep": 0.36, "nodesep": 0.36, "nslimit": 4, "mclimit": 0.5}


def lay_out(drawing: Drawing) -> Drawing:
    graph = pygraphviz.AGraph(directed=True, **_OPTIONS)
    graph.node_attr.update(label="", shape="box", fixedsize=True)
    graph.edge_attr.update(arrowhead="none")
    for number, box in enumerate(drawing.boxes):
        graph.add_node(number, width=box.width / _PIXELS_PER_INCH, height=box.height / _PIXELS_PER_INCH)
    graph.add_edges_from([(arrow.source, arrow.target) for arrow in drawing.arrows])
    graph.layout("dot")
    width, height = map(float, graph.graph_attr["bb"].split(",")[2:])

    def point(text: str) -> tuple[float, float]:
        x, y = map(float, text.split(","))
        return round(x, 1), round(height - y, 1)

    placed = drawing.model_copy(update={"width": width, "height": height}, deep=True)
    for number, box in enumerate(placed.boxes):
        box.x, box.y = point(graph.get_node(number).attr["pos"])
    for arrow in placed.arrows:
        arrow.points = [point(text) for text in graph.get_edge(arrow.source, arrow.target).attr["pos"].split()]
    return placed
