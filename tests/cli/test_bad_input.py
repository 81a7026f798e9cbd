import json
from pathlib import Path

import pytest

from intarsia_service.listener import listen, url_of
from tests.cli.commands import error_of, intarsia
from tests.service.models import dense_model


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune [bold]\x1b.onnx", "[bold]\\x1b.onnx, does not exist"),
        ("tune dense.onnx --dim batch", "--dim batch=1"),
        ("tune dense.onnx --dim n=1 --dim n=2", "two sizes"),
        ("tune dense.onnx --threads 0", "--threads is 0"),
        ("tune dense.onnx --budget nan", "--budget is nan"),
        ("tune dense.onnx --precision fp8", "fp16"),
        ("tune dense.onnx --inputs dense.onnx", "not an .npz"),
        ("tune dense.onnx -o absent/dense.plan", "its folder is missing"),
        ("tune dense.onnx -o dense.onnx", "is also an input"),
        ("tune dense.onnx --server localhost:8000", "http://127.0.0.1:8000"),
        ("tune hf://owner/repo", "hf://OWNER/REPO/PATH"),
        ("tune dense.onnx --device cuda", "pass --device cpu"),
        ("run dense.onnx -o out.npz", "plan"),
        ("worker --device tpu", "give cpu, cuda"),
    ],
)
def test_bad_arguments_exit_with_2_and_a_remedy(arguments, message):
    assert message in error_of(intarsia(*arguments.split()), 2)
    assert not Path("dense.plan").exists()


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (dense_model()[:200], [], "truncated"),
        (dense_model(location="w.bin"), [], "'w.bin' is missing"),
        (dense_model(location="../w.bin"), [], "outside the model's folder"),
        (dense_model(batch="[red]n"), [], "[red]n"),
        (dense_model(), ["--backend", "tvm"], "no backend named 'tvm'"),
    ],
    ids=["truncated", "missing weights", "weights outside", "unbound dimension", "unknown backend"],
)
def test_a_bad_job_exits_with_2_and_one_json_value(service, model, arguments, message):
    Path("bad.onnx").write_bytes(model)
    result = intarsia("tune", "bad.onnx", "--server", service.url, "--json", *arguments)
    assert message in error_of(result, 2)
    assert message in json.loads(result.stdout)["error"]


def test_a_port_in_use_is_bad_input_and_a_service_that_is_down_is_not():
    with listen("127.0.0.1", 0) as listener:
        url = url_of(listener)
        assert "--port" in error_of(intarsia("serve", "--port", listener.getsockname()[1]), 2)
    assert "intarsia serve" in error_of(intarsia("tune", "dense.onnx", "--server", url), 1)
