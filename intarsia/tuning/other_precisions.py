"""Sets a winning plan beside the same model at another precision, for the report."""

from __future__ import annotations

import numpy as np

from intarsia.backends.openvino import runs_bfloat16
from intarsia.backends.registry import FALLBACK
from intarsia.graph.ir import is_float
from intarsia.graph.quantised import is_quantised
from intarsia.measure.compare import ordinary_values
from intarsia.measure.timing import race
from intarsia.tuning.plan_bench import LoadedPlan, runtime_alone
from intarsia.tuning.records import Partitioning
from intarsia.tuning.workload import Workload

_LEAST_US = 2000  # a smaller model is not worth compiling once more


class OtherPrecisions:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload

    def lower_default(self, latency_us: float) -> list[str]:
        """Users who run OpenVINO as it comes may see it beat a float32 plan."""
        work = self._workload
        lowers = (
            work.target.precision == "fp32" and "openvino" in work.competitors and runs_bfloat16(work.target.device)
        )
        if not lowers or latency_us < _LEAST_US or work.packings or is_quantised(work.graph):
            return []
        (timing,) = race([runtime_alone(work, "openvino", {"precision": "bf16"})], spinning=False, most_seconds=0.3)
        note = (
            f"By default OpenVINO computes in bfloat16 on this CPU, and then takes {timing.median_us:.1f} us. "
            "It was raced in float32; --precision bf16 matches its default."
        )
        return [note] * (timing.median_us < latency_us)

    def against_float_model(self, winner: Partitioning) -> list[str]:
        work = self._workload
        if work.open_float_model is None:
            return []
        original, plan = work.open_float_model(), LoadedPlan(work, winner)
        sample, expected = original.reference.cases[0]
        results = zip(work.graph.outputs, plan.run([sample[name] for name in work.graph.inputs]), strict=True)
        floats = [(value, expected[name]) for name, value in results if is_float(np.asarray(value).dtype)]
        pairs = [ordinary_values(*pair) for pair in floats]
        errors = [np.linalg.norm(p[0] - p[1]) / (np.linalg.norm(p[1]) or 1) if p else np.inf for p in pairs]
        ours, theirs = race([plan.runner(), runtime_alone(original, FALLBACK, {})])
        error = f" Its outputs differ from the float model's by {max(errors):.1e} (relative L2)." if errors else ""
        return [
            f"The model was quantised to {work.target.precision}. The plan runs "
            f"{theirs.median_us / ours.median_us:.2f} times as fast as the float model in ONNX Runtime.{error}"
        ]
