"""The algebra of run-time sizes, and what a job makes of its dimensions."""

import itertools
import random
from dataclasses import replace

import numpy as np
import onnx
import pytest

from intarsia import BadInputError
from intarsia.devices.cpu import cpu_device
from intarsia.errors import UnsupportedError
from intarsia.frontend.dimensions import Range
from intarsia.frontend.files import write_arrays
from intarsia.frontend.model import read_sized_model
from intarsia.graph import sizes
from intarsia.graph.sizes import Symbol
from intarsia.jobs import JobOptions
from intarsia.measure.samples import other_sizes
from intarsia.runtime.formulas import parse_size, size_function
from intarsia.tasks.driver import first_request
from intarsia.tuning.bands import BandPlanner
from intarsia.tuning.building import PlanBuilder
from intarsia.tuning.plan_bench import PlanBench
from intarsia.tuning.planner import Planner
from intarsia.tuning.records import Partition, Partitioning
from intarsia.tuning.request import WorkloadCache
from tests.ranges.models import OpenGraph, decoder
from tests.support.jobs import job_files, workload_of

A, B = Symbol(0, 1, 9, 4), Symbol(1, 0, 7, 2)
POINTS = list(itertools.product(range(1, 10), range(8)))


def random_size(chooser, depth):
    """A size, and the same arithmetic on plain numbers."""
    if not depth:
        number = chooser.randint(-3, 9)
        return chooser.choice([(A.size, lambda a, b: a), (B.size, lambda a, b: b), (number, lambda a, b: number)])
    (x, f), (y, g), divisor = random_size(chooser, depth - 1), random_size(chooser, depth - 1), chooser.randint(2, 6)
    ours, plain = chooser.choice(
        [(op, op) for op in (lambda p, q: p + q, lambda p, q: p - q, lambda p, q: p * q)]
        + [(op, op) for op in (lambda p, q: (p + q) // divisor, lambda p, q: p % divisor)]
        + [(sizes.greater, max), (sizes.lesser, min)]
    )
    return ours(x, y), lambda a, b: plain(f(a, b), g(a, b))


@pytest.mark.parametrize("seed", range(4))
def test_sizes_keep_their_values_and_stay_within_their_bounds(seed):
    chooser = random.Random(seed)
    for _ in range(60):
        size, plain = random_size(chooser, 3)
        expected, stored = [plain(*point) for point in POINTS], size_function([size])
        assert [sizes.value_at(size, {A: a, B: b}) for a, b in POINTS] == expected
        assert [stored(point)[0] for point in POINTS] == expected
        assert sizes.lowest(size) <= min(expected) <= max(expected) <= sizes.highest(size)
        reread = parse_size(str(size), (A, B))
        assert [sizes.value_at(reread, {A: a, B: b}) for a, b in POINTS] == expected


def test_two_ways_of_halving_are_one_size():
    twice = ((A.size - 1) // 2 + 1 + 2 - 3) // 2 + 1
    assert twice == (A.size + 3) // 4


def test_an_order_that_depends_on_the_size_is_refused():
    assert A.size * (B.size + 1) >= A.size
    with pytest.raises(UnsupportedError):
        _ = A.size < 5


def choices(model, folder, inputs=None, **options):
    onnx.save(model, folder / "model.onnx")
    return workload_of(folder / "model.onnx", folder, inputs=inputs, **options).open(BandPlanner).choices()


def layer(*shape):
    g = OpenGraph(0)
    return g.model(g.add("MatMul", [g.input((*shape, 4), "x"), g.weight(4, 4)]))


def test_bands_cover_the_ranges_without_a_gap(tmp_path):
    found = choices(layer("batch", "seq"), tmp_path, dims={"batch": "1..32", "seq": "1..256"})
    assert [str(choice) for choice in found] == ["batch*seq=1..20", "batch*seq=21..406", "batch*seq=407..8192"]
    for batch, seq in itertools.product(range(1, 33), range(1, 257)):
        (dims,) = (choice.dims for choice in found if choice.band.low <= batch * seq <= choice.band.high)
        assert dims["batch"].low <= batch <= dims["batch"].high
        assert dims["seq"].low <= seq <= dims["seq"].high


def test_no_band_pins_the_length_of_a_state(tmp_path):
    dims = {"batch": 1, "seq": 1, "past": "1..900", "total": "past+seq"}
    (choice,) = choices(decoder(), tmp_path, dims=dims, state=["past.*=present.*"])
    assert str(choice) == "past=1..900"


def test_requests_say_which_sizes_matter(tmp_path):
    files = [tmp_path / f"{rows}.npz" for rows in (30, 50, 60)]
    for file in files:
        write_arrays(file, {"x": np.ones((int(file.stem), 4), np.float32)})
    (given,) = choices(layer("n"), tmp_path, files, dims={"n": "1..4096"})
    assert (str(given), given.dims["n"].typical) == ("n=1..4096", 50)
    (spanned,) = choices(layer("n"), tmp_path, files)
    assert str(spanned) == "n=30..60"
    with pytest.raises(BadInputError, match=r"makes 'n' 60, which is outside 1\.\.50"):
        choices(layer("n"), tmp_path, files, dims={"n": "1..50"})


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        (
            {"past": "0..9", "total": "1..20"},
            r"with batch=1, seq=4, past=\d+, total=\d+, node .* link one to the others",
        ),
        ({"past": [2, 4], "total": [6, 8]}, r"with batch=1, seq=4, past=\d, total=\d, node .* link one to the others"),
        ({"past": 1}, r"no size is given for dimension 'total'.* a range such as 1\.\.512"),
        ({"past": "total", "total": "past+seq"}, "which depends on it in turn"),
        ({"past": 1, "total": "past+length"}, "'length', which is not a dimension"),
        ({"past": "seq-5", "total": "past+seq"}, "past=seq-5 can be negative"),
        ({"batch": 0, "past": 1, "total": 5}, "with batch=0, .* every output is empty|cannot run"),
    ],
)
def test_sizes_that_the_model_cannot_take_are_refused_by_name(tmp_path, dims, message):
    with pytest.raises(BadInputError, match=message):
        choices(decoder(), tmp_path, dims={"batch": 1, "seq": 4} | dims)


@pytest.mark.parametrize("size", [0, "0..4"])
def test_a_size_that_leaves_every_output_empty_is_refused(tmp_path, size):
    with pytest.raises(BadInputError, match="with n=0, every output is empty"):
        choices(layer("n"), tmp_path, dims={"n": size})


def test_axes_that_are_all_called_a_question_mark_have_sizes_of_their_own(tmp_path):
    onnx.save(layer("?", "?"), tmp_path / "model.onnx")
    work = workload_of(tmp_path / "model.onnx", tmp_path, dims={"x:0": 2, "x:1": 5})
    assert work.graph.types["x"].shape == (2, 5, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"n": "9..2"}}, "put the lower end first"),
        ({"dims": {"n": "1.."}}, "a range such as"),
        ({"dims": {"n": "1..4"}, "mesh": "x=2"}, "a sharded plan is tuned for one size"),
        ({"state": ["past.*=present"]}, "as many"),
    ],
)
def test_bad_options_are_refused_at_submission(options, message):
    with pytest.raises(ValueError, match=message):
        JobOptions(**options)


