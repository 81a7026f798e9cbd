"""Local copies of the files of the jobs that this worker is taking part in."""

from __future__ import annotations

import shutil
from pathlib import Path

from intarsia.tuning.contract import JobFiles
from intarsia_store.store import Store
from intarsia_store.tasks import Claim


class Workspace:
    def __init__(self, store: Store, root: Path) -> None:
        self._store = store
        self._root = root
        self._files: dict[str, JobFiles] = {}
        self.job_ids: set[str] = set()  # with those whose copying failed part-way

    def files(self, claim: Claim) -> JobFiles:
        if claim.job_id not in self._files:
            self.job_ids.add(claim.job_id)
            self._files[claim.job_id] = self._copy(claim, self._root / claim.job_id)
        return self._files[claim.job_id]

    def remove(self, job_id: str) -> None:
        self.job_ids.discard(job_id)
        self._files.pop(job_id, None)
        shutil.rmtree(self._root / job_id, ignore_errors=True)

    def _copy(self, claim: Claim, folder: Path) -> JobFiles:
        graph = self._store.graphs.get(claim.graph_id)
        # No weight file can take this name, since a model cannot contain its own digest.
        model = folder / "model" / f"{graph.model}.onnx"
        # The service has checked that every location stays inside the model's folder.
        digests = {model: graph.model} | {model.parent / location: each for location, each in graph.weights.items()}
        inputs = None
        if claim.options.inputs is not None:
            inputs = folder / "inputs.npz"
            digests[inputs] = claim.options.inputs
        for file, digest in digests.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            self._store.blobs.copy_to(digest, file)
        scratch = folder / "scratch"
        scratch.mkdir(exist_ok=True)
        return JobFiles(model=model, inputs=inputs, scratch=scratch)
