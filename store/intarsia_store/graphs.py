"""Uploaded models. A graph is a manifest of blobs, and its id is a hash of them all."""

from __future__ import annotations

import hashlib
import json

from sqlalchemy import select

from intarsia.api.graphs import GraphManifest, StoredGraph
from intarsia_store.database import Database, Now, as_datetime, upsert
from intarsia_store.errors import NotFoundError
from intarsia_store.tables.fleet import graphs

_ID_RECIPE = 1


def graph_id(manifest: GraphManifest) -> str:
    facts = [_ID_RECIPE, manifest.model, None if manifest.weights_omitted else sorted(manifest.weights.items())]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


class Graphs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, manifest: GraphManifest, size: int) -> StoredGraph:
        new_id = graph_id(manifest)
        with self._database.write() as connection:
            row = {"id": new_id, "size": size, "created_ms": Now(), **manifest.model_dump(exclude={"weights_omitted"})}
            name = manifest.name or graphs.c.name  # the latest; each job keeps the one that it was submitted under
            connection.execute(
                upsert(connection, graphs).values(row).on_conflict_do_update(index_elements=["id"], set_={"name": name})
            )
        return self.get(new_id)

    def find(self, graph_id: str) -> StoredGraph | None:
        with self._database.read() as connection:
            row = connection.execute(select(graphs).where(graphs.c.id == graph_id)).first()
        return None if row is None else StoredGraph(**row._asdict(), created_at=as_datetime(row.created_ms))

    def get(self, graph_id: str) -> StoredGraph:
        if (graph := self.find(graph_id)) is None:
            raise NotFoundError(f"there is no graph with id {graph_id!r}; upload the model to POST /v1/graphs")
        return graph
