"""Throwaway PostgreSQL and Redis servers on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager

import psycopg
import redis

from tests.store.waiting import wait_until
from tests.support.programs import program


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    def __init__(self):
        self._server = f"postgresql://intarsia@127.0.0.1:{_free_port()}"

    @contextmanager
    def running(self):
        # PostgreSQL refuses to run as root, and another user cannot enter pytest's own temporary folder.
        user = "nobody" if os.geteuid() == 0 else None
        with tempfile.TemporaryDirectory(prefix="intarsia-postgres-") as folder:
            if user:
                shutil.chown(folder, user)
            options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
            setup = ["--username=intarsia", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync", "data"]
            subprocess.run([program("initdb"), *setup], check=True, **options)
            self._options = options
            try:
                self.start()
                yield self
            finally:
                self.crash()

    def start(self):
        address = ["-h", "127.0.0.1", "-p", self._server.rpartition(":")[2], "-k", ""]
        self._process = subprocess.Popen(
            [program("postgres"), "-D", "data", "-F", "-c", "log_min_messages=panic", *address], **self._options
        )
        wait_until(self._answers, "PostgreSQL to start")

    def crash(self):
        """An immediate shutdown, with no checkpoint. The next start recovers from the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{self._server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self._server}/{name}"

    def _answers(self):
        try:
            psycopg.connect(f"{self._server}/postgres").close()
        except psycopg.OperationalError:
            return False
        return True


class Redis:
    """It keeps nothing on disk, so a restart loses every message."""

    def __init__(self, folder):
        self._folder = folder
        self._port = _free_port()
        self.url = f"redis://127.0.0.1:{self._port}/0"

    def start(self):
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self._port), "--save", ""]
        self._process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.DEVNULL)
        wait_until(self._answers, "Redis to start")

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _answers(self):
        try:
            with redis.Redis.from_url(self.url) as client:
                return client.ping()
        except redis.ConnectionError:
            return False
