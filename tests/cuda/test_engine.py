"""The CUDA engine, device discovery and the loading of generated kernels, on a simulated card."""

import inspect
import json
import operator
import os
import re
import subprocess
import sys
import weakref
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cupy
import numpy as np
import pynvml
import pytest
from cuda.pathfinder import find_nvidia_header_directory

from intarsia.backends.cuda.cupy import CupyBackend
from intarsia.devices.cuda import cuda_devices
from intarsia.errors import UnavailableError
from intarsia.graph.ir import BFLOAT16, ValueType
from intarsia.runtime.cuda.engine import CudaEngine
from intarsia.runtime.cuda.graphs import BlockingLaunch
from intarsia.runtime.engine import StreamSlot
from tests.cuda.cases import GENERATED
from tests.cuda.simulated import card
from tests.cuda.support import TARGET, check_backend, feeds_for, images_last, run_on_engine

FOUR = ValueType(np.dtype(np.float32), (4,))


def launch_of(work=lambda: None, microseconds=0):
    def run():
        work()
        card.state.clock_us += microseconds

    return lambda engine: engine.stream.enqueue(run)


def counter(engine):
    """A view of zeros, and a launch that adds 1 to it."""
    view = engine.allocate(FOUR.nbytes).view(0, FOUR)
    return view, launch_of(lambda: card.contents(view).__iadd__(1))


def test_the_simulation_has_the_signatures_of_the_real_cupy():
    pairs = [(operator.attrgetter(path)(cupy), fake) for path, fake in card.REPLACEMENTS.items()]
    for real, fake in list(pairs):
        if inspect.isclass(fake):
            methods = vars(fake).keys() - {"enqueue", "run_until", "flags"}
            pairs += [(getattr(real, name), getattr(fake, name)) for name in methods if not name.startswith("_")]
    compared = 0
    for real, fake in pairs:
        # Cython puts a signature at the head of a docstring.
        if declared := re.match(r"[\w.]+\(([^*]*?)\)", real.__doc__ or ""):
            names = [part.split("=")[0].split()[-1] for part in declared[1].split(",") if part]
            used = list(inspect.signature(fake).parameters)
            assert used == names[: len(used)], real
            compared += 1
    assert compared >= 15


def test_the_simulated_device_has_the_properties_of_a_real_one():
    declarations = (Path(find_nvidia_header_directory("cudart")) / "driver_types.h").read_text()
    fields = declarations.partition("struct __device_builtin__ cudaDeviceProp")[2].partition("};")[0]
    for name in card.REPLACEMENTS["cuda.runtime.getDeviceProperties"](0):
        assert re.search(rf" {name}[;\[]", fields), name


@pytest.mark.parametrize(
    ("before", "expected"), [("pass", "no GPU can be used"), ("sys.modules['cupy'] = None", "`cuda` extra")]
)
def test_without_a_card_the_error_gives_cause_and_remedy(before, expected):
    script = f"import sys; {before}; from intarsia.devices.cuda import cuda_devices; cuda_devices()"
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    last = done.stderr.splitlines()[-1]
    assert "UnavailableError" in last and expected in last and "--device cpu" in last


def test_backends_import_and_name_their_rules_without_their_libraries():
    script = """
import json, sys
sys.modules.update(cupy=None, cuda=None, cudnn=None)
from intarsia.backends.registry import backend_statuses, get_backend
from intarsia.devices.cuda import REFERENCE_GPU
assert all(get_backend(name).rule() for name in ("cupy", "cublas", "cudnn"))
print(json.dumps({status.name: status.unavailable for status in backend_statuses(REFERENCE_GPU)}))
"""
    reasons = json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert all("`cuda` extra" in reasons[name] for name in ("cupy", "cublas", "cudnn"))


