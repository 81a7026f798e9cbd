"""An output's memory is reused only after the caller has dropped every view of it."""

import numpy as np

from intarsia.runtime.output_pool import OutputPool

SHAPE, FLOAT = (300, 300), np.dtype(np.float32)


def test_no_kept_output_or_view_is_handed_out_again():
    pool = OutputPool()
    kept = [pool.take(SHAPE, FLOAT), pool.take(SHAPE, FLOAT).T[5], np.from_dlpack(pool.take(SHAPE, FLOAT))]
    kept += [np.asarray(memoryview(pool.take(SHAPE, FLOAT))), pool.take(SHAPE, FLOAT), pool.take(SHAPE, FLOAT)]
    assert not any(np.may_share_memory(one, other) for n, one in enumerate(kept) for other in kept[:n])


def test_a_dropped_output_serves_a_smaller_one():
    pool = OutputPool()
    address = pool.take(SHAPE, FLOAT).ctypes.data
    smaller = pool.take((250, 300), FLOAT)
    assert (smaller.ctypes.data, smaller.base.size) == (address, 300 * 300 * 4)
