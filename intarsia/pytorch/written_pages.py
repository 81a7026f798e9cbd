"""Asks Linux whether pages of this process have been written, which is far quicker than reading them.

From Linux 6.7, a userfaultfd can write-protect pages asynchronously. The kernel then lifts a page's protection
at the first write, and `PAGEMAP_SCAN` finds such pages. See Documentation/admin-guide/mm/userfaultfd.rst in its source.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
import struct
import threading
from collections.abc import Sequence
from fcntl import ioctl
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from intarsia.runtime.forks import ProcessLocal

Memory = NDArray[np.uint8]

_SYS_USERFAULTFD = {"x86_64": 323, "aarch64": 282}
_UFFD_USER_MODE_ONLY = 1  # which needs no privilege
_UFFD_API = 0xAA
_UFFD_FEATURE_WP_UNPOPULATED = 1 << 13
_UFFD_FEATURE_WP_ASYNC = 1 << 15
_UFFDIO_API = 0xC018AA3F
_UFFDIO_REGISTER = 0xC020AA00
_UFFDIO_REGISTER_MODE_WP = 2
_PAGEMAP_SCAN = 0xC0606610
_PM_SCAN_WP_MATCHING = 1
_PM_SCAN_CHECK_WPASYNC = 2  # fails on pages that were never registered
_PAGE_IS_WRITTEN = 2

_FOUND_REGION = (ctypes.c_uint64 * 3)()  # the kernel needs a place for its answer, which nobody reads


def split_at_pages(memory: Memory) -> tuple[Memory, Memory, Memory]:
    """Its whole pages, and the bytes before and after them, whose pages also hold other objects."""
    start = min(-memory.ctypes.data % mmap.PAGESIZE, len(memory))
    end = len(memory) - (len(memory) - start) % mmap.PAGESIZE
    return memory[:start], memory[start:end], memory[end:]


def shared_mappings() -> list[range]:
    """The addresses that other processes may write."""
    lines = (line.split() for line in Path("/proc/self/maps").read_bytes().splitlines())
    return [range(*(int(end, 16) for end in span.split(b"-"))) for span, rights, *_ in lines if rights.endswith(b"s")]


class PageWatch:
    def __init__(self, runs: Sequence[Memory]) -> None:
        """Each run is of whole pages, which no other process or device writes."""
        self._runs = [_Run(run.ctypes.data, len(run)) for run in runs]

    def stamp(self) -> object:
        """Equal to an earlier stamp only if nothing was written since. Without the kernel's help, it never is."""
        return _tracker.get().stamp(self._runs)


class _Run:
    """The arguments of the calls about a run of pages."""

    def __init__(self, start: int, size: int) -> None:
        def scan(flags: int, regions: int, count: int) -> bytearray:
            categories = 0, _PAGE_IS_WRITTEN, 0, _PAGE_IS_WRITTEN
            return bytearray(struct.pack("12Q", 96, flags, start, start + size, 0, regions, count, 0, *categories))

        self.register = bytearray(struct.pack("4Q", start, size, _UFFDIO_REGISTER_MODE_WP, 0))
        self.protect = scan(_PM_SCAN_CHECK_WPASYNC | _PM_SCAN_WP_MATCHING, 0, 0)
        self.find_written = scan(_PM_SCAN_CHECK_WPASYNC, ctypes.addressof(_FOUND_REGION), 1)


class _Tracker:
    """Watches may overlap, and protecting a page again hides its write from the others, so all share one stamp."""

    def __init__(self) -> None:
        self._lock, self._stamp = threading.Lock(), object()
        try:
            self._files: tuple[int, int] | None = _open_files()
        except OSError:  # an older kernel, or a container's seccomp profile
            self._files = None

    def stamp(self, runs: Sequence[_Run]) -> object:
        if self._files is None:
            return object()
        faults, pagemap = self._files
        with self._lock:
            for run in (run for run in runs if _may_be_written(pagemap, run)):
                self._stamp = object()
                try:
                    ioctl(faults, _UFFDIO_REGISTER, run.register)
                    ioctl(pagemap, _PAGEMAP_SCAN, run.protect)
                except OSError:  # memory that cannot be tracked goes on counting as written
                    break
            return self._stamp


def _may_be_written(pagemap: int, run: _Run) -> bool:
    try:
        return bool(ioctl(pagemap, _PAGEMAP_SCAN, run.find_written))
    except OSError:
        return True


def _open_files() -> tuple[int, int]:
    number = _SYS_USERFAULTFD.get(platform.machine(), -1)
    faults = ctypes.CDLL(None).syscall(ctypes.c_long(number), ctypes.c_long(os.O_CLOEXEC | _UFFD_USER_MODE_ONLY))
    if faults < 0:
        raise OSError("there is no userfaultfd")
    try:
        features = _UFFD_FEATURE_WP_ASYNC | _UFFD_FEATURE_WP_UNPOPULATED
        ioctl(faults, _UFFDIO_API, bytearray(struct.pack("3Q", _UFFD_API, features, 0)))
        return faults, os.open("/proc/self/pagemap", os.O_RDONLY)
    except OSError:
        os.close(faults)
        raise


_tracker = ProcessLocal(_Tracker)  # after a fork, the parent's files would go on describing the parent
