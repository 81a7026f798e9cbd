"""What each version wrote can still be read."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import intarsia
from intarsia_store.costs import CostQuery
from intarsia_store.costs.exchange import import_costs
from intarsia_store.jobs import JobQuery
from intarsia_store.layouts import LayoutQuery
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from intarsia_store.tables import metadata
from tests.formats.make import CURRENT, FOLDER, REPORTED_KEY, WEIGHTS

UNRELEASED = {"plan-2.zip"}  # these formats may still change, so their files are made with the next release


def each(kind):
    return pytest.mark.parametrize("file", sorted(FOLDER.glob(f"{kind}-*")), ids=lambda file: file.name)


def test_the_released_versions_have_their_files():
    missing = {name for name in CURRENT if not (FOLDER / name).exists()}
    assert missing <= UNRELEASED, "run `python -m tests.formats.make`"


@each("database")
def test_a_database_is_upgraded_with_all_that_it_held(file, home):
    with closing(sqlite3.connect(home / "intarsia.sqlite")) as connection:
        connection.executescript(file.read_text())
    with open_store(Settings.embedded(home)) as store:
        with store.database.read() as connection:
            assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        (listed,) = store.jobs.find(JobQuery()).items
        job = store.jobs.get(listed.id)
        assert [partition.backend for partition in job.partitions] == ["c", "onnxruntime"]
        assert all(store.costs.best([REPORTED_KEY, *(partition.cost_key for partition in job.partitions)]))
        assert store.costs.find(CostQuery(op="MatMul", backend="c", shape="8,4")).items
        assert store.layouts.find(LayoutQuery()).items
        assert (store.specs.get("example").version, [token.role for token in store.tokens.all()]) == (1, ["read"])


@each("plan")
@pytest.mark.filterwarnings("ignore")  # on another kind of CPU, it says that it runs in the fallback
def test_a_plan_runs(file):
    x = np.linspace(-2, 2, 16, dtype=np.float32).reshape(2, 8)
    np.testing.assert_allclose(intarsia.load_plan(file).run({"x": x})["y"], np.maximum(x @ WEIGHTS, 0), atol=1e-5)


@each("export")
def test_an_export_is_imported(file, store):
    tally = import_costs(store.database, file)
    assert (tally.costs, tally.verdicts) == (file.read_text().count('{"cost":'), 1)
    assert store.costs.best([REPORTED_KEY])[0].cost_us == 1.5
