"""The schema. Durations are whole nanoseconds, and instants are milliseconds since 1970 by the database's clock."""

from intarsia_store.tables import fleet, records
from intarsia_store.tables.base import metadata

__all__ = ["fleet", "metadata", "records"]
