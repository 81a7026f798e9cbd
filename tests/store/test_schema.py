from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from subprocess import run
from sys import executable

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from intarsia.errors import BadInputError
from intarsia_migrations import HEAD
from intarsia_store.database import Database
from intarsia_store.errors import SchemaError, StoreUnavailableError
from intarsia_store.schema import ensure_schema, upgrade_schema
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from intarsia_store.tables import metadata
from tests.store.samples import claim_next, submit


def set_revision(store, revision):
    with store.database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = :revision"), {"revision": revision})


def test_the_migrations_build_the_tables_that_the_code_uses(store):
    with store.database.read() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == HEAD
        assert compare_metadata(context, metadata) == []


def test_processes_that_start_together_migrate_once(settings):
    script = "import sys, intarsia_store.schema as s; print(s.upgrade_schema(s.Database(sys.argv[1])))"
    command = [executable, "-c", script, settings.database_url]
    with ThreadPoolExecutor() as threads:
        results = threads.map(lambda _: run(command, capture_output=True, text=True), range(2))
    assert sorted(result.stdout + result.stderr for result in results) == [f"{HEAD}\n", "None\n"]


@pytest.mark.parametrize("action", [ensure_schema, upgrade_schema])
def test_a_database_newer_than_the_code_is_refused(store, action):
    set_revision(store, "9999")
    with pytest.raises(SchemaError, match=r"schema 9999, newer than .* upgrade Intarsia"):
        action(store.database)


@pytest.mark.parametrize("settings", ["postgresql+redis"], indirect=True)
def test_an_older_postgresql_waits_for_its_operator(store):
    set_revision(store, "0000")
    with pytest.raises(SchemaError, match="intarsia db upgrade"):
        ensure_schema(store.database)


@pytest.mark.parametrize(
    ("field", "url"),
    [
        ("database_url", "nonsense"),
        ("database_url", "sqlite://"),
        ("database_url", "mysql:///intarsia"),
        ("broker_url", "nonsense"),
        ("blob_url", "nonsense"),
    ],
)
def test_a_bad_url_names_its_setting(home, field, url):
    settings = replace(Settings.embedded(home), **{field: url})
    with pytest.raises(BadInputError, match=f"INTARSIA_{field.upper()}"), open_store(settings):
        pass


def test_an_unusable_database_is_reported_without_its_password(postgres):
    url = postgres.new_database().replace("@", ":secret@") + "_absent"
    with closing(Database(url)) as database, pytest.raises(StoreUnavailableError, match="does not exist") as error:
        ensure_schema(database)
    assert "secret" not in str(error.value)


def test_any_folder_can_be_the_home(tmp_path):
    home = tmp_path / "a b%41?#;é"
    (file := tmp_path / "file").write_bytes(b"bytes")
    with open_store(Settings.embedded(home)) as store:
        job = submit(store)
        assert claim_next(store).job_id == job.id
        digest = store.blobs.add(file)
    assert set(tmp_path.iterdir()) == {home, file}
    assert [found.read_bytes() for found in home.rglob(digest)] == [b"bytes"]
