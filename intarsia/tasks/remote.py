"""A workload that lives in the worker's child process, so that the worker itself never opens a user's model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from intarsia.isolation.child import ChildFailedError
from intarsia.tasks.contract import JobContext
from intarsia.tuning.request import Request, WorkloadCache
from intarsia.tuning.workload import STEP_SECONDS, Workload

T = TypeVar("T")

_in_child = WorkloadCache()


@dataclass(frozen=True)
class RemoteWorkload:
    context: JobContext
    request: Request

    def open(self, tool: Callable[[Workload], T], timeout: float = STEP_SECONDS) -> T:
        return cast(T, _Proxy(partial(self._call, tool, timeout)))

    def _call(self, tool: Callable[..., Any], timeout: float, method: str, *arguments: Any) -> Any:
        try:
            return self.context.call(_call_in_child, self.request, tool, method, arguments, timeout=timeout)
        except ChildFailedError as error:
            error.add_note(f"{tool.__name__}.{method}")
            raise


@dataclass(frozen=True)
class _Proxy:
    call: Callable[..., Any]

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self.call, method)


def _call_in_child(request: Request, tool: Callable[..., Any], method: str, arguments: tuple[Any, ...]) -> Any:
    return getattr(_in_child(request).open(tool), method)(*arguments)
