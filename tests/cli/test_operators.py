"""`intarsia db` and `intarsia token`, run in this process, since each start takes a second."""

import httpx2
import pytest
from typer.testing import CliRunner

from intarsia.errors import BadInputError
from intarsia_cli.main import app
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from tests.cli.commands import read_until, started
from tests.store.samples import CPU, measurement, submit


def run(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_costs_are_shipped_withdrawn_and_outlive_their_jobs(home, tmp_path, monkeypatch):
    with open_store(Settings.embedded(home)) as store:
        job = submit(store)
        store.costs.record([measurement()], job.id, job.graph_id)
        store.jobs.cancel(job.id)
    assert run("db", "prune", "--older-than", "1").startswith("Deleted 0 job(s)")
    assert run("db", "prune", "--older-than", "0", "--dry-run").startswith("Would delete 1 job(s)")
    assert run("db", "prune", "--older-than", "0").startswith("Deleted 1 job(s)")
    assert run("db", "export", "costs.gz").startswith("Exported 1 cost(s)")

    monkeypatch.setenv("INTARSIA_HOME", str(tmp_path / "offline"))
    assert run("db", "import", "costs.gz").startswith("Imported 1 cost(s)")
    assert run("db", "devices").startswith(CPU.fingerprint)
    for command in (["withdraw"], ["export", "none.gz"]):
        with pytest.raises(BadInputError, match="intarsia db devices"):
            run("db", *command, "--device", "cpu")
    assert run("db", "withdraw", "--device", CPU.fingerprint).startswith("Withdrew 1 cost(s)")
    assert run("db", "import", "costs.gz").endswith("1 withdrawn.\n")


def test_a_running_service_takes_a_new_token_and_drops_a_revoked_one():
    with started("serve", "--port", 0, "--workers", 0, "--require-token") as serve:
        url = read_until(serve, r"Serving at (\S+) ")[1]

        def status(secret):
            return httpx2.get(
                f"{url}/v1/costs", headers={"Authorization": f"Bearer {secret}"}, trust_env=False
            ).status_code

        first, second = (run("token", "create", "--role", "read", "--name", name).strip() for name in ("ci", "ada"))
        assert [status(secret) for secret in (first, second, "guess")] == [200, 200, 401]
        run("token", "revoke", first)
        assert [status(first), status(second)] == [401, 200]
        (listed,) = run("token", "list").splitlines()
        assert "ada" in listed
        run("token", "revoke", listed.split()[0])
        assert status(second) == 401
