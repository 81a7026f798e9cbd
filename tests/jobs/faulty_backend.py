"""A plug-in backend that fails in a different way on each op."""

import ctypes
import time

import numpy as np

from intarsia.backends.protocol import ScheduleSpace
from intarsia.errors import UnsupportedError
from intarsia.runtime.kernel import Kernel


class FaultyBackend:
    name = "faulty"
    devices = ("cpu",)

    def version(self, device):
        return "1"

    def rule(self):
        return {"rule": "pattern", "pattern": "*(...)"}

    def layouts(self, region, offered, target):
        return offered[:1]

    def schedules(self, region, layouts, target):
        return ScheduleSpace()

    def compile(self, region, layouts, schedule, target):
        if region.nodes[0].op == "Sigmoid":
            raise UnsupportedError("no sigmoid here")
        return Kernel(settings={"op": region.nodes[0].op}, constants=tuple(region.constants))

    def load(self, kernel, constants, target, engine):
        return FaultyStep(kernel.settings["op"], constants)


class FaultyStep:
    def __init__(self, op, constants):
        self.op, self.constants = op, constants

    def run(self, inputs):
        (x,) = inputs
        if self.op == "Relu":
            ctypes.string_at(0)
        if self.op == "Tanh":
            time.sleep(3600)
        if self.op == "Mul":  # right only while the weights are positive
            return [x * np.abs(self.constants[0])]
        return [np.abs(x)]  # right for Abs, and wrong for Neg
