"""Reads a list past its first page, with a short transaction for each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

from intarsia.api.common import Page
from intarsia_store.paging import PageQuery

Item = TypeVar("Item")
Query = TypeVar("Query", bound=PageQuery)


def every_row(find: Callable[[Query], Page[Item]], query: Query) -> Iterator[Item]:
    """The first page is read at once, so that a refusal comes before any output."""

    def rows(page: Page[Item]) -> Iterator[Item]:
        yield from page.items
        while page.next_cursor is not None:
            page = find(query.model_copy(update={"cursor": page.next_cursor}))
            yield from page.items

    return rows(find(query))
