"""Pages by row number, which stay stable while rows are added."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Column, ColumnElement, Connection, Row, Select

from intarsia.api.common import Page

AnyRow = Row[*tuple[Any, ...]]
Item = TypeVar("Item")


class PageQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt filter would otherwise match every row

    cursor: str | None = Field(default=None, pattern="^[0-9]{1,18}$", description="The previous page's `next_cursor`")
    limit: int = Field(default=100, ge=1, le=1000)


def equal_where_given(*pairs: tuple[Column[Any], object]) -> list[ColumnElement[bool]]:
    return [column == value for column, value in pairs if value is not None]


def newest_first(
    connection: Connection,
    rows: Select[*tuple[Any, ...]],
    number: Column[int],
    query: PageQuery,
    convert: Callable[[AnyRow], Item],
) -> Page[Item]:
    if query.cursor is not None:
        rows = rows.where(number < int(query.cursor))
    found = connection.execute(rows.order_by(number.desc()).limit(query.limit + 1)).all()
    shown = found[: query.limit]
    next_cursor = str(shown[-1]._mapping[number]) if len(found) > len(shown) else None
    return Page(items=[convert(row) for row in shown], next_cursor=next_cursor)
