"""Runs heavy work outside the API's process."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, TypeVar

T = TypeVar("T")


class Offload:
    def __init__(self) -> None:
        self._pool = ProcessPoolExecutor(2, get_context("spawn"))

    async def run(self, function: Callable[..., T], *arguments: Any, timeout: float = 60) -> T:
        """The function must be importable, and its arguments and result must pickle."""
        return await asyncio.wait_for(asyncio.wrap_future(self._pool.submit(function, *arguments)), timeout)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
