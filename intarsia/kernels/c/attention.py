"""The attention family: row-wise work and the products on either side of it, run in strips.

With a product on both sides it is attention, whose scores never leave the cache. With one only after it, it is a
prologue, such as the normalisation before a convolution.
"""

from __future__ import annotations

from collections.abc import Sequence

from intarsia.kernels.c.loops import CpuRegion, LoopNest, LoopSchedule
from intarsia.kernels.c.pipeline import PLAIN_RIVALS, StripSchedule, StripTemplate
from intarsia.kernels.c.stage import ChainLink, CpuProgram, CpuStage, find_stages
from intarsia.kernels.c.tiles import TiledProduct, tile_schedules
from intarsia.kernels.expr import Buffer


class AttentionTemplate(StripTemplate):
    @classmethod
    def space(cls, region: CpuRegion, default: CpuProgram) -> Sequence[LoopSchedule]:
        products = find_stages(TiledProduct, default.stages)
        if len(products) > 1 and all(each.sizes[1] == 1 and not each.right.buffer.fixed for each in products):
            # One query, as in decoding: packing the keys would cost more than multiplying them.
            return [
                *(LoopSchedule(tile=vectors * region.isa.lanes) for vectors in (4, 1)),
                *tile_schedules(products[-1])[:1],
            ]
        strips = [StripSchedule.extending(item, tile=region.isa.lanes) for item in cls.strips(default, region.threads)]
        # Rows that overlap, as a window's do, cannot be cut apart.
        if not strips or not cls.lower(region, strips[0]).stages[-1].own_buffers:
            return []
        return [*strips, *tile_schedules(products[-1])[:PLAIN_RIVALS]]

    @staticmethod
    def chain(stages: Sequence[CpuStage]) -> list[ChainLink]:
        def feeder(stage: CpuStage, sources: Sequence[Buffer]) -> CpuStage | None:
            writers = [other for other in stages if other.buffers[0] in sources]
            readers = [other for other in stages if writers and writers[0].buffers[0] in other.buffers[1:]]
            return writers[0] if len(writers) == 1 and readers == [stage] else None

        match stages:
            case [*_, TiledProduct() as last] if isinstance(middle := feeder(last, [last.left.buffer]), LoopNest):
                first = feeder(middle, middle.buffers[1:])
                return [first, middle, last] if isinstance(first, TiledProduct) else [middle, last]
        return []
