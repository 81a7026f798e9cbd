"""ONNX's own operator test cases, for every op that a generated kernel claims."""

import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Graph, ValueType, is_float
from intarsia.graph.protos import node_from_proto, opsets_of
from intarsia.kernels.lowering import LOWERERS
from intarsia.kernels.printer import C_TYPES
from tests.support.kernels import run_region

# The cases that the kernels leave to the fallback on purpose, each with its reason. Every other case must pass.
DECLINED = {
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "disagree",
    r"batchnorm_.*_training_mode|training_dropout.*": "training mode",
    r"dropout_default_mask.*|maxpool_with_argmax_.*": "optional results",
    r"gemm_high_rank_transpose": "no matrix",
    r"mod_float.*_fmod_0.*": "Mod on floats",
    r"qlinearmatmul_.*float16": "any type but float32",
    r"negative_pad_(axes|reflect|wrap)": "negative or wider",
    r"lstm_with_peepholes": "sequence lengths",
    r"scatter.*_mean.*": "by mean",
    r"range_b?float.*": "Range of floats",
}
FIRST_PARAMETER = {"Trilu": 1, "Dropout": 1, "CumSum": 1, "Range": 0}
OTHER_TYPES = r"cast(like)?_.*(FLOAT[468]|INT[24]|STRING).*|equal_string.*|identity_(sequence|opt)"
OTHER_TYPES += r"|(de)?quantizelinear_(e[45]m|u?int[24]|float[46]).*"


@cache
def cases_by_op():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    by_op = {}
    for case in cases:
        if len(case.model.graph.node) == 1 and not case.model.graph.node[0].domain:
            by_op.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return by_op


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def region_and_arrays(case):
    """The cases feed shape parameters as inputs. Real models fix them, and only then does a kernel claim the node."""
    graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
    given = {value.name: as_array(array) for value, array in zip(graph.input, inputs, strict=True)}
    expected = {value.name: as_array(array) for value, array in zip(graph.output, outputs, strict=True)}
    arrays = {**given, **expected}
    if not all(isinstance(array, np.ndarray | np.generic) and array.dtype in C_TYPES for array in arrays.values()):
        return None
    given = {name: np.asarray(array) for name, array in given.items()}
    node = node_from_proto(graph.node[0], "node", opsets_of(case.model))
    fixed = {
        name: given[name]
        for position, name in enumerate(node.inputs)
        if name and (node.is_shape_parameter(position) or position >= FIRST_PARAMETER.get(node.op, len(node.inputs)))
    }
    types = {name: ValueType.of(np.asarray(array)) for name, array in arrays.items()}
    fed = tuple(name for name in given if name not in fixed)
    return Graph((node,), fed, tuple(expected), types, fixed, opsets_of(case.model)), given, expected


def check(case):
    """Returns whether the kernels take the case."""
    prepared, title = region_and_arrays(case), case.name.removeprefix("test_")
    assert (prepared is None) == bool(re.fullmatch(OTHER_TYPES, title)), case.name
    if prepared is None:
        return False
    region, feeds, expected = prepared
    if reason := next((reason for pattern, reason in DECLINED.items() if re.fullmatch(pattern, title)), None):
        with pytest.raises(UnsupportedError, match=reason):
            run_region(region, feeds)
        return False
    results = run_region(region, feeds)
    for name, value in expected.items():
        result = results[name]
        assert (result.dtype, result.shape) == (value.dtype, value.shape), case.name
        if not is_float(value.dtype):
            np.testing.assert_array_equal(result, value, err_msg=case.name)
            continue
        # The cases' 16-bit answers were rounded at every step, and ours only at the end.
        rtol = case.rtol if value.dtype.itemsize > 2 else 2**-6 if value.dtype.kind != "f" else 2**-9
        np.testing.assert_allclose(result.astype(float), value.astype(float), rtol, case.atol, err_msg=case.name)
    return True


@pytest.mark.parametrize("op", sorted(op for op in LOWERERS if "." not in op))
def test_operator_cases(op):
    with ThreadPoolExecutor(2) as pool:
        taken = list(pool.map(check, cases_by_op()[op]))
    assert True in taken, "no case tests this op"
