"""Exports a PyTorch model, tunes it on a service, and runs the plan.

pip install torch onnxscript
python examples/pytorch_model.py http://127.0.0.1:8000
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import intarsia
from intarsia.jobs import JobOptions


def main(url: str, folder: Path) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 10)).eval()
    features = torch.randn(8, 64)

    # The batch stays symbolic in the file, and the job gives it a size.
    torch.onnx.export(
        model,
        (features,),
        folder / "classifier.onnx",
        input_names=["features"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        opset_version=18,
        dynamo=True,
        verbose=False,
    )

    with intarsia.Client(url) as client:
        graph = client.upload_graph(folder / "classifier.onnx")  # with the weight file beside it
        job = client.submit(graph.id, JobOptions(dims={"batch": 8}, budget=30))
        job = client.wait(job.id, on_progress=lambda progress: print(progress.message, file=sys.stderr))
        if job.state != "succeeded":
            sys.exit(f"the job {job.state}: {job.error}")
        client.download_plan(job.id, folder / "classifier.plan")

    # From here on no service is needed.
    logits = intarsia.load_plan(folder / "classifier.plan").run({"features": features.numpy()})["logits"]
    with torch.no_grad():
        np.testing.assert_allclose(logits, model(features).numpy(), atol=1e-4)
    print(f"The plan matches PyTorch, and takes {job.latency_us:.1f} us. See why at {url}/#/jobs/{job.id}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
