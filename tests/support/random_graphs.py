"""Seeded random graphs with odd sizes, made of the ops that generated kernels claim."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class RandomGraph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.initializers, self.inputs, self.shapes = [], [], [], {}

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def constant(self, value):
        self.initializers.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def weight(self, *shape, scale=1.0):
        return self.constant((self.random.standard_normal(shape) * scale).astype(np.float32))

    def input(self, shape):
        name = f"x{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [int(n) for n in shape]))
        self.shapes[name] = tuple(shape)
        return name

    def add(self, op, operands, shape, **attributes):
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, operands, [name], **attributes))
        self.shapes[name] = tuple(int(n) for n in shape)
        return name

    def unary(self, x, shape):
        return self.add(self.pick("Relu", "Tanh", "Sigmoid", "Erf", "Neg", "Gelu", "HardSwish"), [x], shape)

    def binary(self, x, shape):
        same = [name for name, other in self.shapes.items() if other == shape]
        broadcast = [self.pick(1, n) for n in shape][self.random.integers(len(shape)) :]
        other = self.pick(lambda: self.pick(*same), lambda: self.weight(*broadcast), lambda: self.input(broadcast))()
        return self.add(self.pick("Add", "Mul", "Max"), [x, other], shape)

    def transpose(self, x, shape):
        order = self.random.permutation(len(shape)).tolist()
        return self.add("Transpose", [x], [shape[axis] for axis in order], perm=order)

    def reshape(self, x, shape):
        rest, new = int(np.prod(shape)), []
        for _ in range(self.random.integers(1, 4)):
            new.append(self.pick(*[n for n in range(1, min(rest, 40) + 1) if rest % n == 0]))
            rest //= new[-1]
        return self.add("Reshape", [x, self.constant([*new, rest])], [*new, rest])

    def slice(self, x, shape):
        axis, step = int(self.random.integers(len(shape))), self.pick(1, 2, -1)
        start, stop = (
            (shape[axis] - 1, -(10**9)) if step < 0 else (int(self.random.integers(shape[axis] // 2 + 1)), 10**9)
        )
        new = [*shape[:axis], len(range(shape[axis])[start:stop:step]), *shape[axis + 1 :]]
        return self.add("Slice", [x, *(self.constant([n]) for n in (start, stop, axis, step))], new)

    def concat(self, x, shape):
        axis, extra = int(self.random.integers(len(shape))), self.pick(1, 3, 16)
        parts = [x, self.input([*shape[:axis], extra, *shape[axis + 1 :]])][:: self.pick(1, -1)]
        return self.add("Concat", parts, [*shape[:axis], shape[axis] + extra, *shape[axis + 1 :]], axis=axis)

    def pad(self, x, shape):
        pads = self.random.integers(0, np.minimum(shape, 3), (2, len(shape)))
        mode = self.pick("constant", "edge", "reflect")
        return self.add("Pad", [x, self.constant(pads.reshape(-1))], shape + pads.sum(0), mode=mode)

    def gather(self, x, shape):
        axis = int(self.random.integers(len(shape)))
        indices = self.constant(self.random.integers(-shape[axis], shape[axis], 5))
        return self.add("Gather", [x, indices], [*shape[:axis], 5, *shape[axis + 1 :]], axis=axis)

    def reduce(self, x, shape):
        axes = sorted(set(self.random.integers(len(shape), size=2).tolist()))
        new = [1 if axis in axes else n for axis, n in enumerate(shape)]
        total = self.add(self.pick("ReduceMean", "ReduceMax", "ReduceL2"), [x, self.constant(axes)], new)
        return self.pick(lambda: total, lambda: self.add("Add", [x, total], shape))()

    def normalize(self, x, shape):
        if shape[-1] > 4 and self.pick(True, False):
            noisy = self.add("Add", [x, self.input(shape)], shape)  # a constant row would magnify rounding
            return self.add("LayerNormalization", [noisy, self.weight(shape[-1]), self.weight(shape[-1])], shape)
        return self.add(self.pick("Softmax", "LogSoftmax"), [x], shape, axis=int(self.random.integers(len(shape))))

    def matmul(self, x, shape):
        columns = self.pick(1, 7, 16, 48, 83)
        batch = [self.pick(1, n) for n in shape[:-2]]
        fixed = self.pick(True, False)
        right = (
            self.weight(shape[-1], columns, scale=shape[-1] ** -0.5)
            if fixed
            else self.input([*batch, shape[-1], columns])
        )
        return self.add("MatMul", [x, right], [*shape[:-1], columns])

    def window(self, x, shape):
        if len(shape) < 3:
            return self.unary(x, shape)
        kernel = [min(self.pick(1, 2, 3), n) for n in shape[2:]]
        strides = [self.pick(1, 1, 2) for _ in kernel]
        pads = self.random.integers(0, kernel, (2, len(kernel)))
        space = (np.array(shape[2:]) + pads.sum(0) - kernel) // strides + 1
        geometry = {"kernel_shape": kernel, "strides": strides, "pads": pads.reshape(-1).tolist()}
        if self.pick(True, False, False):
            return self.add(self.pick("MaxPool", "AveragePool"), [x], [*shape[:2], *space], **geometry)
        groups = self.pick(1, 1, *[n for n in (2, 3, shape[1]) if shape[1] % n == 0])
        outputs, depth = groups * self.pick(1, 2, 5, 17, 32), shape[1] // groups
        filters = self.weight(outputs, depth, *kernel, scale=(depth * np.prod(kernel)) ** -0.5)
        return self.add(
            "Conv", [x, filters, self.weight(outputs)], [shape[0], outputs, *space], group=groups, **geometry
        )


def random_model(seed, steps=5):
    graph = RandomGraph(seed)
    x = graph.input([graph.pick(1, 2, 3), *[graph.pick(2, 5, 6, 13, 16, 19) for _ in range(graph.pick(1, 2, 3, 3))]])
    light = ("unary", "binary", "binary", "transpose", "reshape", "slice", "concat", "pad", "gather")
    for _ in range(steps):
        large = np.prod(graph.shapes[x]) > 50_000
        step = "slice" if large else graph.pick(*light, "reduce", "normalize", "matmul", "matmul", "window", "window")
        x = getattr(graph, step)(x, graph.shapes[x])
    outputs = {x, graph.pick(*graph.nodes).output[0]} if graph.pick(True, False, False) else {x}
    declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in sorted(outputs)]
    proto = helper.make_graph(graph.nodes, "random", graph.inputs, declared, graph.initializers)
    return helper.make_model(proto, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
