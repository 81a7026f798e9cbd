"""A stamp outlives reads, and no write."""

import mmap
import multiprocessing
import sys

import numpy as np
import pytest

from intarsia.pytorch import written_pages
from intarsia.pytorch.written_pages import PageWatch, split_at_pages
from intarsia.runtime.forks import ProcessLocal

PAGE = mmap.PAGESIZE


@pytest.fixture(params=["allocated", "untouched", "mapped from a file"])
def pages(request, tmp_path):
    if request.param == "allocated":
        return split_at_pages(np.ones(2000 * PAGE, np.uint8))[1]
    if request.param == "untouched":
        return np.frombuffer(mmap.mmap(-1, 64 * PAGE, mmap.MAP_PRIVATE), np.uint8)
    (tmp_path / "weights").write_bytes(bytes(64 * PAGE))
    return np.memmap(tmp_path / "weights", np.uint8, "c")


def test_every_write_changes_the_stamp_of_each_watch_that_has_the_page(pages, tmp_path):
    def read_into():
        with open(sys.executable, "rb", buffering=0) as file:
            file.readinto(pages[5 * PAGE + 9 :][:4])

    whole, part = PageWatch([pages]), PageWatch([pages[4 * PAGE : 8 * PAGE]])
    for write in lambda: pages.put(4 * PAGE, 7), lambda: pages.put(8 * PAGE - 1, 7), read_into, lambda: pages.fill(2):
        before = whole.stamp(), part.stamp()
        write()
        assert whole.stamp() != before[0] and part.stamp() != before[1]


def test_reading_keeps_the_stamp_if_the_kernel_can_track_writes(pages):
    watch = PageWatch([pages])
    pages[:: 3 * PAGE] = 5
    before = watch.stamp()
    assert pages.max() == 5
    assert (watch.stamp() == before) == (written_pages._tracker.get()._files is not None)


def test_without_the_kernels_help_any_page_may_have_been_written(pages, monkeypatch):
    monkeypatch.setattr(written_pages, "_SYS_USERFAULTFD", {})
    monkeypatch.setattr(written_pages, "_tracker", ProcessLocal(written_pages._Tracker))
    watch = PageWatch([pages])
    assert watch.stamp() != watch.stamp()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_watches_its_own_pages(pages):
    watch = PageWatch([pages])
    watch.stamp()

    def child():
        before = watch.stamp()
        pages[PAGE] = 9
        sys.exit(watch.stamp() == before)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.mark.parametrize(("start", "size", "whole"), [(0, 2 * PAGE, 2), (1, 2 * PAGE, 1), (9, 20, 0), (9, PAGE, 0)])
def test_memory_is_split_at_its_pages(start, size, whole):
    memory = np.frombuffer(mmap.mmap(-1, 4 * PAGE), np.uint8)[start:][:size]
    parts = split_at_pages(memory)
    assert (sum(map(len, parts)), len(parts[1])) == (size, whole * PAGE)
    assert not whole or parts[1].ctypes.data % PAGE == 0
