"""TLS, secrets and poolers, against the real servers."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import httpx2
import pytest

from intarsia.api.tokens import Role
from intarsia.errors import BadInputError
from intarsia_service.listener import listen, url_of
from intarsia_service.server import serving
from intarsia_store.costs.cache import CostCache
from intarsia_store.database import Database
from intarsia_store.errors import StoreUnavailableError
from intarsia_store.queue.broker import Broker, Message
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from tests.packaging.checkout import ROOT
from tests.store.samples import claim_next, measurement, submit
from tests.store.servers import Postgres, Redis, pgbouncer
from tests.support.accounts import ALICE, public_folder, run


@pytest.fixture(scope="module")
def tls_redis(tmp_path_factory):
    server = Redis(tmp_path_factory.mktemp("redis"), password="s3cret")
    server.start()
    yield server
    server.stop()


@pytest.mark.parametrize("options", ["", "&ssl_cert_reqs=CERT_REQUIRED", "&ssl_cert_reqs=required&socket_timeout=5"])
def test_the_broker_and_the_cache_both_work_over_tls(tls_redis, home, options, caplog):
    with (
        open_store(replace(Settings.embedded(home), broker_url=tls_redis.url + options)) as store,
        closing(CostCache(store.database, store.settings.broker_url)) as cache,
        tls_redis.client() as redis,
    ):
        redis.flushall()
        assert store.broker.publish([Message(1, "queue")])
        store.costs.record([measurement("key")], "job", "graph")
        cache.look_up(["key"])
        assert (redis.llen("queue"), len(redis.keys("intarsia:costs:*")), caplog.text) == (1, 1, "")


@pytest.mark.parametrize("change", [(r"\?.*", ""), ("127.0.0.1", "localhost")], ids=["unknown issuer", "other name"])
def test_a_certificate_that_does_not_check_out_is_refused(tls_redis, change):
    with closing(Broker(re.sub(*change, tls_redis.url))) as broker:
        with pytest.raises(StoreUnavailableError, match="CERTIFICATE_VERIFY_FAILED") as refusal:
            broker.ping()
        assert "s3cret" not in str(refusal.value)


def test_the_check_can_be_switched_off_and_the_password_given_as_an_option(tls_redis):
    url = tls_redis.url.partition("?")[0].replace(":s3cret@", "")
    with closing(Broker(f"{url}?ssl_cert_reqs=CERT_NONE&password=s3cret")) as broker:
        broker.ping()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis://127.0.0.1/0?ssl_cert_reqs=required", "with rediss:// also"),
        ("rediss://127.0.0.1/0?ssl_cert_reqs=maybe", "required, optional or none"),
        ("rediss://127.0.0.1/0?colour=red", "'colour'"),
        ("redis://127.0.0.1/0?socket_timeout=soon", "not a number"),
    ],
)
def test_a_bad_option_is_named(url, message):
    with pytest.raises(BadInputError, match=message):
        Broker(url)


@pytest.mark.parametrize(
    ("connect", "url"),
    [
        (Database, "postgresql://me:my@s3cret@127.0.0.1/db"),
        (Database, "postgresql://me:my@own/s3cret@127.0.0.1/db"),
        (Broker, "redis://:/s3cret@127.0.0.1/0"),
        (Broker, "redis://:12/s3cret@127.0.0.1/0"),
        (Broker, "redis://:#s3cret@127.0.0.1/0"),
        (Broker, "redis://:my/s3cret@127.0.0.1/0"),
    ],
)
def test_a_password_that_breaks_its_url_is_refused_and_not_shown(connect, url):
    with pytest.raises(BadInputError, match="password") as refusal:
        connect(url)
    assert "s3cret" not in str(refusal.value)


def test_an_at_sign_may_be_encoded_or_in_the_user_or_an_option():
    with closing(Database("postgresql://me@work:my%40s3cret@127.0.0.1/db?application_name=a@b")) as database:
        assert database.location == "postgresql://me%40work:***@127.0.0.1/db"


def test_the_store_works_through_pgbouncer_in_transaction_mode(postgres, home):
    with pgbouncer(postgres.new_database()) as url:
        settings = replace(Settings.embedded(home), database_url=url.replace("postgresql://", "postgres://"))
        for _ in range(2):  # new client connections meet the server connection that the first ones used
            with open_store(settings) as store, ThreadPoolExecutor(3) as threads:
                job = submit(store)
                assert {each.id for each in threads.map(store.jobs.get, [job.id] * 30)} == {job.id}
                assert claim_next(store).job_id == job.id


def test_an_outage_shows_no_password_and_tells_strangers_nothing(home, caplog):
    with Postgres().running() as server:
        url = server.new_database().replace("intarsia@", "intarsia:s3cret@") + "?password=s3cret"
        with (
            open_store(replace(Settings.embedded(home), database_url=url)) as store,
            listen("127.0.0.1", 0) as listener,
            serving(store, SHARED_POOL, listener, require_token=True),
            httpx2.Client(base_url=url_of(listener), trust_env=False, timeout=120) as http,
        ):
            job, bearer = submit(store), {"Authorization": f"Bearer {store.tokens.create(Role.READ)[1]}"}
            with http.sse(f"/v1/jobs/{job.id}/events", headers=bearer) as stream:
                events = iter(stream)
                next(events)
                server.crash()
                answers = [
                    http.get("/v1/jobs", headers={"Authorization": "Bearer guess"}),
                    http.post("/session", json={"token": "guess"}),
                    http.get("/readyz"),
                ]
                server.start()
                store.jobs.cancel(job.id)
                assert list(events)[-1].json() == {"state": "cancelled"}  # the stream waited the outage out
    assert {(answer.status_code, answer.json()["detail"]) for answer in answers} == {
        (503, "the database does not answer; the service's log has the cause")
    }
    assert "cannot use the database at postgresql://intarsia:***@" in caplog.text
    assert "s3cret" not in caplog.text and "Traceback" not in caplog.text


# It gives up root only after its imports, so that it has no special right to read.
USES_TLS = f"""
import os, sys, psycopg, sqlalchemy.dialects.postgresql.psycopg
from intarsia_store.database import Database
database = Database(sys.argv[1])
database.ping(), database.close()
os.setgid({ALICE}), os.setuid({ALICE})
with database.read() as connection:
    print(connection.exec_driver_sql("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").scalar())
"""


@pytest.mark.root
def test_the_systemd_units_give_libpq_a_home_in_which_it_keeps_tls():
    with public_folder() as root, Postgres(tls=True).running() as server:
        (root / "home").mkdir(mode=0)  # as ProtectHome leaves it
        (root / "var/lib/intarsia").mkdir(parents=True)  # StateDirectory
        url = server.new_database()

        def uses_tls(home):
            result = run(sys.executable, "-c", USES_TLS, url, env=os.environ | {"HOME": f"{root}{home}"})
            assert result.returncode == 0, result.stderr
            return result.stdout == "True\n"

        units = [unit.read_text() for unit in (ROOT / "deploy/systemd").iterdir()]
        (home,) = {re.search(r"^Environment=.*\bHOME=(\S+)", unit, re.MULTILINE)[1] for unit in units}
        assert (uses_tls(home), uses_tls("/home/intarsia")) == (True, False)
