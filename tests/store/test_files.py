import hashlib
import random

import pytest

from intarsia_store.blobs import Blobs
from intarsia_store.errors import NotFoundError
from intarsia_store.scratch import scratch_folder


@pytest.mark.parametrize("size", [0, 12_000_000])
def test_a_blob_comes_back_under_its_digest(tmp_path, size):
    blobs = Blobs((tmp_path / "blobs").as_uri())
    content = random.randbytes(size)
    (tmp_path / "in").write_bytes(content)
    digest = blobs.add(tmp_path / "in")
    blobs.copy_to(digest, tmp_path / "out")
    assert (digest, blobs.size(digest)) == (hashlib.sha256(content).hexdigest(), size)
    assert (tmp_path / "out").read_bytes() == content
    with pytest.raises(NotFoundError):
        blobs.size("0" * 64)


def test_the_scratch_folder_of_a_dead_process_is_reclaimed_and_a_live_ones_is_not(home):
    with scratch_folder(home) as live:
        dead = live.with_name("dead")
        dead.mkdir()
        (dead / "weights").touch()
        with scratch_folder(home):
            assert (live.exists(), dead.exists()) == (True, False)
    assert list(live.parent.iterdir()) == []
