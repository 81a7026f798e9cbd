"""Fills an empty store with made-up costs, in SQL, since ten million rows would take Python many minutes."""

from __future__ import annotations

import hashlib
import itertools

from sqlalchemy import text

from intarsia.devices.device import Device
from intarsia.jobs import Measurement, Outcome
from intarsia_store.costs.stamps import restamp
from intarsia_store.devices import store_device
from intarsia_store.store import Store
from intarsia_store.tables.records import costs

DEVICES = [Device(kind="cpu", model="Example CPU", isa="avx2"), Device(kind="cuda", model="Example GPU", isa="sm_90")]
_BACKENDS = {"cpu": ["c", "onnxruntime", "openvino"], "cuda": ["cupy", "cublas", "cudnn"]}
_OPS = ["Conv", "Conv+Relu", "Conv+Add+Relu", "MatMul", "MatMul+Add", "Add", "Softmax", "LayerNormalization", "MaxPool"]
_SPACE = 1 << 32
_SUFFIX = hashlib.sha256().hexdigest()[8:]
_SQLITE_HASTE = [
    f"PRAGMA {each}" for each in ("journal_mode = OFF", "synchronous = OFF", "threads = 2", "cache_size = -99999")
]


def key_of(number: int, count: int) -> str:
    """Spread evenly, as hashes are, but in order, which loads much faster. So ask for them in a random one."""
    return f"{number * (_SPACE // count):08x}{_SUFFIX}"


def fill(store: Store, count: int) -> None:
    """Afterwards `key_of(n, count)` has a cost for each n below the count."""
    patterns = _patterns(count)[:count]
    store.costs.record(patterns, "example", "")
    sqlite = store.database.is_sqlite
    spread = f"n * {_SPACE // count}"
    prefix = f"printf('%08x', {spread})" if sqlite else f"lpad(to_hex({spread}), 8, '0')"
    own = {"key": f"{prefix} || '{_SUFFIX}'", "cost_ns": "cost_ns + n % 997"}
    names = [column.name for column in costs.c if column.name != "id"]
    copy = (
        f"WITH RECURSIVE rounds (first) AS (SELECT CAST({len(patterns)} AS BIGINT) "
        f"UNION ALL SELECT first + {len(patterns)} FROM rounds WHERE first < {count}) "
        f"INSERT INTO costs ({', '.join(names)}) SELECT {', '.join(own.get(name, name) for name in names)} "
        f"FROM (SELECT patterns.*, first + id - 1 AS n FROM rounds CROSS JOIN patterns) AS numbered WHERE n < {count}"
    )
    _outside_a_transaction(store, *(_SQLITE_HASTE if sqlite else ["SET maintenance_work_mem = '1GB'"]))
    with store.database.write() as connection:
        for device in DEVICES:
            store_device(connection, device)
        connection.execute(text("CREATE TEMPORARY TABLE patterns AS SELECT * FROM costs"))
        for index in costs.indexes:  # one sort is quicker than scattered insertions
            index.drop(connection)
        connection.execute(text(copy))
        for index in costs.indexes:
            index.create(connection)
        restamp(connection, [f"{group:03x}" for group in range(4096)])
    # A server would have done this long since.
    _outside_a_transaction(store, *(["PRAGMA journal_mode = WAL"] if sqlite else ["VACUUM ANALYZE", "CHECKPOINT"]))
    store.database.close()  # the next connection has the usual settings


def _outside_a_transaction(store: Store, *statements: str) -> None:
    with store.database.read() as connection:
        driver = connection.connection.driver_connection
        driver.commit()
        if not store.database.is_sqlite:
            driver.autocommit = True
        for statement in statements:
            driver.execute(statement)
        if not store.database.is_sqlite:
            driver.autocommit = False


def _patterns(count: int) -> list[Measurement]:
    choices = itertools.product(DEVICES, range(3), _OPS, (16, 32, 64, 128, 256, 512), (7, 14, 28, 56), (4, 2))
    rows = []
    for number, (device, backend, ops, channels, side, itemsize) in enumerate(choices):
        shape, elements = [1, channels, side, side], channels * side * side
        tensor = f"float{8 * itemsize}[{','.join(map(str, shape))}]"
        flops = 2 * elements * channels if ops.startswith(("Conv", "MatMul")) else 0
        rows.append(
            Measurement(
                key=key_of(number, count),
                schedule='{"tile":[6,16]}',
                outcome=Outcome.OK,
                cost_us=2 + flops / 60_000 + elements / 2000,
                spread_us=0.1,
                samples=30,
                backend=_BACKENDS[device.kind][backend],
                backend_version="1",
                ops=ops,
                signature=f"{tensor} -> {tensor}",
                family=f"{ops}:{channels}",
                shapes=[shape, shape],
                flops=flops,
                traffic_bytes=2 * elements * itemsize,
                device_fingerprint=device.fingerprint,
                threads=1,
                precision="fp32" if itemsize == 4 else "fp16",
            )
        )
    return rows
