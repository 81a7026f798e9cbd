"""Writes a plan's linked programs as the tables that `runtime.c` declares and runs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

from intarsia.export.c.weights import OFFSET_BITS, AddressRegion, WeightFile, region_start
from intarsia.graph.sizes import Extent, Extents, highest, lowest, multiple_of, symbols_of
from intarsia.graph.types import Array, ValueType
from intarsia.kernels.printer import C_TYPES
from intarsia.layout.order import Order, inverse, row_major
from intarsia.runtime.cpu.calls import stage_arguments, weight_arguments, weight_packs
from intarsia.runtime.engine import ALIGNMENT
from intarsia.runtime.formulas import typical_sizes
from intarsia.runtime.kernel import Kernel
from intarsia.runtime.linking import link
from intarsia.runtime.manifest import Manifest, Variant
from intarsia.runtime.program import DeviceProgram
from intarsia.runtime.state import appended_in_place, first_shape, positions


def _string(text: str) -> str:
    """Octal escapes keep a model's names from being read as C."""
    plain = re.compile(r"[\w .,:;/'()\[\]-]", re.ASCII)
    return '"' + "".join(chr(byte) if plain.match(chr(byte)) else f"\\{byte:03o}" for byte in text.encode()) + '"'


def _row(*fields: object) -> str:
    return "{" + ", ".join(map(str, fields)) + "}"


def _items(items: Iterable[object]) -> str:
    """C has no empty arrays, so each ends with an element of zeros."""
    return "{" + "".join(f"{item}," + (" " if isinstance(item, int) else "\n  ") for item in items) + "0}"


def _order(program: DeviceProgram, value: int) -> Order:
    return program.orders.get(value) or row_major(len(program.values[value].extents))


def _port_types(program: DeviceProgram) -> list[ValueType]:
    """Of the inputs and then the outputs, with their axes in the model's order."""
    return [program.values[v].transposed(inverse(_order(program, v))) for v in (*program.inputs, *program.outputs)]