@pytest.mark.parametrize(
    ("past", "state", "message"),
    [
        ("0..9", "cache.*=present.*", "matches no input"),
        ("0..9", "past.*=new.*", "'new.0.k', which is no output"),
        (3, "past.*=present.*", "give that dimension a range"),
    ],
)
def test_state_that_does_not_fit_is_refused(tmp_path, past, state, message):
    with pytest.raises(BadInputError, match=message):
        choices(decoder(), tmp_path, dims={"batch": 1, "seq": 1, "past": past, "total": "past+seq"}, state=[state])


def test_a_band_passes_its_check_at_sizes_whose_product_is_beyond_it(tmp_path):
    onnx.save(layer("batch", "seq"), tmp_path / "model.onnx")
    options = JobOptions(dims={"batch": "1..32", "seq": "1..256"}, backends=["c"])
    request = first_request(job_files(tmp_path / "model.onnx", tmp_path), options, cpu_device())
    band = WorkloadCache()(request).open(BandPlanner).choices()[0]
    work = WorkloadCache()(replace(request, sizes=band))
    assert any(sample["x"].size // 4 > band.band.high for sample, _ in work.reference.cases)
    check = work.open(PlanBench).check(Partitioning((Partition(work.baseline("onnxruntime"), {}),)))
    assert check.passed, check.detail


def test_a_wide_range_is_checked_at_sizes_that_fit_in_memory(tmp_path):
    g = OpenGraph(0)
    x = g.input(("n", 1), "x")
    onnx.save(g.model(g.add("Add", [x, g.add("Transpose", [x])])), tmp_path / "model.onnx")
    model = read_sized_model(tmp_path / "model.onnx", {"n": Range(1, 10**6, 5)}, [], (), None)
    lengths = [len(sample["x"]) for sample in other_sizes(model, {"x": np.ones((5, 1), np.float32)})]
    assert 1000 < max(lengths) < 20_000


def test_a_concat_whose_parts_vary_is_not_written_in_place(tmp_path):
    g = OpenGraph(0)
    x = g.input(("n",))
    rest = g.add("Slice", [g.input((9,)), g.size(x, 0), g.constant([9])])
    onnx.save(g.model(g.add("Concat", [g.add("Neg", [x]), rest], axis=0)), tmp_path / "model.onnx")
    work = workload_of(tmp_path / "model.onnx", tmp_path, dims={"n": "1..8"}, backends=["c"])
    planner = work.open(Planner)
    singles = {item: (1.0, []) for item in planner.catalog([]) if len(item.nodes) == 1 and item.backend == "c"}
    assert work.open(PlanBuilder).with_concats_in_place(planner.cheapest(singles, {})) is None
