from pathlib import Path

import pytest

from tests.service.models import dense_model


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # the same tests on every machine
    Path("dense.onnx").write_bytes(dense_model())
