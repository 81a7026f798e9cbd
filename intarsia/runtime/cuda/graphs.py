"""Records launches as CUDA graphs, and replays them as a plan's segments."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from intarsia.devices.cuda import import_cupy
from intarsia.runtime.engine import StreamSlot
from intarsia.runtime.formulas import Sizes

if TYPE_CHECKING:
    from intarsia.runtime.cuda.engine import CudaEngine, CudaLaunch

EVENT_RESOLUTION_US = 0.5


@dataclass(frozen=True)
class BlockingLaunch:
    """A launch that cannot be captured: it uses streams of its own, and returns when its work is done."""

    work: Callable[[], None]

    def __call__(self, engine: CudaEngine) -> None:
        self.launch(engine.stream)

    def launch(self, stream: Any) -> None:
        stream.synchronize()
        self.work()


class CapturedLaunches:
    """Launches as one CUDA graph, or as several with blocking launches between them. Nothing runs until `launch`."""

    def __init__(self, engine: CudaEngine, launches: Sequence[CudaLaunch]) -> None:
        self._launches = launches  # a graph keeps neither their memory nor their code alive
        self._pieces: list[Any] = []
        for blocking, group in itertools.groupby(launches, lambda launch: isinstance(launch, BlockingLaunch)):
            run = list(group)
            self._pieces += run if blocking else [_captured(engine, run)]

    def launch(self, stream: Any) -> None:
        for piece in self._pieces:
            piece.launch(stream)


def _captured(engine: CudaEngine, launches: Sequence[CudaLaunch]) -> Any:
    engine.stream.begin_capture()
    try:
        for launch in launches:
            launch(engine)
    except BaseException:
        with suppress(import_cupy().cuda.runtime.CUDARuntimeError):
            engine.stream.end_capture()  # or the stream would stay unusable
        raise
    graph = engine.stream.end_capture()
    graph.upload(engine.stream)
    return graph


class CudaSegment:
    """Its first run is direct, which lets the libraries finish their lazy set-up. Later runs replay one graph.

    `lanes` has an engine for each lane that the slots name, and begins with the one that owns the segment.
    """

    def __init__(
        self,
        lanes: Sequence[CudaEngine],
        steps: Sequence[Sequence[CudaLaunch]],
        slots: Sequence[StreamSlot],
        closing: Sequence[CudaLaunch] = (),
    ) -> None:
        self._engine, self._lanes, self._slots = lanes[0], lanes, slots
        self._steps, self._closing = [list(step) for step in steps], list(closing)
        self._recording: CapturedLaunches | None = None
        self._marked: tuple[CapturedLaunches, list[Any]] | None = None  # with an event round each step, and the events

    def resize(self, sizes: Sizes) -> None:
        """No launch here depends on them."""

    def run(self) -> None:
        engine = self._engine
        if self._recording is not None:
            return engine.replay(self._recording)
        engine.wait()
        for lane, run in itertools.groupby(zip(self._slots, self._steps, strict=True), lambda pair: pair[0].lane):
            self._lanes[lane].execute([launch for _, step in run for launch in step])
        engine.execute(self._closing)
        self._recording = engine.capture(self._forked() + self._closing)
        engine.stream.synchronize()

    def _forked(self) -> list[CudaLaunch]:
        """A stream joins a capture by waiting for an event of it, and must be waited for before the capture ends."""
        if len(self._lanes) == 1:
            return [launch for step in self._steps for launch in step]
        # Were the launch to refer to the segment, only the cycle collector could free their device memory.
        lanes, slots, steps = self._lanes, self._slots, self._steps
        main, *sides = (lane.stream for lane in lanes)
        awaited = {number for slot in slots for number in slot.after}

        def everything(_: CudaEngine) -> None:
            start = main.record()
            finished: dict[int, Any] = {}
            for stream in sides:
                stream.wait_event(start)
            for number, (slot, step) in enumerate(zip(slots, steps, strict=True)):
                lane = lanes[slot.lane]
                for earlier in slot.after:
                    lane.stream.wait_event(finished[earlier])
                for launch in step:
                    launch(lane)
                if number in awaited:
                    finished[number] = lane.stream.record()
            for stream in sides:
                main.wait_event(stream.record())

        return [everything]

    def profile(self) -> list[float]:
        """One step at a time. The events are nodes of a graph, since between direct launches they would time Python.

        The gap between two events with nothing between them is what an event adds, and is taken off each step.
        """
        engine, cuda = self._engine, import_cupy().cuda
        with engine.current():
            if self._marked is None:
                events = [cuda.Event() for _ in range(len(self._steps) + 2)]
                launches: list[CudaLaunch] = [partial(_mark, events[0])]
                for step, event in zip([*self._steps, []], events[1:], strict=True):
                    launches += [*step, partial(_mark, event)]
                self._marked = engine.capture(launches + self._closing), events
            recording, events = self._marked
            engine.replay(recording)
            engine.wait()
            *gaps, empty = (cuda.get_elapsed_time(*pair) * 1000 for pair in itertools.pairwise(events))
        return [
            max(gap - empty, EVENT_RESOLUTION_US) if step else 0 for gap, step in zip(gaps, self._steps, strict=True)
        ]


def _mark(event: Any, engine: CudaEngine) -> None:
    # During capture, CuPy's own `record` makes only a dependency, which has no time.
    from cuda.bindings import driver

    external = int(driver.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL)
    (status,) = driver.cuEventRecordWithFlags(event.ptr, engine.stream.ptr, external)
    if status:
        raise RuntimeError(f"recording an event in a CUDA graph failed with {status.name}")
