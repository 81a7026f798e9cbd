"""`InferenceSession` in place of ONNX Runtime's, under an application that knows nothing of Intarsia."""

from importlib.resources import files

import cv2
import numpy as np
from rapidocr import RapidOCR
from rapidocr.inference_engine.onnxruntime import main as engine

import intarsia
from tests.support.jobs import tune_locally


def line_of(text):
    image = np.full((48, 190, 3), 255, np.uint8)
    return cv2.putText(image, text, (4, 34), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)


def test_rapidocr_turns_lines_upright_as_it_does_on_onnx_runtime(tmp_path, monkeypatch):
    model = files("rapidocr") / "models/ch_ppocr_mobile_v2.0_cls_mobile.onnx"
    np.savez(tmp_path / "inputs.npz", x=np.random.default_rng(0).uniform(-1, 1, (1, 3, 48, 192)).astype(np.float32))
    saved = tune_locally(model, tmp_path, inputs=tmp_path / "inputs.npz", backends=["onnxruntime"], budget=1)
    images = [line_of("Intarsia"), cv2.rotate(line_of("upside down"), cv2.ROTATE_180)]

    def results(path):
        ocr = RapidOCR(params={"Cls.model_path": str(path), "Global.use_det": False, "Global.use_rec": False})
        return ocr, [ocr(image).cls_res[0] for image in images]

    _, expected = results(model)
    theirs = engine.InferenceSession
    monkeypatch.setattr(
        engine,
        "InferenceSession",
        lambda path, **options: (intarsia.InferenceSession if path.endswith(".plan") else theirs)(path, **options),
    )
    ocr, found = results(saved.plan)
    assert [label for label, _ in found] == [label for label, _ in expected] == ["0", "180"]
    np.testing.assert_allclose([score for _, score in found], [score for _, score in expected], atol=1e-4)
    assert ocr.text_cls.session.session.plan.fallback_runs == {}
