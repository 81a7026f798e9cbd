"""Local copies of the files of the jobs that this worker is taking part in."""

from __future__ import annotations

import shutil
from pathlib import Path

from intarsia.api.graphs import StoredGraph
from intarsia.tuning.records import JobFiles
from intarsia_store.queue.tasks import Claim
from intarsia_store.store import Store
from intarsia_worker.disk_cache import cache_limits, folder_bytes, trim_folder


class Workspace:
    def __init__(self, store: Store, root: Path) -> None:
        self._store = store
        self._root = root
        self._kernel_limit, self._job_limit = cache_limits()
        self._files: dict[str, JobFiles] = {}  # the last used comes last
        self.job_ids: set[str] = set()  # with those whose copying failed part-way

    def files(self, claim: Claim) -> JobFiles:
        self.job_ids.add(claim.job_id)
        files = self._files.pop(claim.job_id, None)
        if files is None:
            graph = self._store.graphs.get(claim.graph_id)
            self._make_room(graph.size)
            files = self._copy(claim, graph, self._root / claim.job_id)
        self._files[claim.job_id] = files
        return files

    def remove(self, job_id: str) -> None:
        self.job_ids.discard(job_id)
        self._files.pop(job_id, None)
        shutil.rmtree(self._root / job_id, ignore_errors=True)

    def _make_room(self, incoming_bytes: int) -> None:
        """The job in hand may pass the limit alone. One that is dropped here is copied again at its next task."""
        trim_folder(self._store.settings.home / "cache", self._kernel_limit)
        kept = incoming_bytes
        for job_id in reversed(list(self._files)):
            kept += folder_bytes(self._root / job_id)
            if kept > self._job_limit:
                self.remove(job_id)

    def _copy(self, claim: Claim, graph: StoredGraph, folder: Path) -> JobFiles:
        # No weight file can take this name, since a model cannot contain its own digest.
        model = folder / "model" / f"{graph.model}.onnx"
        # The service has checked that every location stays inside the model's folder.
        digests = {model: graph.model} | {model.parent / location: each for location, each in graph.weights.items()}
        inputs = {folder / f"inputs-{number}.npz": blob for number, blob in enumerate(claim.options.sample_blobs, 1)}
        digests |= inputs
        for file, digest in digests.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            self._store.blobs.copy_to(digest, file)
        scratch = folder / "scratch"
        scratch.mkdir(exist_ok=True)
        return JobFiles(model=model, inputs=list(inputs), scratch=scratch)