def test_devices_are_described_as_far_as_they_can_be_read(simulated, monkeypatch):
    def power_limit(bus):
        if bus == "0000:01:00.0":
            raise LookupError
        return 700_000

    nvml = SimpleNamespace(
        NVMLError=LookupError,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlSystemGetDriverVersion=lambda: "580.1",
        nvmlDeviceGetHandleByPciBusId=lambda bus: bus,
        nvmlDeviceGetEnforcedPowerLimit=power_limit,
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    first, second = cuda_devices()
    assert (first.model, first.isa, second.index) == ("Simulated", "sm_90", 1)
    assert second.details == {"multiprocessors": "132", "driver": "CUDA 13.1", "driver_release": "580.1"}
    assert first.details == {**second.details, "power_limit": "700 W"}
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert cuda_devices()[0].details == {"multiprocessors": "132", "driver": "CUDA 13.1"}


_OURS = os.getpid()


@pytest.mark.parametrize(
    ("present", "busy", "disturbed"),
    [
        ([_OURS], [_OURS], False),
        ([_OURS, -1], [_OURS], False),  # it only holds memory
        ([_OURS, -1], [_OURS, -2], False),  # it has ended, as a replaced child has
        ([_OURS, -1], [-1], True),
        ([-1, -2], [-1], False),  # the host's numbers, seen from a container
        ([-1, -2], [-1, -2], True),
        ([_OURS, -1], None, False),  # the driver will not say
    ],
)
def test_only_another_process_that_computes_disturbs(engine, monkeypatch, present, busy, disturbed):
    def utilization(card, microseconds):
        if busy is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        assert 1e6 <= microseconds <= 2e6
        return [pynvml.c_nvmlProcessUtilizationSample_t(pid=pid, smUtil=50) for pid in busy]

    for name in ("nvmlInit", "nvmlShutdown", "nvmlDeviceGetHandleByPciBusId"):
        monkeypatch.setattr(pynvml, name, lambda *_: None)
    processes = [pynvml.c_nvmlProcessInfo_t(pid=pid) for pid in present]
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda card: processes)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetProcessUtilization", utilization)
    assert engine.disturbed(since=2.0) == disturbed


@pytest.mark.parametrize(
    "array",
    [np.arange(12, dtype=np.int16).reshape(3, 4).T, np.array(2.5, BFLOAT16), np.zeros((0, 3), bool)],
    ids=["strided", "scalar", "empty"],
)
def test_host_arrays_make_the_round_trip(engine, array):
    written = engine.allocate(256 + array.nbytes).view(256, ValueType.of(array))
    engine.write(written, array)
    for view in (written, engine.upload(array).view(0, ValueType.of(array))):
        result = engine.clone(view, on_device=False)
        assert not engine.owns(result)
        assert (result.shape, result.dtype, result.tobytes()) == (array.shape, array.dtype, array.tobytes())


def test_a_write_waits_for_the_callers_work_and_holds_back_what_follows(engine, simulated):
    view, array = counter(engine)[0], cupy.empty((4,), np.float32)
    simulated.caller.enqueue(lambda: card.contents(array).fill(1))
    engine.write(view, array)
    assert (engine.read(view) == 1).all()
    engine.write(view, array)
    simulated.caller.enqueue(lambda: card.contents(array).fill(2))
    simulated.caller.synchronize()
    assert (engine.read(view) == 1).all()


def test_reading_a_callers_array_waits_for_the_callers_work(engine, simulated):
    array = cupy.empty((4,), np.float32)
    simulated.caller.enqueue(lambda: card.contents(array).fill(1))
    with engine.callers_stream():
        assert (engine.read(array) == 1).all()


def test_a_clone_follows_the_segment_and_earlier_users_of_its_memory(engine, simulated, monkeypatch):
    view, add = counter(engine)
    reused = cupy.empty((4,), np.float32)
    monkeypatch.setattr(cupy, "empty", lambda shape, dtype: reused)
    simulated.caller.enqueue(lambda: card.contents(reused).fill(9))
    segment = engine.segment([[add]])
    segment.run()
    segment.run()
    clone = engine.clone(view, on_device=True)
    assert engine.owns(clone) and (card.fetched(clone) == 2).all()


def test_callers_on_two_streams_take_turns_and_the_host_waits_for_neither(engine, simulated):
    view, add = counter(engine)
    segment, results = engine.segment([[add]]), []
    segment.run()
    for _ in range(2):
        simulated.caller = cupy.cuda.Stream()
        with engine.callers_stream():
            segment.run()
            results.append(engine.clone(view, on_device=True))
    assert (card.contents(view) == 1).all()
    assert [card.fetched(result)[0] for result in results] == [2, 3]


def test_lanes_wait_for_each_other_only_where_their_seats_say(engine, simulated):
    order = []
    steps = [[launch_of(lambda number=number: order.append(number))] for number in range(5)]
    segment = engine.branches(
        steps, [StreamSlot(0), StreamSlot(0), StreamSlot(1, (0,)), StreamSlot(0, (2,)), StreamSlot(2)]
    )
    segment.run()
    segment.run()
    engine.wait()
    assert order == [0, 1, 2, 3, 4, 4, 0, 2, 1, 3] and simulated.captures == 1
    alive = weakref.ref(segment)
    del segment
    assert alive() is None


