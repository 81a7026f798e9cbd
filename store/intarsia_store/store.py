"""One handle on everything that is stored. It may be shared between threads."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

from intarsia.jobs.explanation import Explanation
from intarsia_store.blobs import Blobs
from intarsia_store.costs import Costs
from intarsia_store.database import Database
from intarsia_store.explanations import read_explanation
from intarsia_store.graphs import Graphs
from intarsia_store.jobs import Jobs
from intarsia_store.layouts import Layouts
from intarsia_store.queue.broker import Broker
from intarsia_store.queue.tasks import Tasks
from intarsia_store.queue.workers import Workers
from intarsia_store.schema import ensure_schema
from intarsia_store.settings import Settings
from intarsia_store.specs import Specs
from intarsia_store.tokens import Tokens
from intarsia_store.verdicts import Verdicts


class Store:
    def __init__(self, settings: Settings, database: Database, broker: Broker) -> None:
        self.settings = settings
        self.database = database
        self.broker = broker
        self.blobs = Blobs(settings.blob_url)
        self.graphs = Graphs(database)
        self.jobs = Jobs(database, broker)
        self.tasks = Tasks(database, broker)
        self.costs = Costs(database)
        self.verdicts = Verdicts(database)
        self.layouts = Layouts(database)
        self.specs = Specs(database)
        self.tokens = Tokens(database)
        self.workers = Workers(database)

    def explanation(self, job_id: str, size: int = 0) -> Explanation:
        return read_explanation(Explanation, self.blobs, self.jobs.explanation_digest(job_id), size)


@contextmanager
def open_store(settings: Settings) -> Iterator[Store]:
    settings.create_home_if_used()
    with closing(Database(settings.database_url)) as database, closing(Broker(settings.broker_url)) as broker:
        ensure_schema(database)
        yield Store(settings, database, broker)
