"""Throwaway PostgreSQL, PgBouncer and Redis servers on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import redis

from tests.store.waiting import wait_until
from tests.support.programs import program


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def write_certificate(**options):
    """A self-signed one for 127.0.0.1, as server.crt and server.key in the folder `cwd`."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout server.key -out server.crt"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [program("openssl"), *request.split(), *names.split()], check=True, stderr=subprocess.PIPE, **options
    )


@contextmanager
def _unprivileged():
    """Options for a process. PostgreSQL and PgBouncer refuse root, and no other user can enter pytest's folders."""
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="intarsia-postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        yield {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}


def _answers(url):
    try:
        psycopg.connect(url).close()
    except psycopg.OperationalError:
        return False
    return True


@contextmanager
def pgbouncer(database_url):
    """Yields the database's URL through a pool in transaction mode, whose clients all share one server connection."""
    port, server = _free_port(), urlsplit(database_url)
    with _unprivileged() as options:
        Path(options["cwd"], "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port} user=intarsia\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        url = database_url.replace(f":{server.port}/", f":{port}/")
        with subprocess.Popen([program("pgbouncer"), "--quiet", "pool.ini"], **options) as process:
            try:
                wait_until(lambda: _answers(url), "PgBouncer to start")
                yield url
            finally:
                process.kill()


class Postgres:
    def __init__(self, tls=False):
        self._tls = tls
        self._server = f"postgresql://intarsia@127.0.0.1:{_free_port()}"

    @contextmanager
    def running(self):
        with _unprivileged() as options:
            setup = ["--username=intarsia", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync", "data"]
            subprocess.run([program("initdb"), *setup], check=True, **options)
            if self._tls:
                write_certificate(**options | {"cwd": f"{options['cwd']}/data"})
            self._options = options
            try:
                self.start()
                yield self
            finally:
                self.crash()

    def start(self):
        address = ["-h", "127.0.0.1", "-p", self._server.rpartition(":")[2], "-k", "", "-c", f"ssl={self._tls}"]
        self._process = subprocess.Popen(
            [program("postgres"), "-D", "data", "-F", "-c", "log_min_messages=panic", *address], **self._options
        )
        wait_until(lambda: _answers(f"{self._server}/postgres"), "PostgreSQL to start")

    def crash(self):
        """An immediate shutdown, with no checkpoint. The next start recovers from the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{self._server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self._server}/{name}"


class Redis:
    """It keeps nothing on disk, so a restart loses every message. With a password, it speaks only TLS."""

    def __init__(self, folder, password=None):
        self._folder = folder
        port = _free_port()
        self.url, self._options = f"redis://127.0.0.1:{port}/0", f"--port {port}"
        if password:
            write_certificate(cwd=folder)
            self.url = f"rediss://:{password}@127.0.0.1:{port}/3?ssl_ca_certs={folder}/server.crt"
            self._options = (
                f"--port 0 --tls-port {port} --tls-cert-file server.crt --tls-key-file server.key "
                f"--tls-auth-clients no --requirepass {password}"
            )

    def start(self):
        command = [program("redis-server"), "--bind", "127.0.0.1", "--save", "", *self._options.split()]
        self._process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.DEVNULL)
        wait_until(self._answers, "Redis to start")

    def client(self):
        return redis.Redis.from_url(self.url)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _answers(self):
        try:
            with self.client() as client:
                return client.ping()
        except redis.ConnectionError:
            return False
