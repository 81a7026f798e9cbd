"""moto's S3 server, on loopback."""

import logging
import os
import uuid
from contextlib import contextmanager

import httpx2
import pytest


class S3:
    @contextmanager
    def running(self):
        """Meanwhile, this process and those that it starts know no other S3."""
        from moto.server import ThreadedMotoServer  # slow to import

        logging.getLogger("werkzeug").setLevel(logging.WARNING)  # or it prints every request
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        self._endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        # With keys given, the client asks no cloud's metadata service for them.
        environment = {
            "AWS_ENDPOINT_URL": self._endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        try:
            with pytest.MonkeyPatch.context() as patch:
                for name in [name for name in os.environ if name.startswith("AWS_")]:
                    patch.delenv(name)
                for name, value in environment.items():
                    patch.setenv(name, value)
                yield self
        finally:
            server.stop()

    def new_bucket(self):
        name = uuid.uuid4().hex
        httpx2.put(f"{self._endpoint}/{name}", trust_env=False, timeout=120).raise_for_status()
        return f"s3://{name}/some/prefix"