def test_a_blocking_launch_runs_between_two_graphs(engine, simulated):
    view, add = counter(engine)
    steps = [[add], [BlockingLaunch(lambda: card.contents(view).__imul__(2))], [add]]
    segment = engine.branches(steps, [StreamSlot(0), StreamSlot(1, (0,)), StreamSlot(0, (1,))])
    for run, expected in ((segment.run, 3), (segment.run, 9), (segment.profile, 21)):
        run()
        assert (engine.read(view) == expected).all()
    assert simulated.captures == 4


def test_a_segment_is_captured_once_and_runs_once_each_time(engine, simulated):
    view, add = counter(engine)
    segment = engine.segment([[add, add], [], [add]])
    for runs in (1, 2, 3):
        segment.run()
        assert (engine.read(view) == 3 * runs).all()
    assert simulated.captures == 1


def test_a_profile_runs_once_and_charges_each_step_without_its_event(engine, simulated):
    simulated.mark_us = 2
    view, add = counter(engine)
    segment = engine.segment([[add, launch_of(microseconds=3)], [], [launch_of(microseconds=5)] * 2])
    for runs in (1, 2):
        assert segment.profile() == pytest.approx([3, 0, 10])
        assert (engine.read(view) == runs).all()


def test_the_stream_survives_a_failed_capture(engine):
    view, add = counter(engine)
    with pytest.raises(ZeroDivisionError):
        engine.capture([add, lambda _: 1 / 0])
    assert (engine.read(view) == 0).all()


@pytest.mark.parametrize(("model_bytes", "cooled"), [(0, False), (100 * card.CACHE_BYTES, True)])
def test_a_sample_is_of_one_repeat_without_the_sweep_of_the_cache(engine, simulated, model_bytes, cooled):
    sample = engine.stopwatch([launch_of(microseconds=4)] * 2, [counter(engine)[0]], model_bytes)
    simulated.fill_us = 1e6
    assert sample() == pytest.approx(8)
    assert (simulated.clock_us > simulated.fill_us) == cooled


def test_an_engine_keeps_to_its_device(simulated):
    with cupy.cuda.Device(1):
        engine = CudaEngine()
    view, add = counter(engine)
    segment = engine.segment([[add]])
    segment.run()
    segment.run()
    segment.profile()
    assert (engine.read(view) == 3).all() and simulated.device == 0
    engine.stopwatch([add], [view], 100 * card.CACHE_BYTES)()


def test_a_full_card_is_a_memory_error(engine):
    with pytest.raises(MemoryError, match="no room"):
        engine.allocate(card.MEMORY_BYTES + 1)


@pytest.mark.parametrize(("status", "kind"), [(2, MemoryError), (209, UnavailableError)])
def test_a_kernel_that_the_driver_refuses(engine, monkeypatch, status, kind):
    def refuse(module, name):
        error = cupy.cuda.driver.CUDADriverError.__new__(cupy.cuda.driver.CUDADriverError)  # its text needs a driver
        error.status = status
        raise error

    monkeypatch.setattr(card.Module, "get_function", refuse)
    backend = CupyBackend()
    with pytest.raises(kind):
        backend.load(backend.compile(GENERATED["scalar"](), {}, {}, TARGET), [], TARGET, engine)


@pytest.mark.parametrize("name", ["batch norm", "group norm", "two results"])
def test_generated_kernels_load_and_bind(engine, name):
    region = GENERATED[name]()
    check_backend(engine, CupyBackend(), region, images_last(region), schedules=1)


def test_a_bound_kernel_reports_its_fault(engine):
    region = GENERATED["embedding"]()
    with pytest.raises(IndexError, match="tensor 'x' holds an index outside"):
        run_on_engine(engine, CupyBackend(), region, {}, {}, feeds_for(region, x=np.full((2, 5), 100)))


def test_a_kernel_for_another_card_is_unavailable(engine):
    backend = CupyBackend()
    kernel = backend.compile(GENERATED["scalar"](), {}, {}, TARGET)
    with pytest.raises(UnavailableError, match="made for sm_80, and this machine has sm_90"):
        backend.load(replace(kernel, settings={**kernel.settings, "architecture": "sm_80"}), [], TARGET, engine)
