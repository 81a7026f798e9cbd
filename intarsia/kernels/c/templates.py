"""The families of CPU kernels. Each is one template, with a typed schedule, its space, its lowering and its stages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from intarsia.errors import UnsupportedError
from intarsia.graph.sizes import typical
from intarsia.kernels.c.attention import AttentionTemplate
from intarsia.kernels.c.loops import CpuRegion, LoopSchedule, LoopTemplate
from intarsia.kernels.c.product import ProductTemplate
from intarsia.kernels.c.stage import CpuProgram, find_stages
from intarsia.kernels.c.stencil import StencilTemplate
from intarsia.kernels.c.tiles import ProductSchedule, TiledProduct
from intarsia.kernels.c.winograd import WinogradTemplate

# A region takes its schedules from the first template that offers any.
TEMPLATES = (AttentionTemplate, WinogradTemplate, ProductTemplate, StencilTemplate, LoopTemplate)


def read_schedule(options: Mapping[str, Any]) -> tuple[type[LoopTemplate], LoopSchedule]:
    """Options belong to the simplest template that has them all. With none, products are still tiled."""
    if not options:
        return ProductTemplate, ProductSchedule()
    fitting = [template for template in TEMPLATES if options.keys() <= template.schedule_type.model_fields.keys()]
    if not fitting:
        raise UnsupportedError(f"no family of C kernels has the schedule options {', '.join(sorted(options))}")
    template = min(fitting, key=lambda template: len(template.schedule_type.model_fields))
    try:
        return template, template.schedule_type.model_validate(dict(options))
    except ValidationError as error:
        raise UnsupportedError(f"the schedule {dict(options)} is invalid: {error.errors()[0]['msg']}") from error


def lower_region(region: CpuRegion, options: Mapping[str, Any]) -> CpuProgram:
    template, schedule = read_schedule(options)
    return template.lower(region, schedule)


def schedule_space(region: CpuRegion) -> tuple[tuple[dict[str, Any], ...], str]:
    """The schedules worth trying, and a name shared by the regions that have the same products."""
    default = lower_region(region, {})
    space = next(space for template in TEMPLATES if (space := template.space(region, default)))
    schedules = tuple(schedule.model_dump(exclude_unset=True) for schedule in space)
    if not (products := find_stages(TiledProduct, default.stages)):
        return schedules, ""
    last = products[-1]
    extents = [
        [(str(axis.extent), typical(axis.extent)) for axis in axes]
        for axes in (last.batch, last.rows, last.depth, [last.column])
    ]
    return schedules, repr((extents, last.right.buffer.fixed, len(products), [sorted(item) for item in schedules]))
