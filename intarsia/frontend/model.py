"""A model that is ready to tune: every input has a size, and every tensor a type."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from intarsia.frontend.annotations import gather_constraints
from intarsia.frontend.files import read_model
from intarsia.frontend.importer import specialize
from intarsia.frontend.source import take_source
from intarsia.frontend.stablehlo.files import module_of
from intarsia.graph.dims import bind_dims, resized
from intarsia.graph.ir import Array, Graph
from intarsia.layout.constraints import LayoutConstraints
from intarsia.layout.mesh import Mesh


@dataclass(frozen=True)
class Model:
    source: Graph  # as written, symbols and all
    sized: Graph  # as written, with a size for each symbol
    graph: Graph  # with its constants and shape arithmetic folded
    samples: Mapping[str, Array] = field(default_factory=dict)  # the user's, of any of its inputs
    defaults: Mapping[str, Array] = field(default_factory=dict)  # of the inputs that may be left out
    dims: Mapping[str, int] = field(default_factory=dict)
    annotations: LayoutConstraints = field(default_factory=LayoutConstraints)
    module: bytes = b""  # the file, if it was StableHLO

    @staticmethod
    def of(graph: Graph, samples: Mapping[str, Array] | None = None) -> Model:
        """For a graph whose types are all known."""
        return Model(graph, graph, graph, samples or {})


def read_sized_model(
    path: Path, dims: Mapping[str, int], samples: Mapping[str, Array], varying: Collection[str], mesh: Mesh | None
) -> Model:
    """The samples are cut or repeated along the dimensions in `varying`, so that one set serves every size."""
    proto = read_model(path)
    annotations = gather_constraints(proto, mesh)
    source = take_source(proto, path.parent)
    del proto  # it holds a second copy of the weights
    given = resized(source.graph, samples, {name: dims[name] for name in varying})
    sized, sizes = bind_dims(source.graph, dims, {**source.defaults, **given})
    return Model(source.graph, sized, specialize(sized), given, source.defaults, sizes, annotations, module_of(path))
