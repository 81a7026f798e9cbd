"""Withdrawn costs are deleted. What is kept is a date, so that an import cannot bring them back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, case, delete, func, select

from intarsia.api.costs import Withdrawal
from intarsia_store.costs.stamps import restamp_all
from intarsia_store.database import Now, upsert
from intarsia_store.errors import NotFoundError
from intarsia_store.tables.fleet import devices
from intarsia_store.tables.records import cost_kinds, costs, verdicts, withdrawals


def withdraw_device(connection: Connection, fingerprint: str) -> Withdrawal:
    on_device = costs.c.kind.in_(select(cost_kinds.c.id).where(cost_kinds.c.device_fingerprint == fingerprint))
    its_verdicts = verdicts.c.device_fingerprint == fingerprint
    # An imported row has another machine's date, which may be ahead of our clock.
    dates = [
        select(Now()),
        select(func.max(costs.c.created_ms)).where(on_device),
        select(func.max(verdicts.c.created_ms)).where(its_verdicts),
    ]
    until = max(connection.scalar(date) or 0 for date in dates)
    gone = Withdrawal(
        costs=connection.execute(delete(costs).where(on_device)).rowcount,
        verdicts=connection.execute(delete(verdicts).where(its_verdicts)).rowcount,
    )
    if not gone.costs and not connection.scalar(select(devices.c.kind).where(devices.c.fingerprint == fingerprint)):
        raise NotFoundError(f"there is no device with fingerprint {fingerprint!r}; `intarsia db devices` lists them")
    remember_withdrawal(connection, {fingerprint: until})
    restamp_all(connection)
    return gone


def withdraw_older(connection: Connection, keys: Sequence[str], since_ms: int) -> None:
    """Of what workers measured for these keys."""
    older = costs.c.key.in_(keys) & (costs.c.source == "measured") & (costs.c.created_ms < since_ms)
    if gone := set(connection.scalars(delete(costs).where(older).returning(costs.c.key))):
        remember_withdrawal(connection, dict.fromkeys(gone, since_ms - 1))


def remember_withdrawal(connection: Connection, dates: Mapping[str, int]) -> None:
    statement = upsert(connection, withdrawals)
    new, old = statement.excluded.until_ms, withdrawals.c.until_ms
    later = statement.on_conflict_do_update(
        index_elements=["subject"], set_={"until_ms": case((new > old, new), else_=old)}
    )
    connection.execute(later, [{"subject": subject, "until_ms": until} for subject, until in sorted(dates.items())])
