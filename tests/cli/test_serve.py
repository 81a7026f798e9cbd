import json
import os
import signal

import httpx2

from intarsia.client.client import Client
from tests.cli.commands import descendants, read_until, started, wait_until_all_ended
from tests.store.waiting import PATIENCE_SECONDS, wait_until


def url_when_ready(serve):
    return read_until(serve, r"Serving at (\S+)")[1]


def test_serve_replaces_a_dead_worker_and_stops_cleanly(home):
    with started("serve", "--port", 0) as serve, Client(url_when_ready(serve)) as client:
        (first,) = client.workers()
        os.kill(first.pid, signal.SIGKILL)
        wait_until(lambda: [worker.id != first.id for worker in client.workers()] == [True], "another worker")
        processes = descendants(serve)
        os.killpg(serve.pid, signal.SIGINT)
        _, stderr = serve.communicate(timeout=PATIENCE_SECONDS)
    assert (serve.returncode, "Traceback" in stderr) == (0, False), stderr
    wait_until_all_ended(processes)
    assert list((home / "scratch").iterdir()) == []


def test_sigterm_ends_an_open_event_stream_in_good_order():
    with started("serve", "--port", 0, "--workers", 0) as serve, Client(url := url_when_ready(serve)) as client:
        job = client.submit(client.upload_graph("dense.onnx").id)
        with httpx2.stream("GET", f"{url}/v1/jobs/{job.id}/events", trust_env=False, timeout=None) as events:
            serve.terminate()
            events.read()  # raises if the connection is cut instead
        stdout, stderr = serve.communicate(timeout=PATIENCE_SECONDS)
    (line,) = map(json.loads, stderr.splitlines())
    assert (stdout, line["level"], line["job_id"]) == ("", "INFO", job.id)
    assert serve.returncode == 0


def test_workers_do_not_outlive_a_killed_service():
    with started("serve", "--port", 0, "--workers", 1) as serve:
        url_when_ready(serve)
        processes = descendants(serve)
        serve.kill()
        wait_until_all_ended(processes)
