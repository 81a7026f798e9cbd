"""Checks that a plan can be exported as C, and writes its folder."""

from __future__ import annotations

import re
from collections import Counter
from importlib.resources import files
from pathlib import Path

from intarsia.errors import BadInputError
from intarsia.export.c.tables import ProgramTables, function_names
from intarsia.runtime.manifest import Manifest
from intarsia.runtime.program import DeviceProgram

_TABLES = "program.inc"
_MAX_RANK = 16  # as in `model.h`
_MOST_NAMED_NODES = 8


def default_name(plan_path: Path) -> str:
    name = re.sub(r"\W", "_", plan_path.stem, flags=re.ASCII)
    return name if name[:1].isalpha() else f"model_{name}"


def export_c(plan: Manifest, folder: Path, name: str) -> None:
    """`name` starts each of the library's symbols, so that several models link into one program."""
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise BadInputError(f"{name!r} cannot start a name in C; give --name a letter, then letters, digits or _")
    _check_exportable(plan)
    if folder.exists() and not (folder.is_dir() and ((folder / _TABLES).exists() or not any(folder.iterdir()))):
        raise BadInputError(f"{folder} exists, and is not an earlier export; give -o a new or empty folder")
    tables = ProgramTables(plan, name)
    (folder / "kernels").mkdir(parents=True, exist_ok=True)
    (folder / _TABLES).write_text("#error The export did not finish.\n")
    rules = []
    for number, (prefix, kernel) in enumerate(tables.kernels.values()):
        renames = "".join(f"#define {function} {prefix}{function}\n" for function in function_names(kernel))
        (folder / f"kernels/{number}.c").write_bytes(renames.encode() + kernel.source)
        rules.append(f"KERNELS += kernels/{number}.o\nkernels/{number}.o: OWN_FLAGS := {' '.join(kernel.flags)}\n")
    (folder / "kernels.mk").write_text("".join(rules))
    for template in ("model.h", "runtime.c", "example.c", "Makefile"):
        text = files(__package__).joinpath(template).read_text().replace("MODEL", name)
        (folder / template.replace("model", name)).write_text(text)
    (folder / "team.c").write_text(files("intarsia.runtime.cpu").joinpath("team.c").read_text())
    (folder / _TABLES).write_text(tables.text(tables.weights.write(folder / "weights.bin")))


def _check_exportable(plan: Manifest) -> None:
    programs = [variant.program for variant in plan.variants if isinstance(variant.program, DeviceProgram)]
    if plan.target.device.kind != "cpu" or len(programs) < len(plan.variants):
        raise BadInputError("only a plan for one CPU can be exported as C; tune with --device cpu and no --mesh")
    steps = [step for program in programs for step in program.steps]
    if backends := sorted({step.backend for step in steps} - {"c"}):
        parts = (part for variant in plan.variants for part in variant.partitions if part.backend != "c")
        nodes = list(dict.fromkeys(node for part in parts for node in part.nodes))
        named = ", ".join(map(repr, nodes[:_MOST_NAMED_NODES])) or "some steps"
        more = f" and {len(nodes) - _MOST_NAMED_NODES} more" * (len(nodes) > _MOST_NAMED_NODES)
        raise BadInputError(
            f"the plan runs {named}{more} in {' and '.join(backends)}, and exported C holds only generated kernels; "
            "tune it again with --backend c. If nodes remain, `intarsia kernels MODEL` says why they have no kernel"
        )
    if not all(step.kernel.source for step in steps):
        raise BadInputError("the plan is from an earlier release, and has no kernel sources; tune the model again")
    if any(known.lengths for program in programs for known in program.values):
        raise BadInputError("exported C takes no size that the model computes from values; run the plan from Python")
    for program in programs:
        ends = zip((*plan.inputs, *plan.result_names), (*program.inputs, *program.outputs), strict=True)
        for name, known in ((name, program.values[value]) for name, value in ends):
            if not known.static or known.element.kind == "O" or len(known.extents) > _MAX_RANK:
                raise BadInputError(f"exported C cannot pass {name!r}, which is {known}; run the plan from Python")
    if shared := [name for name, count in Counter(pair.output for pair in plan.state).items() if count > 1]:
        raise BadInputError(f"{shared[0]!r} feeds several inputs, which exported C cannot keep; tune without --state")
