"""Every device that a worker has offered, so that a fingerprint keeps its meaning after the worker has gone."""

from __future__ import annotations

from sqlalchemy import ColumnElement, Connection, select

from intarsia.devices.device import Device
from intarsia_store.database import upsert
from intarsia_store.paging import AnyRow
from intarsia_store.tables.fleet import devices


def store_device(connection: Connection, device: Device) -> None:
    row = {name: getattr(device, name) for name in ("fingerprint", "kind", "model", "isa", "details")}
    connection.execute(upsert(connection, devices).values(row).on_conflict_do_nothing())


def device_of(row: AnyRow) -> Device:
    return Device(kind=row.kind, model=row.model, isa=row.isa, details=row.details)


def on_device(fingerprint: ColumnElement[str], device: str) -> ColumnElement[bool]:
    """A filter that takes either a fingerprint or a kind of device."""
    return (fingerprint == device) | fingerprint.in_(select(devices.c.fingerprint).where(devices.c.kind == device))