class ProgramTables:
    def __init__(self, plan: Manifest, name: str) -> None:
        self._plan, self._name = plan, name
        self._programs = [cast(DeviceProgram, variant.program) for variant in plan.variants]
        self._constants = [plan.constants | variant.constants for variant in plan.variants]
        self.kernels: dict[tuple[bytes, tuple[str, ...]], tuple[str, Kernel]] = {}  # each with its functions' prefix
        kept, every = [plan.constants[name] for name in plan.optional], []
        for program, constants in zip(self._programs, self._constants, strict=True):
            kept += [constants[name] for name in program.fixed.values()]
            for kernel in (step.kernel for step in program.steps):
                self.kernels.setdefault((kernel.source, kernel.flags), (f"{name}_k{len(self.kernels)}_", kernel))
                every += [constants[name] for name in kernel.constants]
                kept += [constants[kernel.constants[number]] for number in kernel.settings["stage_constants"]]
        self.weights = WeightFile(kept, every)
        self._definitions: list[str] = []
        self._arrays: dict[tuple[str, str], str] = {}
        self._setup_calls: list[str] = []
        self._setup_arguments: list[int] = []
        self._most = dict.fromkeys(("MOST_FORMULAS", "MOST_BLOCKS", "MOST_ARGUMENTS", "MOST_CALLS"), 0)
        guards = (extent for variant in plan.variants for shape in variant.guard.shapes for extent in shape)
        symbols = [*symbols_of(guards), *(symbol for program in self._programs for symbol in program.symbols)]
        self._symbol_count = len(typical_sizes(symbols))
        self._variants = list(map(self._variant, plan.variants, self._programs, self._constants))

    def _array(self, element: str, items: Iterable[object]) -> str:
        """The name of an array with these items. Equal arrays are one."""
        key = element, _items(items)
        if key not in self._arrays:
            self._arrays[key] = f"table{len(self._arrays)}"
            self._definitions.append(f"static {element} const {self._arrays[key]}[] = {key[1]};")
        return self._arrays[key]

    def _function(self, parameters: str, statements: Iterable[str]) -> str:
        name, body = f"function{len(self._definitions)}", "".join(f"  {each}\n" for each in statements)
        self._definitions.append(f"static void {name}({parameters}) {{\n{body}}}")
        return name

    def _prefix(self, kernel: Kernel) -> str:
        return self.kernels[kernel.source, kernel.flags][0]

    def _weight_arguments(self, kernel: Kernel, constants: Sequence[Array]) -> list[int]:
        """Adds the setup calls of the packs that no earlier kernel has."""
        prepared: dict[int, int] = {}
        fresh: list[int] = []
        for pack in weight_packs(kernel.settings, constants):
            if pack.key not in self.weights.packs:
                self.weights.add_pack(pack)
                fresh += pack.setup
            prepared.update(zip(pack.buffers, self.weights.packs[pack.key], strict=True))
        arguments = weight_arguments(list(map(self.weights.address, constants)), prepared)
        first, tasks = len(self._setup_arguments), kernel.settings["setup"]
        self._setup_calls += [_row(f"{self._prefix(kernel)}setup{n}", first, tasks[n]) for n in sorted(fresh)]
        self._setup_arguments += [0, *arguments] if fresh else []
        return arguments

    def _variant(self, variant: Variant, program: DeviceProgram, constants: Mapping[str, Array]) -> str:
        formulas: dict[str, int] = {}

        def formula(extent: Extent | str) -> int:
            return formulas.setdefault(str(extent), len(formulas))

        steps, ends = program.steps, (*program.inputs, *program.outputs)
        linked = link(program, [list(range(len(steps)))], least_lent_bytes=0)
        port_starts = [region_start(AddressRegion.FIRST_PORT + port) for port in range(len(ends))]
        blocks = [region_start(AddressRegion.FIRST_PORT + len(ends) + n) for n in range(len(linked.blocks))]
        addresses = linked.addresses(blocks) | dict(zip(reversed(ends), reversed(port_starts), strict=True))
        addresses |= {value: self.weights.address(constants[name]) for value, name in program.fixed.items()}
        calls: list[str] = []
        arguments: list[int] = []
        for number, kernel in enumerate(step.kernel for step in steps):
            stages = enumerate(kernel.settings["stages"])
            calls += [_row(f"{self._prefix(kernel)}stage{n}", len(arguments), formula(tasks)) for n, tasks in stages]
            weights = self._weight_arguments(kernel, [constants[name] for name in kernel.constants])
            operands = linked.operands(number, blocks, addresses, region_start(AddressRegion.SIZES))
            arguments += stage_arguments(kernel.settings, weights, *operands)

        appended = {len(program.inputs) + positions(self._plan, p)[1] for p in appended_in_place(self._plan, program)}
        shapes: list[Extents] = [
            *variant.guard.shapes,
            *(t.extents for t in _port_types(program)[len(program.inputs) :]),
        ]
        ports = []
        for port, (value, shape) in enumerate(zip(ends, shapes, strict=True)):
            known, fill, source = program.values[value], "0", addresses[value] * (addresses[value] != port_starts[port])
            if known.contents:
                elements = enumerate(map(formula, known.contents))
                stores = (f"(({C_TYPES[known.element]} *)to)[{n}] = e[{each}];" for n, each in elements)
                fill, source = self._function("const long *e, void *to", stores), 0
            shape_table, order = self._array("formula", map(formula, shape)), self._array("int", _order(program, value))
            ports.append(_row(shape_table, order, source, fill, int(port in appended)))

        stacked, below = [], list[int]()
        for number, lower in linked.stacking:
            stacked.append(_row(number, formula(linked.blocks[number]), len(below), len(below) + len(lower)))
            below += lower
        axes = [(extent, n, axis) for n, shape in enumerate(variant.guard.shapes) for axis, extent in enumerate(shape)]
        symbols = symbols_of(extent for extent, *_ in axes)
        found = ((s, *multiple_of(s, (extent for extent, *_ in axes))) for s in symbols)
        sources = [_row(s.number, *axes[place][1:], step, s.low, s.high) for s, place, step in found]
        typical = typical_sizes([*symbols, *program.symbols])
        headroom = formula(variant.guard.headroom)
        evaluations = (f"e[{n}] = " + re.sub(r"n(\d+)", r"n[\1]", text) + ";" for text, n in formulas.items())
        counts = len(formulas), len(stacked), len(arguments), len(calls)
        self._most = {key: max(most, count) for (key, most), count in zip(self._most.items(), counts, strict=True)}
        faults = [self._array("const char *", map(_string, step.kernel.faults)) for step in steps]
        return _row(
            self._function("const long *n, long *e", evaluations),
            self._array("long", [*typical, *[0] * (self._symbol_count - len(typical))]),
            self._array("size_source", sources),
            self._array("variant_port", ports),
            self._array("block", stacked),
            self._array("int", below),
            self._array("call", calls),
            self._array("address", arguments),
            self._array("const char *const *", faults),
            *(headroom, len(sources), len(stacked), len(calls), len(arguments), len(steps)),
        )

    def _ports(self) -> Iterable[str]:
        plan, first = self._plan, self._programs[0]
        kept = {port for pair in plan.state for port in self._state_ports(*positions(plan, pair))}
        by_port = zip(*map(_port_types, self._programs), strict=True)
        named = zip((*plan.inputs, *plan.result_names), (*first.inputs, *first.outputs), by_port, strict=True)
        for port, (name, value, types) in enumerate(named):
            axes, dtype = list(zip(*(known.extents for known in types), strict=True)), types[0].element
            yield _row(
                *(_string(name), _string(dtype.name), dtype.itemsize, len(axes)),
                self._array("int64_t", (min(map(lowest, sizes)) for sizes in axes)),
                self._array("int64_t", (max(map(highest, sizes)) for sizes in axes)),
                self._array("int", _order(first, value)),
                int(port in kept),
                int(port < len(plan.inputs) and name in plan.optional),
            )

    def _state_ports(self, before: int, after: int) -> tuple[int, int]:
        return before, len(self._plan.inputs) + after

    def _pairs(self) -> Iterable[str]:
        plan, names = self._plan, list(self._plan.inputs)
        for pair in plan.state:
            axes = ((size, names.index(name) if name else -1, axis) for size, name, axis in first_shape(plan, pair))
            first = self._array("long", (number for axis in axes for number in axis))
            growing = -1 if pair.axis is None else pair.axis
            yield _row(*self._state_ports(*positions(plan, pair)), growing, pair.capacity, first)

    def _default(self, name: str) -> str:
        if name not in self._plan.optional:
            return "{0}"
        value = self._plan.constants[name]
        return _row(self.weights.address(value), self._array("int64_t", value.shape))

    def text(self, checksum: int) -> str:
        plan, kernels = self._plan, [step.kernel for program in self._programs for step in program.steps]
        flags = sorted({flag for kernel in kernels for flag in kernel.flags})
        features = [flag[2:] for flag in flags if re.fullmatch(r"-m[a-z0-9]+", flag)]
        extensions = sorted({name for kernel in kernels for name in kernel.settings.get("extensions", ())})
        open_axes = (
            sum(1 << axis for axis, size in enumerate(known.shape) if not isinstance(size, int)) if known.shape else -1
            for known in plan.inputs.values()
        )
        tables = {
            "intarsia_port const ports": _items(self._ports()),
            "state_pair const pairs": _items(self._pairs()),
            "default_input const defaults": _items(map(self._default, plan.inputs)),
            "int const open_axes": _items(open_axes),
            "variant const variants": _items(self._variants),
            "call const setup_calls": _items(self._setup_calls),
            "address const setup_arguments": _items(self._setup_arguments),
            "const char *const extensions": _items(map(_string, extensions)),
        }
        numbers = {
            **{region.name: region.value for region in AddressRegion},
            **self._most,
            "OFFSET_BITS": OFFSET_BITS,
            "ALIGNMENT": ALIGNMENT,
            "INPUTS": len(plan.inputs),
            "OUTPUTS": len(plan.outputs),
            "PAIRS": len(plan.state),
            "SYMBOLS": self._symbol_count,
            "TUNED_THREADS": plan.target.threads,
            "KEPT_BYTES": self.weights.sizes[AddressRegion.KEPT],
            "SETUP_BYTES": self.weights.sizes[AddressRegion.FOR_SETUP],
            "PACKED_BYTES": self.weights.sizes[AddressRegion.PACKED],
            "WEIGHTS_CHECKSUM": f"{checksum}u",
        }
        lines = [
            "/* The linked program, as tables for runtime.c. */",
            *(f"#define {name} {value}" for name, value in numbers.items()),
            *(
                f"void {prefix}{function}(void *const *args, long task);"
                for prefix, kernel in self.kernels.values()
                for function in function_names(kernel)
            ),
            "static const char *missing_feature(void) {",
            *["  __builtin_cpu_init();"] * bool(features),
            *(f'  if (!__builtin_cpu_supports("{feature}")) return "{feature}";' for feature in features),
            "  return NULL;\n}",
            '#pragma GCC diagnostic ignored "-Wmissing-braces"',
            *self._definitions,
            *(f"static {declaration}[] = {items};" for declaration, items in tables.items()),
        ]
        return "\n".join(lines) + "\n"


def function_names(kernel: Kernel) -> list[str]:
    counts = {"setup": len(kernel.settings["setup"]), "stage": len(kernel.settings["stages"])}
    return [f"{kind}{number}" for kind, count in counts.items() for number in range(count)]
