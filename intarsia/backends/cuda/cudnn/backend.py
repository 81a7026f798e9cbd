"""The `cudnn` backend. A schedule names one of the library's execution plans."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from intarsia.backends.cuda.convolution import CONVOLUTION_PATTERNS, match_convolution
from intarsia.backends.cuda.cudnn.attention import ATTENTION_RULES, match_attention
from intarsia.backends.cuda.cudnn.padded_image import (
    PADDED_PATTERNS,
    begins_with_cast,
    channel_choices,
    match_padded,
    padding_region,
)
from intarsia.backends.cuda.cupy import CupyBackend
from intarsia.backends.cuda.support import accepted, family_of, pattern_table, sizes_of
from intarsia.backends.protocol import Schedule, ScheduleSpace
from intarsia.devices.cuda import import_cupy
from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.graph.ir import Graph
from intarsia.layout.order import Layouts
from intarsia.runtime.cuda.cudnn.library import MOST_PLANS, build_plan, library_version, plan_names
from intarsia.runtime.cuda.cudnn.step import CudnnCall, image_bytes, load
from intarsia.runtime.cuda.operands import stamp
from intarsia.runtime.cuda.sized import at_sizes, reserved_workspace
from intarsia.runtime.kernel import Kernel

_VERSION = 3  # raise it whenever the graph for some region changes


def match_call(region: Graph, layouts: Layouts, target: Target) -> tuple[CudnnCall, tuple[str, ...]]:
    if any(node.kind == "Softmax" for node in region.nodes):
        found = match_attention(region, layouts)
        return CudnnCall(problem=found.attention, operands=found.operands), found.constants
    if begins_with_cast(region):
        return match_padded(region, layouts, target)
    match = match_convolution(region, layouts, target.precision, "cuDNN")
    return CudnnCall(problem=match.convolution, operands=match.operands, weights=match.weights), match.constants


class CudnnBackend:
    name = "cudnn"
    devices: tuple[DeviceKind, ...] = ("cuda",)
    load = staticmethod(load)
    takes_ranges = plans_each_size = True

    def version(self, device: Device) -> str:
        import_cupy()
        return f"graphs {_VERSION}, {library_version()}"

    def rule(self) -> Mapping[str, Any]:
        return pattern_table([*CONVOLUTION_PATTERNS, *PADDED_PATTERNS], ATTENTION_RULES)

    def layouts(self, region: Graph, offered: Sequence[Layouts], target: Target) -> Sequence[Layouts]:
        return accepted(offered, lambda layouts: match_call(region, layouts, target))

    def schedules(self, region: Graph, layouts: Layouts, target: Target) -> ScheduleSpace:
        problem = match_call(region, layouts, target)[0].problem
        schedules: tuple[Schedule, ...] = tuple({"plan": name} for name in plan_names(at_sizes(problem)))
        if begins_with_cast(region):
            counts = channel_choices(region)
            schedules = tuple(
                {"plan": name, "channels": count}
                for count in counts
                for name in plan_names(at_sizes(match_padded(region, layouts, target, count)[0].problem))[
                    : MOST_PLANS // len(counts)
                ]
            )
        shape = problem.model_dump(exclude={"residual", "relu", "scale"})
        return ScheduleSpace(schedules, family_of([self.name, shape, schedules]), opaque=True)

    def compile(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> Kernel:
        call, constants = match_call(region, layouts, target)
        padding, sizes = None, sizes_of(region)
        if begins_with_cast(region):
            channels = schedule.get("channels", channel_choices(region)[0])
            call, _ = match_padded(region, layouts, target, channels)
            padding = CupyBackend().compile(
                *padding_region(region, layouts, channels), {"vector": channels, "tiled": False}, target
            )
        name = schedule["plan"] if schedule else plan_names(at_sizes(call.problem))[0]
        settings = {**stamp(library_version(), target), "call": call.model_dump(mode="json"), "plan": name}
        workspace_bytes = reserved_workspace(build_plan(at_sizes(call.problem), name).workspace_bytes, sizes)
        if padding:
            return Kernel(
                padding.binary,
                {**settings, "padding": padding.settings},
                constants,
                image_bytes(call) + workspace_bytes,
                sizes=sizes,
            )
        return Kernel(settings=settings, constants=constants, workspace_bytes=workspace_bytes, sizes=sizes)
