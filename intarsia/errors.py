"""Errors whose message is written for the user: the cause, then the remedy."""


class IntarsiaError(Exception):
    """Something failed through no fault of the input. Commands exit with 1."""


class BadInputError(IntarsiaError, ValueError):
    """A model, an array or an option is at fault. Commands exit with 2."""


class UnsupportedError(IntarsiaError):
    """A backend cannot run a region. The message is kept as the reason for the refusal."""


class UnsuitedInputError(BadInputError):
    """The inputs are valid, but a step might get them wrong. A plan then runs the model in the fallback."""


class UnsuitedLengthError(UnsuitedInputError):
    """A size that the model computes is outside the range of the plan's kernels."""


class UnavailableError(IntarsiaError):
    """A backend or device is missing from this machine, or does not suit a compiled kernel."""
