"""An upgrade discards the costs of the kernels that it changes, and no others."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import intarsia
from intarsia.backends import c
from intarsia.backends.registry import get_backend
from intarsia.devices.cpu import cpu_device
from intarsia.devices.cuda import REFERENCE_GPU
from intarsia.devices.device import Target
from intarsia.frontend.importer import import_model
from intarsia.kernels import toolchain
from intarsia.kernels.version import code_digest, generator_digest
from intarsia.tuning import survey
from intarsia.tuning.cost_store import MemoryStore
from intarsia.tuning.planner import Planner
from tests.support.graphs import model_of, saved, weights
from tests.support.jobs import tune_locally, workload_of

KERNEL = """/* helpers */
IX_INLINE float ix_half(float x) { return x * 0.5f; }
IX_INLINE float ix_quarter(float x) {
  return ix_half(ix_half(x));
}
IX_INLINE float ix_twice(float x) { return x * 2.0f; }
void stage0(float *y) { *y = ix_twice(*y); asm("a // b"); }
"""


def two_kernels(folder, a="a"):
    text = f"g (float[4,8] x, float[3,5] {a}) => (float[4,8] y, float[3,5] z) {{ y = MatMul(x, w)  z = Erf({a}) }}"
    return saved(model_of(text, w=weights(8, 8)), folder)


def age(memory, changed=""):
    """As an earlier generator would have left the store, if it emitted other code for the op `changed`."""
    memory.verdicts.clear()
    for rows in memory.rows.values():
        for row in (row for row in rows if row.generator_digest):
            row.generator_digest = "earlier"
            row.code_digest = "other" if row.ops == changed else row.code_digest


@pytest.mark.parametrize("options", [{}, {"mesh": "x=1"}])
def test_only_a_changed_kernel_is_measured_again(tmp_path, options):
    memory, options = MemoryStore(), {"backends": ["c"], "threads": 1, **options}
    assert tune_locally(two_kernels(tmp_path), tmp_path, memory, **options).result.measured == 2
    age(memory)
    assert tune_locally(two_kernels(tmp_path / "renamed", "b"), tmp_path, memory, **options).result.measured == 0
    before = {row.ops: row.cost_us for rows in memory.rows.values() for row in rows}
    age(memory, changed="Erf")
    assert tune_locally(two_kernels(tmp_path), tmp_path, memory, **options).result.measured == 1
    rows = [row for rows in memory.rows.values() for row in rows]
    assert {row.generator_digest for row in rows} == {generator_digest()}
    assert {row.ops for row in rows if row.cost_us == before[row.ops]} >= {"MatMul"}
    assert "other" not in {row.code_digest for row in rows}


def test_the_current_generators_rows_are_trusted_without_emitting(tmp_path, monkeypatch):
    memory, model = MemoryStore(), two_kernels(tmp_path)
    tune_locally(model, tmp_path, memory, backends=["c"], threads=1)
    memory.verdicts.clear()
    monkeypatch.setattr(Planner, "unchanged_keys", lambda *_: pytest.fail("kernels were emitted"))
    assert tune_locally(model, tmp_path, memory, backends=["c"], threads=1).result.measured == 0


def test_the_digest_sees_what_runs_and_nothing_else():
    same = [("helpers", "other words"), ("0.5f", "0.25f"), ("  return", "\n\t// why\n    return")]
    different = [("2.0f", "3.0f"), ("= ix_twice", "= ix_quarter"), ("// b", "// c")]
    assert [code_digest(KERNEL.replace(*edit)) == code_digest(KERNEL) for edit in same + different] == [
        *[True] * 3,
        *[False] * 3,
    ]
    assert code_digest(KERNEL, [4]) != code_digest(KERNEL, [8])
    calling = KERNEL.replace("= ix_twice", "= ix_quarter")
    assert code_digest(calling.replace("0.5f", "0.25f")) != code_digest(calling)


def test_comments_in_the_source_change_only_the_generators_digest(tmp_path):
    copy = shutil.copytree(Path(intarsia.__file__).parent, tmp_path / "edited" / "intarsia")
    for file in [*(copy / "kernels").rglob("*.py"), *copy.rglob("*.[ch]")]:
        file.write_text(file.read_text() + ("# an edit\n" if file.suffix == ".py" else "/* an edit */\n"))
    script = "import sys; from tests.jobs.test_upgrades import digests; print(*digests(sys.argv[1]))"
    model, environment = two_kernels(tmp_path), {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-c", script, model]
    edited = subprocess.check_output(command, cwd=copy.parent, env=environment, text=True).split()
    assert [old == new for old, new in zip(digests(model), edited, strict=True)] == [False, True, True, True]


def digests(model):
    graph, found = import_model(Path(model), {}), [generator_digest(), get_backend("c").version(cpu_device())]
    for name, device in (("c", cpu_device()), ("cupy", REFERENCE_GPU)):
        backend, work = get_backend(name), (graph.extract([1]), {})
        schedule = backend.schedules(*work, Target(device=device)).schedules[0]
        found.append(backend.code_digest(*work, schedule, Target(device=device)))
    return found


def test_the_version_covers_flags_and_the_thread_team(monkeypatch):
    def version():
        toolchain.toolchain_version.cache_clear()
        return get_backend("c").version(cpu_device())

    versions, team = [version()], toolchain._team_source()
    with monkeypatch.context() as patch:
        patch.setenv("CC", f"{os.environ.get('CC') or 'cc'} -funroll-loops")
        versions.append(version())
        patch.setattr(c, "_FLAGS", ("-O1",))
        versions.append(version())
        patch.setattr(toolchain, "_team_source", lambda: team + "int more;")
        versions.append(version())
    assert (len(set(versions)), version()) == (4, versions[0])


def test_a_verdict_holds_for_one_rule_planner_and_generator(tmp_path, monkeypatch):
    surveyor = workload_of(two_kernels(tmp_path), tmp_path, backends=["c"]).open(survey.Surveyor)
    keys = [surveyor.summarise().verdict_key]
    for change in (
        (c.CBackend, "rule", lambda _: {"rule": "pattern", "pattern": "Erf(_)"}),
        (survey, "PLANNER_VERSION", -1),
        (survey, "generator_digest", lambda: "later"),
    ):
        monkeypatch.setattr(*change)
        keys.append(surveyor.summarise().verdict_key)
    assert len(set(keys)) == 4


def test_ops_on_shapes_that_depend_on_values_share_no_key(tmp_path):
    text = """g (float[4096] a, float[8] b) => (int64[] y, int64[] z) {
        i = NonZero(a)  j = NonZero(b)  y = Neg(i)  z = Neg(j) }"""
    catalog = workload_of(saved(model_of(text), tmp_path), tmp_path, backends=["c"]).open(Planner).catalog([])
    assert len({item.key for node in range(4) for item in catalog.at("onnxruntime", 1 << node)}) == 4
