"""One contract, for a folder and for a bucket."""

import hashlib
import random
from datetime import UTC, datetime, timedelta

import pytest
from obstore.store import from_url

from intarsia.errors import BadInputError
from intarsia_store.blobs import Blobs
from intarsia_store.errors import NotFoundError, StoreUnavailableError
from tests.store.s3 import S3


@pytest.fixture(scope="module")
def s3():
    with S3().running() as server:
        yield server


@pytest.fixture(params=["file", "s3"])
def blobs(request, tmp_path):
    return Blobs(request.getfixturevalue("s3").new_bucket() if request.param == "s3" else (tmp_path / "blobs").as_uri())


@pytest.mark.parametrize("size", [0, 12_000_000])  # the larger goes in parts
def test_a_blob_comes_back_under_its_digest(blobs, tmp_path, size):
    content = random.Random(0).randbytes(size)
    (tmp_path / "in").write_bytes(content)
    digest = blobs.add(tmp_path / "in")
    blobs.copy_to(digest, tmp_path / "out")
    assert (digest, blobs.size(digest)) == (hashlib.sha256(content).hexdigest(), size)
    assert (tmp_path / "out").read_bytes() == content
    assert blobs.read(digest, size // 2, size // 4) == content[size // 2 :][: size // 4]


def test_a_blob_is_listed_and_dated_until_it_is_deleted(blobs, tmp_path):
    (tmp_path / "in").write_bytes(b"bytes")
    digest, now, hour = blobs.add(tmp_path / "in"), datetime.now(UTC), timedelta(hours=1)
    assert blobs.sizes() == {digest: 5}
    assert [blobs.uploaded_since(digest, moment) for moment in (now - hour, now + hour)] == [True, False]
    blobs.delete(digest)
    blobs.delete(digest)
    assert (blobs.sizes(), blobs.exists(digest), blobs.uploaded_since(digest, now - hour)) == ({}, False, False)
    with pytest.raises(NotFoundError):
        list(blobs.chunks(digest))


def test_a_missing_bucket_is_the_stores_fault_and_not_the_blobs(s3, tmp_path):
    (tmp_path / "in").write_bytes(b"bytes")
    with pytest.raises(StoreUnavailableError, match="INTARSIA_BLOB_URL"):
        Blobs("s3://absent/prefix").add(tmp_path / "in")


def test_a_blob_that_was_cut_short_is_mended_by_sending_it_again(tmp_path):
    (tmp_path / "in").write_bytes(b"bytes")
    blobs = Blobs((tmp_path / "blobs").as_uri())
    digest = blobs.add(tmp_path / "in")
    next(tmp_path.rglob(digest)).write_bytes(b"")
    assert b"".join(blobs.chunks(blobs.add(tmp_path / "in"))) == b"bytes"


@pytest.mark.parametrize("url", ["/srv/blobs", "blobs", "memory:///"])
def test_a_url_of_another_kind_is_refused(url):
    with pytest.raises(BadInputError, match="must be file:///FOLDER or s3://BUCKET/PREFIX"):
        Blobs(url)


def test_parts_grow_so_that_a_large_blob_fits_the_limit_on_their_number(s3, tmp_path, monkeypatch):
    monkeypatch.setattr("intarsia_store.blobs._MOST_PARTS", 2)
    (tmp_path / "in").write_bytes(bytes(11 << 20))  # three parts of the least size
    bucket = s3.new_bucket()
    digest = Blobs(bucket).add(tmp_path / "in")
    assert from_url(bucket).head(f"sha256/{digest[:2]}/{digest}")["e_tag"].endswith('-2"')


def test_a_new_folder_is_closed_to_other_accounts(tmp_path):
    Blobs((tmp_path / "new blobs").as_uri())
    assert (tmp_path / "new blobs").stat().st_mode & 0o777 == 0o700
