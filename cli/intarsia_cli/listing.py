"""Lists jobs or costs, from a running service or straight from the database."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from intarsia.errors import BadInputError

if TYPE_CHECKING:
    from pydantic import BaseModel

ServerOption = Annotated[
    str | None, typer.Option("--server", metavar="URL", help="A running service. Default: read the database directly.")
]
LimitOption = Annotated[int, typer.Option("--limit", min=0, metavar="N", help="The most to list; 0 lists all.")]

_LARGEST_PAGE = 1000


def listed(what: Literal["jobs", "costs"], server: str | None, limit: int, filters: Mapping[str, Any]) -> Iterator[Any]:
    query = {name: value for name, value in filters.items() if value is not None}
    query["limit"] = min(limit or _LARGEST_PAGE, _LARGEST_PAGE)
    return islice(_stored(what, query) if server is None else _served(what, query, server), limit or None)


def print_json(rows: Iterable[BaseModel]) -> None:
    print(json.dumps([row.model_dump(mode="json") for row in rows]))


def _served(what: str, query: dict[str, Any], server: str) -> Iterator[Any]:
    from intarsia.client.client import Client

    with Client(server) as client:
        yield from (client.jobs if what == "jobs" else client.costs)(**query)


def _stored(what: str, query: dict[str, Any]) -> Iterator[Any]:
    from pydantic import ValidationError

    from intarsia_store.all_pages import every_row
    from intarsia_store.costs import CostQuery
    from intarsia_store.job_search import JobQuery
    from intarsia_store.settings import Settings
    from intarsia_store.store import open_store

    with open_store(Settings.from_environment()) as store:
        try:
            if what == "jobs":
                yield from every_row(store.jobs.find, JobQuery(**query))
            else:
                yield from every_row(store.costs.find, CostQuery(**query))
        except ValidationError as error:
            first = error.errors()[0]
            raise BadInputError(f"--{first['loc'][0]} is {first['input']!r}; --help says what it takes") from None
