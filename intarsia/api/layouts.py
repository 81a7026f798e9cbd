"""Tuned layouts."""

from __future__ import annotations

from intarsia.jobs import TensorLayout


class TunedLayout(TensorLayout):
    job_id: str
    graph_id: str
    device_fingerprint: str
