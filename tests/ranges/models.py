"""Models whose sizes are left open, and a way to run one region of them at any size."""

import numpy as np
from onnx import TensorProto, helper

from intarsia.backends.engines import open_tuning_engine
from intarsia.backends.registry import get_backend
from intarsia.frontend.importer import specialize_at
from intarsia.frontend.sizing import bind_dims
from intarsia.frontend.source import take_source
from intarsia.runtime.executor import Executor, load_steps
from intarsia.tuning.assembly import single_step
from tests.support.random_graphs import RandomGraph


class OpenGraph(RandomGraph):
    """An axis whose size varies is a name in `shapes`, and "?" once it is no input's."""

    def __init__(self, seed):
        super().__init__(seed)
        self.outputs = []

    def input(self, shape, name=None, dtype=TensorProto.FLOAT):
        name = name or f"x{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, dtype, list(shape)))
        self.shapes[name] = tuple(shape)
        return name

    def add(self, op, operands, shape=(), name=None, **attributes):
        name = name or f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, operands, [name], **attributes))
        self.shapes[name] = tuple(shape)
        return name

    def size(self, x, axis):
        return self.add("Shape", [x], start=axis, end=axis + 1)

    def sizes(self, *parts):
        return self.add("Concat", [p if isinstance(p, str) else self.constant([p]) for p in parts], axis=0)

    def scalar(self, vector):
        return self.add("Squeeze", [vector])

    def model(self, *outputs):
        declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        proto = helper.make_graph(self.nodes, "open", self.inputs, declared, self.initializers)
        return helper.make_model(proto, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)

    def axis(self, shape):
        return int(self.random.integers(len(shape)))

    def binary(self, x, shape):
        own = [self.pick(1, n) if isinstance(n, int) else 1 for n in shape]
        named = [1 if n == "?" else self.pick(1, n, n) for n in shape]
        other = self.pick(lambda: x, lambda: self.weight(*own), lambda: self.input(named))()
        return self.add(self.pick("Add", "Mul", "Max"), [x, other], shape)

    def reshape(self, x, shape):
        """Merges two axes, works on the result, and may part them again."""
        if len(shape) < 3:
            return self.add("Unsqueeze", [x, self.constant([1])], (shape[0], 1, *shape[1:]))
        at = self.axis(shape[1:])
        kept = [self.size(x, axis) for axis in range(len(shape))]
        pair = shape[at : at + 2]
        merged = (*shape[:at], pair[0] * pair[1] if all(isinstance(n, int) for n in pair) else "?", *shape[at + 2 :])
        y = self.add("Reshape", [x, self.sizes(*kept[:at], -1, *kept[at + 2 :])], merged)
        if self.pick(True, False):
            return y
        return self.add("Reshape", [self.normalize(y, merged), self.add("Shape", [x])], shape)

    def slice(self, x, shape):
        axis = self.axis(shape)
        half = self.add("Div", [self.size(x, axis), self.constant([2])])
        start, stop, step = self.pick((half, 10**9, 1), (0, 10**9, 2), (-1, -(10**9), -1), (-3, 10**9, 1), (0, 4, 1))
        new = "?"
        if isinstance(shape[axis], int):
            new = len(range(shape[axis])[shape[axis] // 2 if start is half else start : stop : step])
        operands = [n if isinstance(n, str) else self.constant([n]) for n in (start, stop, axis, step)]
        return self.add("Slice", [x, *operands], _with(shape, axis, new))

    def concat(self, x, shape):
        axis = self.axis(shape)
        new = shape[axis] * 2 if isinstance(shape[axis], int) else "?"
        return self.add("Concat", [x, self.unary(x, shape)], _with(shape, axis, new), axis=axis)

    def pad(self, x, shape):
        pads = self.random.integers(0, 3, (2, len(shape)))
        new = [n + int(more) if isinstance(n, int) else "?" for n, more in zip(shape, pads.sum(0), strict=True)]
        return self.add("Pad", [x, self.constant(pads.reshape(-1))], new, mode=self.pick("constant", "edge"))

    def gather(self, x, shape):
        axis = self.axis(shape)
        return self.add("Gather", [x, self.constant([0, -1, 0])], _with(shape, axis, 3), axis=axis)

    def positions(self, x, shape):
        """Adds each element's place along the last axis, over that axis's size."""
        count = self.scalar(self.size(x, len(shape) - 1))
        places = self.add("Cast", [self.add("Range", [self.constant(0), count, self.constant(1)])], to=1)
        return self.add("Add", [x, self.add("Div", [places, self.add("Cast", [count], to=1)])], shape)

    def normalize(self, x, shape):
        return self.add(self.pick("Softmax", "LogSoftmax"), [x], shape, axis=self.pick(-1, -1, self.axis(shape)))

    def matmul(self, x, shape):
        if isinstance(shape[-1], int) and self.pick(True, True, False):
            columns = self.pick(1, 7, 16, 48, 83)
            return self.add("MatMul", [x, self.weight(shape[-1], columns, scale=0.3)], (*shape[:-1], columns))
        order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        scores = self.add("MatMul", [x, self.add("Transpose", [x], perm=order)])
        return self.add("MatMul", [self.add("Softmax", [self.add("Tanh", [scores])]), x], shape)

    def window(self, x, shape):
        if len(shape) < 3 or not isinstance(shape[1], int):
            return self.unary(x, shape)
        kernel, stride = [self.pick(1, 3, 3)] * (len(shape) - 2), self.pick(1, 1, 2)
        space = [(n - 1) // stride + 1 if isinstance(n, int) else "?" for n in shape[2:]]
        geometry = {"kernel_shape": kernel, "strides": [stride] * len(kernel)}
        geometry |= self.pick(
            {"pads": [kernel[0] // 2] * 2 * len(kernel)}, {"pads": [kernel[0] // 2] * 2 * len(kernel)}
        )
        if self.pick(True, False, False):
            return self.add(self.pick("MaxPool", "AveragePool"), [x], [*shape[:2], *space], **geometry)
        groups = self.pick(1, 1, shape[1])
        outputs = groups * self.pick(1, 1, 2) if groups > 1 else self.pick(5, 16, 32)
        filters = self.weight(outputs, shape[1] // groups, *kernel, scale=0.2)
        return self.add("Conv", [x, filters], [shape[0], outputs, *space], group=groups, **geometry)


def _with(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def random_open_model(seed, steps=4):
    graph = OpenGraph(seed)
    shape = graph.pick(("a", "b", 16), ("a", 3, "b", 8), ("a", 16, "b", "c"), ("b", "c"), (2, 16, "b"))
    x = graph.input(shape)
    light = ("unary", "binary", "transpose", "reshape", "reshape", "slice", "concat", "pad", "gather", "positions")
    for _ in range(steps):
        step = graph.pick(*light, "reduce", "normalize", "matmul", "matmul", "window", "window", "window")
        x = getattr(graph, step)(x, graph.shapes[x])
    return graph.model(x)


def decoder(width=32, heads=4, shared=2, vocabulary=50, layers=1):
    """A cache, rotary positions and grouped-query attention, spelt as PyTorch's exporter spells them."""
    g, depth = OpenGraph(0), width // heads
    ids = g.input(("batch", "seq"), "input_ids", TensorProto.INT64)
    mask = g.input(("batch", "total"), "attention_mask", TensorProto.INT64)
    pasts = [g.input(("batch", shared, "past", depth), f"past.{n}.{part}") for n in range(layers) for part in "kv"]
    batch, seq, past, total = g.size(ids, 0), g.size(ids, 1), g.size(pasts[0], 2), g.size(mask, 1)
    zero, one = g.constant(0), g.constant(1)
    place = g.add("Unsqueeze", [g.add("Range", [g.scalar(past), g.scalar(total), one]), g.constant([1])])
    causal = g.add("LessOrEqual", [g.add("Range", [zero, g.scalar(total), one]), place])
    shown = g.add("And", [causal, g.add("Unsqueeze", [g.add("Cast", [mask], to=9), g.constant([1, 2])])])
    bias = g.add("Where", [shown, g.constant(np.float32(0)), g.constant(np.float32(-1e9))])
    angles = g.add(
        "Mul", [g.add("Cast", [place], to=1), g.constant(np.tile(0.3 ** np.arange(depth // 2), 2).astype("f"))]
    )
    x = g.add("Gather", [g.weight(vocabulary, width), ids])

    def project(count):
        flat = g.add("MatMul", [x, g.weight(width, count * depth, scale=0.2)])
        return g.add("Transpose", [g.add("Reshape", [flat, g.sizes(batch, seq, -1, depth)])], perm=[0, 2, 1, 3])

    def rotate(y):
        low, high = (
            g.add("Slice", [y, *(g.constant([n]) for n in (at, at + depth // 2, 3))]) for at in (0, depth // 2)
        )
        turned = g.add("Concat", [g.add("Neg", [high]), low], axis=-1)
        return g.add("Add", [g.add("Mul", [y, g.add("Cos", [angles])]), g.add("Mul", [turned, g.add("Sin", [angles])])])

    def repeat(y):
        wide = g.add(
            "Expand", [g.add("Unsqueeze", [y, g.constant([2])]), g.sizes(batch, shared, heads // shared, total, depth)]
        )
        return g.add("Reshape", [wide, g.sizes(batch, heads, total, depth)])

    presents = []
    for layer in range(layers):
        query = rotate(project(heads))
        for old, new in zip(pasts[2 * layer :], (rotate(project(shared)), project(shared)), strict=False):
            presents.append(g.add("Concat", [old, new], name=old.replace("past", "present"), axis=2))
        scores = g.add("MatMul", [query, g.add("Transpose", [repeat(presents[-2])], perm=[0, 1, 3, 2])])
        mixed = g.add("MatMul", [g.add("Softmax", [g.add("Add", [scores, bias])]), repeat(presents[-1])])
        joined = g.add("Reshape", [g.add("Transpose", [mixed], perm=[0, 2, 1, 3]), g.sizes(batch, seq, -1)])
        x = g.add("Add", [x, g.add("MatMul", [joined, g.weight(width, width, scale=0.2)])])
    return g.model(g.add("MatMul", [x, g.weight(width, vocabulary, scale=0.2)], name="logits"), *presents)


def imported(model, dims):
    copy = type(model).FromString(model.SerializeToString())
    source = take_source(copy, None).graph
    used = {axis for name in source.inputs for axis in source.types[name].shape}
    return specialize_at(*bind_dims(source, {name: size for name, size in dims.items() if name in used}))


class RangedKernel:
    """Its arena is filled with NaNs before each run, so that reading what was not written shows."""

    def __init__(self, region, layouts, schedule, target):
        self.region, self.layouts = region, layouts
        self.kernel = get_backend("c").compile(region, layouts, schedule, target)
        program, engine = single_step(region, "c", self.kernel, layouts), open_tuning_engine(target)
        steps = load_steps(program, region.constants, target, engine)
        self._executor = Executor(program, steps, region.constants, engine)

    def run(self, feeds, sizes):
        region, layouts, executor = self.region, self.layouts, self._executor
        table = {symbol.number: sizes[symbol.label] for symbol in region.symbols}
        table = tuple(table.get(number, 0) for number in range(max(table, default=-1) + 1))
        executor._resize(table)
        executor._arena.content[:] = 255
        executor._clear_status()
        results = executor.run(
            [feeds[name].transpose(layouts.get(name) or range(feeds[name].ndim)) for name in region.inputs]
        )
        return {
            name: value.transpose(np.argsort(layouts[name])) if name in layouts else value
            for name, value in zip(region.outputs, results, strict=True)
        }
