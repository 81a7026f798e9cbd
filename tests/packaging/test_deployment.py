"""The deployment files, as far as they can be checked with no container engine and no service manager."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from intarsia.client.client import Client
from tests.cli.commands import intarsia, read_until, started
from tests.packaging.checkout import DOCKERFILE, IMAGE_SOURCES, PACKAGES, PROJECT, ROOT, parse_command
from tests.service.models import dense_model
from tests.store.waiting import PATIENCE_SECONDS
from tests.support.programs import program

STAGES = dict(re.findall(r"^FROM \S+ AS (\w+)\n(.*?)(?=^FROM|\Z)", DOCKERFILE, re.MULTILINE | re.DOTALL))
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
UNITS = sorted((ROOT / "deploy/systemd").iterdir())


def test_every_dependency_is_pinned_with_no_address():
    text = (ROOT / "requirements.txt").read_text()
    pins = [Requirement(line) for line in text.splitlines() if not line.startswith("#")]
    versions = {canonicalize_name(pin.name): str(pin.specifier).removeprefix("==") for pin in pins}
    extras = PROJECT["project"]["optional-dependencies"]
    for wanted in map(
        Requirement, PROJECT["project"]["dependencies"] + extras["cuda"] + extras["dev"] + extras["openvino"]
    ):
        assert versions[canonicalize_name(wanted.name)] in wanted.specifier, f"run `make pins` for {wanted}"
    assert "://" not in text


def test_the_image_is_given_every_package():
    let_through = set(re.findall("^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert {package.split("/")[0] for package in PACKAGES} <= IMAGE_SOURCES <= let_through
    assert all((ROOT / source).exists() for source in IMAGE_SOURCES)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_an_image_runs_a_real_command_as_an_ordinary_user(target):
    assert int(re.findall(r"^USER (\d+)$", STAGES[target], re.MULTILINE)[-1]) > 0
    extras = re.search(r"\.whl\)\[(.+)\]", STAGES[target])[1].split(",")
    assert set(extras) <= PROJECT["project"]["optional-dependencies"].keys()
    parse_command(json.loads(re.search("^CMD (.+)", STAGES[target], re.MULTILINE)[1]))


def test_the_compose_file_is_valid_and_publishes_only_on_loopback():
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    subprocess.run([*check, ROOT / "docker-compose.yml"], check=True)
    for service in SERVICES.values():
        assert service.get("depends_on", {}).keys() <= SERVICES.keys()
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        passwords = [value for name, value in service.get("environment", {}).items() if "PASSWORD" in name]
        assert all(password.startswith("${POSTGRES_PASSWORD:?") for password in passwords)  # no default
        if "build" in service:
            assert service["build"]["target"] in STAGES
            parse_command(service["command"])


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_a_systemd_unit_is_valid(unit, tmp_path):
    text = unit.read_text()
    executable, *arguments = shlex.split(re.search("^ExecStart=(.+)", text, re.MULTILINE)[1].replace("%i", "cuda:0"))
    parse_command(arguments)
    assert {"UMask=0077", "StateDirectoryMode=0700"} <= set(text.splitlines())
    assert arguments[0] != "serve" or "--require-token" in arguments
    copy = tmp_path / unit.name.replace("@", "@cpu")
    copy.write_text(text.replace(executable, sys.executable))
    result = subprocess.run([program("systemd-analyze"), "verify", copy], capture_output=True, text=True)
    assert (result.returncode, copy.name in result.stderr) == (0, False), result.stderr


def test_the_deployment_files_name_only_documented_settings():
    files = [*UNITS, ROOT / "deploy/intarsia.env.example", ROOT / "docker-compose.yml", ROOT / "Dockerfile"]
    named = set(re.findall(r"INTARSIA_\w+", "".join(file.read_text() for file in files)))
    assert named <= set(re.findall(r"INTARSIA_\w+", (ROOT / "docs/deployment.md").read_text()))


def test_the_compose_commands_tune_a_model_on_postgresql_and_redis(postgres, redis_server, tmp_path, monkeypatch):
    shared = {
        "INTARSIA_DATABASE_URL": postgres.new_database(),
        "INTARSIA_BROKER_URL": redis_server.url,
        "INTARSIA_BLOB_URL": (tmp_path / "blobs").as_uri(),
    }
    assert shared.keys() <= SERVICES["worker"]["environment"].keys()

    def command(name):
        return [{"0.0.0.0": "127.0.0.1", "8000": "0"}.get(word, word) for word in SERVICES[name]["command"]]

    def environment(name):
        return os.environ | shared | {"INTARSIA_HOME": str(tmp_path / name)}

    assert intarsia(*command("migrate"), env=environment("migrate")).returncode == 0
    token = intarsia("token", "create", "--role", "admin", env=environment("api")).stdout.strip()
    monkeypatch.setenv("INTARSIA_TOKEN", token)
    (model := tmp_path / "dense.onnx").write_bytes(dense_model())
    with ExitStack() as stack:
        api, worker = (
            stack.enter_context(started(*command(name), env=environment(name))) for name in ("api", "worker")
        )
        url = read_until(api, r"Serving at (\S+)")[1]
        _, _, *probe = (word.replace("http://127.0.0.1:8000", url) for word in SERVICES["api"]["healthcheck"]["test"])
        subprocess.run([sys.executable, *probe], env={}, check=True)
        assert httpx2.get(f"{url}/v1/jobs", trust_env=False).status_code == 401
        result = intarsia("tune", model, "--server", url, "--backend", "c", "--json", cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        job = json.loads(result.stdout)
        with Client(url) as client:
            costs = client.lookup_costs([partition["cost_key"] for partition in job["partitions"]])
            assert costs and all(cost.source == "measured" for cost in costs)
            assert list(client.layouts(job_id=job["id"]))
        for process in (api, worker):
            process.terminate()
            assert process.wait(PATIENCE_SECONDS) == 0
    assert list(Path(tmp_path).rglob("*.sqlite")) == []
