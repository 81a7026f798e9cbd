"""The chart, rendered by Helm and checked against Kubernetes's schemas. No cluster is involved."""

import os
import subprocess

import kubernetes_validate
import pytest
import yaml
from kubernetes_validate.utils import latest_version

from tests.cli.commands import read_until, started
from tests.packaging.checkout import PROJECT, ROOT, parse_command
from tests.support.programs import program

CHART = ROOT / "deploy/helm/intarsia"
LEAST = {"settingsSecret": "urls", "images": {"cpu": "example/intarsia:1"}}
MOST = {
    "settingsSecret": "urls",
    "images": {"cpu": "example/intarsia:1", "cuda": "example/intarsia:1-cuda"},
    "imagePullSecrets": [{"name": "registry"}],
    "serviceAccountName": "bucket",
    "blobClaim": "blobs",
    "env": {"INTARSIA_CACHE_MIB": 4096, "CC": 'gcc -D"a: b"'},
    "workers": {"gpu": {"replicas": 2}, "a100": {"device": "cuda", "replicas": 1, "nodeSelector": {"card": "a100"}}},
}


def helm(*arguments, values):
    command = [program("helm"), *arguments, CHART, "--values", "-"]
    return subprocess.run(command, input=yaml.safe_dump(values), capture_output=True, text=True)


def render(values):
    result = helm("template", "team", values=values)
    assert result.returncode == 0, result.stderr
    return {each["metadata"]["name"]: each for each in yaml.safe_load_all(result.stdout) if each}


def container_of(resource):
    (container,) = resource["spec"]["template"]["spec"]["containers"]
    return container


def test_the_chart_is_valid_and_runs_real_commands_as_an_ordinary_user():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == PROJECT["project"]["version"]
    assert helm("lint", "--strict", values=MOST).returncode == 0
    for resource in render(MOST).values():
        kubernetes_validate.validate(resource, latest_version(), strict=True)
        if resource["kind"] != "Service":
            assert resource["spec"]["template"]["spec"]["securityContext"]["runAsNonRoot"]
            parse_command(container_of(resource)["args"])


def test_gpu_workers_get_a_card_and_the_cuda_image_and_only_when_asked_for():
    parts = ["", "-api", "-migration", "-worker-cpu"]
    assert sorted(render(LEAST)) == [f"team-intarsia{part}" for part in parts]
    worker = container_of(render(MOST)["team-intarsia-worker-gpu"])
    assert (worker["image"], worker["resources"]["limits"]["nvidia.com/gpu"]) == ("example/intarsia:1-cuda", 1)
    assert {"name": "CC", "value": 'gcc -D"a: b"'} in worker["env"]


def test_a_workers_probe_passes_only_while_its_heart_beats(home):
    worker = container_of(render(LEAST)["team-intarsia-worker-cpu"])

    def healthy():
        return subprocess.run(worker["livenessProbe"]["exec"]["command"], capture_output=True).returncode == 0

    assert not healthy()
    with started(*worker["args"]) as process:
        read_until(process, "is ready")
        assert healthy()
    os.utime(next(home.rglob("heartbeat")), (0, 0))
    assert not healthy()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"images": LEAST["images"]}, "set settingsSecret"),
        (LEAST | {"workers": {"gpu": {"replicas": 1}}}, "set images.cuda"),
        (LEAST | {"workers": {"cpu": {"device": "tpu"}}}, "set workers.cpu.device to cpu or cuda"),
    ],
)
def test_a_missing_value_is_named(values, message):
    assert message in helm("template", "team", values=values).stderr
