"""The embedded mode, on SQLite and a folder: killed at random moments, and on a disk that fills."""

import errno
import json
import random
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from itertools import product
from pathlib import Path

import pytest

from benchmarks.faults.checks import BACKENDS, Ledger, Model, Tally
from benchmarks.faults.processes import Processes, kill_with_descendants
from intarsia.client.client import Client
from intarsia.errors import IntarsiaError
from intarsia.jobs import JobOptions
from intarsia_store.periodic import periodically
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from tests.store.waiting import PATIENCE_SECONDS, wait_until

_OPTIONS = JobOptions(backends=BACKENDS, threads=1)


class _Home:
    def __init__(self, folder, home, processes):
        self.folder, self.processes, self.settings = folder, processes, Settings.embedded(home)

    def start(self, *arguments):
        own = {"INTARSIA_LOCK_DIR": str(self.folder), "INTARSIA_LEASE_SECONDS": "4"}
        return self.processes.start(*arguments, **self.settings.as_environment(), **own)

    def tune(self, model):
        backends = [word for name in BACKENDS for word in ("--backend", name)]
        return self.start("tune", model.file, "-o", model.file.with_suffix(".plan"), "--threads", 1, *backends)

    def tune_to_the_end(self, model):
        process = self.tune(model)
        assert process.wait(PATIENCE_SECONDS) == 0, self.processes.output(process)
        model.verify(model.file.with_suffix(".plan"))

    def serve(self):
        process = self.start("serve", "--port", 0, "--workers", 1)
        return process, Client(self.processes.wait_for_line(process, r"Serving at (\S+)")[1])

    def verify(self, client, job_id, model):
        wait_until(lambda: client.job(job_id).state.ended, "the job to end")
        assert client.job(job_id).state == "succeeded", client.job(job_id).error
        client.download_plan(job_id, self.folder / "served.plan")
        model.verify(self.folder / "served.plan")

    def audit(self, ledger):
        """Opens the store afresh, as the next command would, so that SQLite must recover by itself."""
        with open_store(self.settings) as store, store.database.read() as connection:
            assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
            return ledger.audit(store)


def run_kills(folder, short):
    """`tune` is killed, alone or with all its processes, and run again. Then `serve` is, with a job under way."""
    chance, ledger, faults = random.Random(0), Ledger(), 2
    moments = [] if short else ["Starting the service", "Submitted job", "prepare:", "measure[: ]", "race:"]
    rounds = list(product(moments, [subprocess.Popen.kill, kill_with_descendants]))
    with closing(Processes(folder)) as processes:
        home = _Home(folder, folder / "home", processes)
        served = Model.write(folder, 0, 8, short)
        first = home.tune(served)
        wait_until((folder / "home" / "intarsia.sqlite-wal").exists, "the new database to be opened")
        kill_with_descendants(first)  # before it has its tables
        for number, (moment, kill) in enumerate(rounds, 1):
            model = Model.write(folder, number, 8 * (1 + number), short)  # a new width, so that there is work to do
            tune = home.tune(model)
            processes.wait_for_line(tune, moment)
            time.sleep(chance.uniform(0, 0.4))
            faults += tune.poll() is None
            kill(tune)
            home.audit(ledger)
            home.tune_to_the_end(model)

        serve, client = home.serve()
        with client:
            before = home.audit(ledger)
            job = client.submit(client.upload_graph(served.file).id, _OPTIONS)
            wait_until(lambda: home.audit(ledger) > before, "the first cost")
            kill_with_descendants(serve)
        home.audit(ledger)
        with home.serve()[1] as client:
            home.verify(client, job.id, served)
        return Tally(faults, 1 + len(rounds), home.audit(ledger))


def run_full_disk(folder, short):
    """The disk is a small tmpfs, in a mount namespace that ends with the scenario."""
    (disk := folder / "disk").mkdir()
    mount = ["sh", "-c", 'mount -t tmpfs -o size=32m tmpfs "$0" && exec "$@"', disk]
    scenario = [sys.executable, "-m", __name__, folder, json.dumps(short)]
    command = ["unshare", "--user", "--map-root-user", "--mount", *mount, *scenario]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=Path(__file__).parents[2])
    return Tally(*json.loads(result.stdout))


def _fill_the_disk_under_jobs(folder, short):
    """`serve` waits for space and carries on. `tune` says what is wrong, and the next carries on."""
    ledger = Ledger()
    with closing(Processes(folder)) as processes:
        home = _Home(folder, folder / "disk" / "home", processes)
        served, tuned = Model.write(folder, 0, 8, short), Model.write(folder, 1, 16, short)
        serve, client = home.serve()
        with client:
            job = client.submit(client.upload_graph(served.file).id, _OPTIONS)
            wait_until(lambda: home.audit(ledger), "the first cost")
            with _full(folder / "disk"):
                (folder / "upload").write_bytes(bytes(8 << 20))
                with pytest.raises(IntarsiaError, match=r"space|full"):
                    client.upload_blob(folder / "upload")
                processes.wait_for_line(serve, "is full; waiting|out of service")
                time.sleep(0 if short else 10)  # past the lease
                assert not client.job(job.id).state.ended
            home.verify(client, job.id, served)
        serve.terminate()
        assert serve.wait(PATIENCE_SECONDS) == 0
        if short:
            return Tally(1, 1, home.audit(ledger))

        before, tune = home.audit(ledger), home.tune(tuned)
        wait_until(lambda: home.audit(ledger) > before, "the first cost")
        with _full(folder / "disk"):
            for process in (tune, home.tune(tuned)):  # the second starts on the full disk
                status, output = process.wait(PATIENCE_SECONDS), processes.output(process)
                assert (status, "is full" in output, "Traceback" in output) == (1, True, False), output
        home.audit(ledger)
        home.tune_to_the_end(tuned)
        return Tally(3, 2, home.audit(ledger))


@contextmanager
def _full(disk):
    """Whatever another process frees is taken again."""
    with (disk / "ballast").open("wb", buffering=0) as ballast:

        def fill():
            with pytest.raises(OSError) as refusal:
                while True:
                    ballast.write(bytes(1 << 16))
            assert refusal.value.errno == errno.ENOSPC

        fill()
        with periodically(fill, 0.05):
            yield
    (disk / "ballast").unlink()


if __name__ == "__main__":
    print(json.dumps(_fill_the_disk_under_jobs(Path(sys.argv[1]), json.loads(sys.argv[2]))))
