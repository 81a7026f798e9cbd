"""Schemathesis against the real service. `FUZZ_EXAMPLES=100` makes a longer run, with boundary values too."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

from intarsia.api.tokens import Role
from intarsia_service.listener import listen, url_of
from intarsia_service.server import serving
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from tests.service.models import dense_model
from tests.support.jobs import tune_remotely

EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "4")
PHASES = "coverage,fuzzing" if "FUZZ_EXAMPLES" in os.environ else "fuzzing"
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "ignored_auth",
]


def test_no_request_causes_a_server_error_or_an_undocumented_answer(service, tmp_path):
    (tmp_path / "model.onnx").write_bytes(dense_model(batch=7))
    job = tune_remotely(service, tmp_path / "model.onnx", tmp_path / "plan", backends=["c"], budget=0)
    # Real ids, or most routes would only ever answer 404.
    known = {"job_id": job.id, "other_id": job.id, "graph_id": job.graph_id}
    lines = ["[parameters]", *(f'"path.{name}" = "{value}"' for name, value in known.items())]
    (tmp_path / "schemathesis.toml").write_text("\n".join(lines))
    home = tmp_path / "copy"
    copy_store(service.home, home)
    with open_store(Settings.embedded(home)) as store, listen("127.0.0.1", 0) as listener:
        secret = store.tokens.create(Role.ADMIN)[1]
        with serving(store, SHARED_POOL, listener, require_token=True):
            options = ["--checks", ",".join(CHECKS), "--seed", "1", "--max-examples", EXAMPLES, "--no-shrink"]
            options += ["--phases", PHASES, "--generation-database", "none", "--no-color"]
            options += ["--header", f"Authorization: Bearer {secret}"]
            command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url_of(listener)}/openapi.json", *options]
            result = subprocess.run(
                command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | {"no_proxy": "*"}
            )
    assert result.returncode == 0, result.stdout + result.stderr
    print(result.stdout)


def copy_store(source, target):
    """So that what the run submits, withdraws and prunes is its own."""
    shutil.copytree(source / "blobs", target / "blobs")
    with closing(sqlite3.connect(source / "intarsia.sqlite")) as connection:
        connection.execute("VACUUM INTO ?", [str(target / "intarsia.sqlite")])
