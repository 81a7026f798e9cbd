"""The share of a core that idle event streams cost the API: `python -m benchmarks.streams [--postgresql]`."""

from __future__ import annotations

import argparse
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import httpx2
import psutil

from benchmarks.served import chain, served, verdict
from intarsia_store.settings import Settings
from tests.store.servers import Postgres

TARGET_PERCENT = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--postgresql", action="store_true", help="use a throwaway server in place of SQLite")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        settings = Settings.embedded(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        if arguments.postgresql:
            settings = replace(settings, database_url=stack.enter_context(Postgres().running()).new_database())
        with served(settings) as (url, pid):
            percent = idle_percent(url, psutil.Process(pid), arguments.streams, arguments.seconds)
        log = (settings.home / "serve.log").read_text()
    print(f"{arguments.streams} idle streams: {percent:.1f}% of a core ({verdict(percent < TARGET_PERCENT)})")
    print(f"Tracebacks in the log: {log.count('Traceback')}")


def idle_percent(url: str, service: psutil.Process, streams: int, seconds: float) -> float:
    """Each stream follows a job of its own, which waits because there is no worker."""
    limits = httpx2.Limits(max_connections=None)
    with httpx2.Client(base_url=f"{url}/v1", trust_env=False, timeout=120, limits=limits) as http, ExitStack() as stack:
        graph = http.post("/graphs", content=chain(1).SerializeToString()).raise_for_status().json()["id"]
        for _ in range(streams):
            job = http.post("/jobs", json={"graph_id": graph}).raise_for_status().json()["id"]
            stack.enter_context(http.stream("GET", f"/jobs/{job}/events")).raise_for_status()
        time.sleep(1)
        return service.cpu_percent(seconds)


if __name__ == "__main__":
    main()
