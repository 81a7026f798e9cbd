"""Writes this version's database, plan and export into tests/data/formats: `python -m tests.formats.make`.

Run it when a format's version is raised. A released version's file is never made again.
"""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from intarsia.api.costs import CostReport
from intarsia.api.tokens import Role
from intarsia.devices.device import Device
from intarsia.rules import parse_spec
from intarsia.runtime.file import FORMAT_VERSION
from intarsia_cli.embedded import private_service
from intarsia_migrations import HEAD
from intarsia_store.costs.exchange import export_costs
from intarsia_store.costs.export_file import EXPORT_VERSION
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from tests.support.graphs import model_of, saved
from tests.support.jobs import tune_remotely

FOLDER = Path(__file__).parents[1] / "data" / "formats"
CURRENT = [f"database-{HEAD}.sql", f"plan-{FORMAT_VERSION}.zip", f"export-{EXPORT_VERSION}.jsonl"]
WEIGHTS = np.linspace(-1, 1, 32, dtype=np.float32).reshape(8, 4)
REPORTED_KEY = "0" * 64


def main():
    text = "g (float[2,8] x) => (float[2,4] y) { [dense] h = MatMul(x, w)  [act] y = Relu(h) }"
    with tempfile.TemporaryDirectory() as temporary:
        home = Path(temporary)
        settings, (database, plan, export) = Settings.embedded(home), (home / name for name in CURRENT)
        with private_service(settings, "cpu") as url:
            options = {"backends": ["c", "onnxruntime"], "pins": {"dense": "c", "act": "onnxruntime"}, "threads": 1}
            tune_remotely(SimpleNamespace(url=url), saved(model_of(text, w=WEIGHTS), home), plan, **options)
        with open_store(settings) as store:
            store.specs.add(parse_spec({"name": "example", "rule": {"rule": "pattern", "pattern": "Relu(_)"}}))
            store.tokens.create(Role.READ, "example")
            for model, key in (("Example", REPORTED_KEY), ("Withdrawn", "1" * 64)):
                device = Device(kind="cpu", model=model, isa="avx2")
                costs = [{"key": key, "cost_us": 1.5}]
                store.costs.report(CostReport(device=device, backend="example", backend_version="1", costs=costs))
            store.costs.withdraw(device.fingerprint)
            export_costs(store.database, export)
        with closing(sqlite3.connect(home / "intarsia.sqlite")) as connection:
            connection.execute("UPDATE workers SET host = 'example'")
            database.write_text("".join(f"{statement}\n" for statement in connection.iterdump()))
        FOLDER.mkdir(exist_ok=True)
        for file in (database, plan, export):
            if not (FOLDER / file.name).exists():  # a released version's file never changes
                shutil.copy(file, FOLDER)


if __name__ == "__main__":
    main()
