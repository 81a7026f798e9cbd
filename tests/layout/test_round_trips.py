"""Random layouts: every conversion keeps each device's slice, and XLA's own parsers agree with ours."""

import math
import random

import pytest
from jax.interpreters.mlir import make_ir_context
from jaxlib import xla_client
from jaxlib.mlir import ir

from intarsia import BadInputError
from intarsia.layout import InexpressibleError, parse_layout
from intarsia.layout.convert import NOTATIONS
from intarsia.layout.mesh import Mesh
from intarsia.layout.modes import LayoutMode
from intarsia.layout.placement import DistributedType, parse_placement

SHARDINGS = ("relax-placement", "dtensor-layout", "sdy", "hlo-sharding", "onnx")


def random_mesh(rng):
    shape = [rng.choice((1, 2, 2, 3, 4, 6)) for _ in range(rng.randint(1, 3))]
    size = math.prod(shape)
    return Mesh.of(shape, rng.sample(range(size), size) if rng.random() < 0.3 else ())


def random_sdy(rng, mesh, rank, wild=False):
    """Valid but for adjacent sub-axes, unless it is wild."""
    lists = [[] for _ in range(rank + 2)]
    for name, size in zip(mesh.names, mesh.shape, strict=True):
        parts = [f'"{name}":(1)2', f'"{name}":(2){size // 2}'] if size > 3 and rng.random() < 0.4 else [f'"{name}"']
        if wild and rng.random() < 0.4:
            parts = [f'"{name}":({rng.randint(1, 3)}){rng.randint(1, 3)}' for _ in range(rng.randint(1, 2))]
        for part in parts:
            if rng.random() < 0.8:
                rng.choice(lists).append(part)
    for listed in lists if wild else lists[:rank]:
        rng.shuffle(listed)
    dims = [f"{{{', '.join(listed + ['?'] * (wild and rng.random() < 0.2))}}}" for listed in lists[:rank]]
    dims = [dim + "p1" * (wild and rng.random() < 0.1) for dim in dims]
    roles = zip(("replicated", "unreduced"), lists[rank:], strict=True)
    tail = "".join(f", {role}={{{', '.join(listed)}}}" for role, listed in roles if listed)
    return f"#sdy.sharding<@mesh, [{', '.join(dims)}]{tail}>"


def test_a_placement_keeps_its_slices_in_every_notation():
    rng = random.Random(0)
    for _ in range(80):
        mesh, rank = random_mesh(rng), rng.randint(0, 3)
        text = ", ".join(rng.choice(["R", *(f"S[{axis}]" for axis in range(rank))]) for _ in mesh.shape)
        typed = DistributedType((mesh.size,) * rank, mesh, parse_placement(text))
        slices = {device: typed.slices(device) for device in mesh.device_ids}
        layout = parse_layout("relax-placement", text, typed.shape, str(mesh))
        for notation in rng.sample(SHARDINGS, len(SHARDINGS)):
            try:
                converted = layout.to(notation)
            except InexpressibleError as error:
                assert notation == "dtensor-layout" and "several mesh axes" in str(error)
                continue
            layout = parse_layout(notation, str(converted), typed.shape, str(mesh))
            assert (layout.value, hash(layout.value)) == (converted.value, hash(converted.value))
            assert layout.slices() == slices


def test_tiles_lead_back_to_mesh_axes_and_their_factors():
    rng, tried = random.Random(1), 0
    for _ in range(200):
        mesh, rank = random_mesh(rng), rng.randint(1, 3)
        try:
            layout = parse_layout("sdy", random_sdy(rng, mesh, rank), [mesh.size] * rank, str(mesh))
        except BadInputError as error:
            assert "adjacent" in str(error)
            continue
        tiles = layout.to("hlo-sharding")
        back = tiles.to("sdy")
        assert back.slices() == tiles.slices() == layout.slices()
        assert back.to("hlo-sharding") == tiles
        assert str(xla_client.HloSharding.from_string(str(tiles))) == str(tiles)
        tried += 1
    assert tried > 150


def test_hlo_prints_as_xla_does():
    rng = random.Random(2)
    for _ in range(400):
        factors = [rng.choice((1, 2, 2, 3)) for _ in range(rng.randint(1, 4))] + [2]
        order, size = rng.sample(range(len(factors)), len(factors)), math.prod(factors)
        grid = [1] * rng.randint(3, 4)
        for factor in factors:
            grid[rng.randrange(len(grid))] *= factor
        devices = rng.choice([f"<={factors}T({str(order)[1:-1]})", str(rng.sample(range(size), size))[1:-1]])
        roles = ", ".join(rng.choices(["manual", "unreduced", "replicated"], k=rng.randint(1, 2)))
        tail = rng.choice(["", " last_tile_dim_replicate", f" last_tile_dims={{{roles}}}"])
        text = f"{{devices={grid}{devices}{tail}}}"
        theirs = str(xla_client.HloSharding.from_string(text))
        if "last_tile_dims" in theirs:  # where a role has size 1, XLA settles only on a second reading
            theirs = str(xla_client.HloSharding.from_string(theirs))
        assert str(parse_layout("hlo-sharding", text)) == theirs, text


def test_shardy_is_checked_as_its_verifier_does():
    rng, context, verdicts = random.Random(3), make_ir_context(), []
    for _ in range(300):
        mesh = random_mesh(rng)
        declared = str(parse_layout("relax-placement", "R" * mesh.rank, [], str(mesh)).to("sdy").value.mesh)
        text = random_sdy(rng, mesh, 2, wild=True)
        module = f"{declared}\nfunc.func private @f(tensor<216x216xf32> {{sdy.sharding = {text}}})"
        try:
            theirs = str(ir.Module.parse(module, context))
        except ir.MLIRError:
            theirs = None
        try:
            ours = str(parse_layout("sdy", text, mesh=declared))
        except BadInputError:
            ours = None
        assert (ours is None and theirs is None) or (ours and theirs and ours in theirs and declared in theirs), module
        verdicts.append(ours is None)
    assert 50 < sum(verdicts) < 250


def test_layout_modes_survive_printing():
    rng = random.Random(4)
    for _ in range(100):
        rank = rng.randint(0, 4)
        order = tuple(rng.sample(range(rank), rank))
        assert LayoutMode.parse(str(LayoutMode.of(order))).order(rank) == order
        tiles = tuple(tuple(rng.choices(["*", 2, 128], k=2)) for _ in range(rng.randint(0, 2)))
        mode = LayoutMode("user", order, tiles, rng.choice((1, 8)), rng.choice((0, 4)), rng.choice((0, 1)))
        assert LayoutMode.parse(str(mode)) == mode


@pytest.mark.parametrize("notation", NOTATIONS)
def test_damaged_text_is_refused_cleanly_or_still_round_trips(notation):
    rng = random.Random(5)
    whole = parse_layout("relax-placement", "S[1], R", [4, 8], "2,2")
    text = "{1,0:T(2,*)E(4)}" if notation == "xla-layout-mode" else str(whole.to(notation))
    for _ in range(150):
        at = rng.randrange(len(text))
        damaged = text[:at] + rng.choice(["", "0", "9", "-", " ", *text]) + text[at + rng.randint(0, 2) :]
        try:
            layout = parse_layout(notation, damaged, [4, 8])
            assert parse_layout(notation, str(layout), [4, 8]) == layout
            parse_layout(notation, damaged, [4, 8], "2,2").to(rng.choice(NOTATIONS)).slices()
        except BadInputError:
            pass
