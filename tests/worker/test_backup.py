"""The manual's backup and restore commands, taken from it and run."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from intarsia_store.store import open_store
from tests.docs.pages import code
from tests.packaging.checkout import ROOT
from tests.store.samples import make_overdue
from tests.support.programs import path_with
from tests.worker.fleet import Fleet, only_on_servers


def run_block(first_word, settings, folder):
    (block,) = (each for each in code(ROOT / "docs/deployment.md", "sh") if each.startswith(first_word))
    script = block.replace("/var/lib/intarsia", '"$INTARSIA_HOME"')
    path = os.pathsep.join([str(Path(sys.executable).parent), path_with(first_word)])
    environment = os.environ | settings.as_environment() | {"PATH": path}
    subprocess.run(["sh", "-ec", script], cwd=folder, env=environment, check=True)


@only_on_servers
def test_a_job_that_was_running_at_the_backup_finishes_on_the_restored_copy(fleet, settings, postgres, tmp_path):
    worker = fleet.start_worker()
    finished = fleet.ended(fleet.submit())
    running, _ = fleet.submit_and_hold()
    run_block("pg_dump", settings, tmp_path)
    worker.kill()
    worker.wait()

    copy = replace(settings, database_url=postgres.new_database(), blob_url=(tmp_path / "blobs.backup").as_uri())
    run_block("pg_restore", copy, tmp_path)
    with open_store(copy) as store:
        restored = Fleet(store, tmp_path)
        restored.workers = fleet.workers  # so that the fixture ends them
        assert (store.jobs.get(finished.id), restored.plan(finished.id)) == (finished, fleet.plan(finished.id))
        restored.gate.touch()
        make_overdue(store)
        restored.sweep()
        restored.start_worker()
        assert (restored.ended(running).state, restored.outcomes(running)) == ("succeeded", ["ok"] * 3)
