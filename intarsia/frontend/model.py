"""A model that is ready to tune: every input has a size, and every tensor a type."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from intarsia.frontend.annotations import gather_constraints
from intarsia.frontend.declarations import read_declarations
from intarsia.frontend.dimensions import Dimension
from intarsia.frontend.files import read_model
from intarsia.frontend.importer import specialize_at
from intarsia.frontend.sizing import Sample, bind_dims, resized, sizes_at, sizes_in
from intarsia.frontend.source import take_source
from intarsia.frontend.stablehlo.files import module_of
from intarsia.frontend.state import pair_state
from intarsia.graph.declarations import ModelDeclarations
from intarsia.graph.ir import Array, Graph
from intarsia.graph.sizes import Extent
from intarsia.layout.constraints import LayoutConstraints
from intarsia.layout.mesh import Mesh


@dataclass(frozen=True)
class Model:
    source: Graph  # as written, symbols and all
    sized: Graph  # as written, with a size for each symbol
    graph: Graph  # with its constants and shape arithmetic folded
    samples: Sample = field(default_factory=dict)  # the user's, of any of its inputs, at the typical sizes
    defaults: Mapping[str, Array] = field(default_factory=dict)  # of the inputs that may be left out
    extents: Mapping[str, Extent] = field(default_factory=dict)  # of the dimensions, by name
    annotations: LayoutConstraints = field(default_factory=LayoutConstraints)
    module: bytes = b""  # the file, if it was StableHLO
    requests: Sequence[Sample] = ()  # all the user's samples, at their own sizes
    state: Mapping[str, str] = field(default_factory=dict)  # the output that feeds each of these inputs
    declared: ModelDeclarations = field(default_factory=ModelDeclarations)

    @property
    def dims(self) -> dict[str, int]:
        """The typical sizes."""
        return sizes_at(self.extents, {})

    @property
    def for_runtimes(self) -> Graph:
        """Given sizes, a runtime would refuse the whole model for a branch that does not fit them and is not taken."""
        return self.source if any(node.bodies for node in self.source.nodes) else self.sized

    @staticmethod
    def of(graph: Graph, samples: Mapping[str, Array] | None = None) -> Model:
        """For a graph whose types are all known."""
        return Model(graph, graph, graph, samples or {})


def read_sized_model(
    path: Path,
    dims: Mapping[str, Dimension],
    samples: Sequence[Sample],
    varying: Collection[str],
    mesh: Mesh | None,
    state: Sequence[str] = (),
) -> Model:
    """The samples may differ from `dims` in the dimensions named in `varying`, so that one set serves every size."""
    proto = read_model(path)
    annotations = gather_constraints(proto, mesh)
    source = take_source(proto, path.parent)
    declared = read_declarations(proto)
    del proto  # it holds a second copy of the weights
    written, defaults = source.graph, source.defaults
    pairs, requests = pair_state(written, state), [{**defaults, **sample} for sample in samples]
    sized, extents = bind_dims(written, dims, requests or [defaults], varying)
    sizes = sizes_at(extents, {})
    nearest = min(samples, key=lambda sample: len(sizes_in(written, sample).items() - sizes.items()), default={})
    graph, given = specialize_at(sized, extents), resized(written, nearest, sizes)
    return Model(
        written, sized, graph, given, defaults, extents, annotations, module_of(path), requests, pairs, declared
    )
