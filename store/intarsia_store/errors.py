"""What the store refuses, beside the core's errors."""

from intarsia.errors import BadInputError, IntarsiaError


class NotFoundError(BadInputError):
    """No row or blob has the given id."""


class ConflictError(BadInputError):
    """The request is well formed, but what it names is in the wrong state."""


class StoreUnavailableError(IntarsiaError):
    """The database, the broker or the blob store did not answer. Trying again later may work."""


class SchemaError(IntarsiaError):
    """The database's schema is not the one that this code was written for."""


class BusyError(IntarsiaError):
    """A limit on waiting work was reached. The same request may succeed later."""
