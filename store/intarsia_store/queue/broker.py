"""Tells workers that a task is waiting. Losing or repeating a message is harmless."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from celery import Celery
from kombu.exceptions import OperationalError
from sqlalchemy import make_url

from intarsia.errors import BadInputError
from intarsia_store.errors import StoreUnavailableError
from intarsia_store.redis_url import SOCKET_OPTIONS, redis_arguments

TASK_NAME = "intarsia.task.v1"

_log = logging.getLogger(__name__)


class Message(NamedTuple):
    task_id: int
    queue: str


class Broker:
    def __init__(self, url: str) -> None:
        self.app = Celery("intarsia", set_as_current=False, fixups=[])
        self.app.conf.update(
            task_ignore_result=True,
            task_acks_late=True,
            task_publish_retry=False,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_pool_limit=None,  # kombu's pools are global, and cannot tell two SQLite files apart
            **_transport_settings(url),
        )

    def publish(self, messages: Iterable[Message]) -> bool:
        """Whether all were sent. A failure needs no handling, since the sweep publishes them later."""
        if not (pending := list(messages)):
            return True
        try:
            with self._connection() as connection:
                producer = connection.Producer()
                for task_id, queue in pending:
                    self.app.send_task(TASK_NAME, (task_id,), queue=queue, producer=producer, ignore_result=True)
        except StoreUnavailableError as error:
            _log.warning("%s; queued tasks wait until it is back", error)
            return False
        return True

    def purge(self, queues: Iterable[str]) -> None:
        with self._connection() as connection:
            for queue in queues:
                self.app.amqp.queues[queue](connection.default_channel).declare()
                connection.default_channel.queue_delete(queue)

    def ping(self) -> None:
        with self._connection() as connection:
            connection.channel().close()

    def close(self) -> None:
        self.app.close()

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        with self.app.connection_for_write() as connection:
            try:
                connection.ensure_connection(max_retries=0)
                yield connection
            except (OperationalError, *connection.connection_errors, *connection.channel_errors) as error:
                raise StoreUnavailableError(f"cannot reach the broker at {connection.as_uri()}: {error}") from error


def _transport_settings(url: str) -> dict[str, Any]:
    settings: dict[str, Any]
    if url.startswith("sqlite:///"):
        settings = {
            "broker_transport": "intarsia_store.queue.sqlite_transport:SqliteTransport",
            "broker_transport_options": {"path": make_url(url).database},
        }
        url = "sqlite://embedded"  # kombu warns of a URL without a host
    elif url.startswith(("redis://", "rediss://")):
        given = redis_arguments(url)
        url = url.partition("?")[0]  # kombu would read the options in its own way
        settings = {
            "broker_use_ssl": {name: value for name, value in given.items() if name.startswith("ssl_")},
            "broker_user": given.get("username"),
            "broker_password": given.get("password"),
            "broker_vhost": str(given.get("db", 0)),
            "broker_transport_options": {
                # With emulated acks, an outage at the end of a task leaves the worker alive but deaf.
                "ack_emulation": False,
                "socket_timeout": 10,
                "socket_connect_timeout": 2,
                "socket_keepalive": True,
                "health_check_interval": 10,
                **{name: value for name, value in given.items() if name in SOCKET_OPTIONS},
            },
        }
    else:
        raise BadInputError("INTARSIA_BROKER_URL must be sqlite:///PATH, redis://HOST:PORT/DB or rediss://HOST:PORT/DB")
    # Unlike `broker_url`, these two outrank a CELERY_BROKER_URL that was set for some other program.
    return {"broker_read_url": url, "broker_write_url": url, **settings}
