"""Two real accounts on one host."""

import os
import re
import shutil
import subprocess

import psutil
import pytest

from tests.cli.commands import error_of, read_until
from tests.support.accounts import ALICE, BOB, as_account, public_folder, python_as, run
from tests.support.programs import program

pytestmark = pytest.mark.root

TUNE = ("tune", "dense.onnx", "--backend", "onnxruntime")


@pytest.fixture
def host():
    with public_folder() as folder:
        shutil.copy("dense.onnx", folder)
        (folder / "dense.onnx").chmod(0o644)
        yield folder


def command_of(uid, host, *arguments, **settings):
    places = {"HOME": host / str(uid), "INTARSIA_HOME": host / str(uid), "INTARSIA_LOCK_DIR": host} | settings
    environment = os.environ | {name: str(value) for name, value in places.items()} | {"PYTHONDONTWRITEBYTECODE": "1"}
    return [*python_as(uid), "-m", "intarsia_cli", *map(str, arguments)], {"env": environment, "cwd": host}


def intarsia_as(uid, host, *arguments, umask=0o022, **settings):
    command, options = command_of(uid, host, *arguments, **settings)
    return run(*command, umask=umask, **options)


def status_for(uid, url, *headers):
    curl = [program("curl"), "--silent", "--noproxy", "*", "--output", "/dev/null", "--write-out", "%{http_code}"]
    return int(run(*as_account(uid), *curl, *(f"-H{header}" for header in headers), url).stdout)


def test_two_accounts_tune_and_neither_reaches_the_others_weights(host):
    # Alice's home is open to all, as an earlier release could leave it. Her umask would close the timing locks.
    run(*as_account(ALICE), "sh", "-c", 'mkdir -m 755 "$0"', host / str(ALICE), check=True)
    first = intarsia_as(ALICE, host, *TUNE, "-o", "alice.plan", umask=0o077)
    assert first.returncode == 0, first.stderr
    assert (host / str(ALICE)).stat().st_mode & 0o777 == 0o700
    plan = f"/v1/jobs/{re.search('Submitted job (.+)', first.stderr)[1]}/plan"

    command, options = command_of(ALICE, host, "serve", "--port", 0, "--workers", 0)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as serve:
        try:
            url = read_until(serve, r"Serving at (\S+)")[1]
            assert [status_for(uid, url + plan) for uid in (ALICE, 0, BOB)] == [200, 200, 401]
            token = intarsia_as(ALICE, host, "token", "create", "--role", "read").stdout.strip()
            bearer = f"Authorization: Bearer {token}"
            assert [status_for(BOB, url + path, bearer) for path in ("/v1/jobs", plan)] == [200, 403]
        finally:
            serve.kill()

    command, options = command_of(BOB, host, *TUNE, "-o", "bob.plan")
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True, **options) as tune:
        read_until(tune, "Submitted job")
        (port,) = {each.laddr.port for each in psutil.Process(tune.pid).net_connections() if each.status == "LISTEN"}
        assert status_for(ALICE, f"http://127.0.0.1:{port}/v1/jobs") == 401
        assert tune.wait() == 0, tune.stderr.read()
    assert {file.stat().st_uid for file in host.glob("intarsia-*.lock")} == {ALICE}
    assert "Permission denied" in run(*as_account(ALICE), "cat", host / str(BOB) / "intarsia.sqlite").stderr


def test_a_read_only_home_names_the_setting(host):
    (host / "fixed").mkdir(mode=0o555)
    for home in (host / "fixed", host / "fixed" / "new"):
        assert "set INTARSIA_HOME" in error_of(intarsia_as(BOB, host, "jobs", INTARSIA_HOME=home), 1)
