"""Ranged plans and sessions, checked in the same way on a simulated card and on a real one."""

import numpy as np

import intarsia
from intarsia.graph.ort_session import OrtSession
from intarsia.measure.compare import worst_difference
from intarsia.runtime.file import write_plan
from intarsia.tuning.building import PlanBuilder
from tests.cuda.models import small_cnn, small_transformer
from tests.cuda.planning import planned, with_every_refinement
from tests.ranges.models import decoder

_ALLOWED = {"fp32": 1e-4, "fp16": 1e-2}


class CheckedPlan:
    def __init__(self, model, precision, plan):
        self.plan, self._reference = plan, OrtSession(model.SerializeToString(), {}, 1, optimize=False)
        self._names, self._allowed = [each.name for each in model.graph.output], _ALLOWED[precision]

    def check(self, outputs, feeds):
        """Gives the reference's outputs."""
        expected = dict(zip(self._names, self._reference.run(feeds), strict=True))
        found = worst_difference(outputs, {name: expected[name] for name in outputs})
        assert outputs and found.error <= self._allowed, found.detail
        return expected


class RangedPlan(CheckedPlan):
    """Found with nothing timed. It has a band for each of the given sets of dimensions."""

    def __init__(self, model, precision, folder, device, *bands, refined=False, **options):
        manifest, self.backends = None, []
        for dims in bands:
            workload, cover = planned(model, precision, folder, device, dims=dims, **options)
            cover, builder = with_every_refinement(workload, cover) if refined else cover, workload.open(PlanBuilder)
            program = builder.build(cover).program
            manifest = builder.added_to(manifest, cover) if manifest else builder.manifest(cover, program)
            self.backends.append({step.backend for step in program.steps})
        write_plan(manifest, folder / "model.plan")
        super().__init__(model, precision, intarsia.load_plan(folder / "model.plan"))


def ranged_transformer(precision, folder, device, refined=False):
    dims = {"batch": "1..4", "length": "1..24"}
    return RangedPlan(small_transformer("batch", "length"), precision, folder, device, dims, refined=refined)


def sentences(batch, length):
    random = np.random.default_rng(length)
    shown = np.arange(length) < random.integers(1, length + 1, (batch, 1, 1, 1))
    return {"tokens": random.integers(0, 100, (batch, length)), "mask": shown.astype(np.int64)}


def ranged_cnn(folder, device):
    return RangedPlan(small_cnn("batch", "side"), "fp16", folder, device, {"batch": "1..4", "side": "4..20"})


def images(batch, side):
    return {"image": np.random.default_rng(side).standard_normal((batch, 3, side, side), np.float32)}


def ranged_decoder(folder, device):
    bands = ({"batch": 1, "seq": seq, "past": "0..40", "total": "past+seq"} for seq in (1, "2..8"))
    return RangedPlan(decoder(), "fp32", folder, device, *bands, state=["past.*=present.*"])


class Conversation:
    """A session beside the reference, whose cache is carried by hand."""

    def __init__(self, ranged, seed=0):
        self._ranged, self.session, self._random = ranged, ranged.plan.session(), np.random.default_rng(seed)
        self._cache = {f"past.0.{part}": np.zeros((1, 2, 0, 8), np.float32) for part in "kv"}

    def say(self, length):
        feeds = {"input_ids": self._random.integers(0, 50, (1, length))}
        feeds["attention_mask"] = np.ones((1, self.session.length + length), np.int64)
        outputs = self.session.run(feeds)
        assert list(outputs) == ["logits"] and isinstance(outputs["logits"], np.ndarray)
        expected = self._ranged.check(outputs, feeds | self._cache)
        self._cache = {name: expected[name.replace("past", "present")] for name in self._cache}
