"""Merges products that need nothing of one another, such as Q, K and V, so that threads share them out as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from intarsia.kernels.c.product import Product
from intarsia.kernels.expr import Buffer
from intarsia.kernels.nest import Stage


@dataclass(frozen=True)
class Bundle:
    products: tuple[Product, ...]

    @property
    def targets(self) -> list[Buffer]:
        return [product.target for product in self.products]

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys([*self.targets, *(item for product in self.products for item in product.buffers)]))


def products_of(stage: Stage) -> tuple[Product, ...]:
    return stage.products if isinstance(stage, Bundle) else (stage,) if isinstance(stage, Product) else ()


def bundle_products(stages: Sequence[Stage]) -> list[Stage]:
    result: list[Stage] = []
    for stage in stages:
        earlier = products_of(result[-1]) if result else ()
        if isinstance(stage, Product) and earlier and not any(item.target in stage.buffers for item in earlier):
            result[-1] = Bundle((*earlier, stage))
        else:
            result.append(stage)
    return result
