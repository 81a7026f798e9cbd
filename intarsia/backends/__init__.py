"""What can run a partition, and how each is found. The names here are the interface for plug-in backends."""

from intarsia.backends.protocol import Backend, ScheduleSpace
from intarsia.errors import UnavailableError, UnsupportedError
from intarsia.runtime.kernel import HostStep, Kernel

__all__ = ["Backend", "HostStep", "Kernel", "ScheduleSpace", "UnavailableError", "UnsupportedError"]
