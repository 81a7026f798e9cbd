"""Keeps dependencies from reporting home. Importing `intarsia` runs this, so every process has it."""

import os
import sys


def disable_telemetry() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    # A None entry makes the import fail, and OpenVINO then uses its own do-nothing stub.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
