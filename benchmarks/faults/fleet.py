"""Two workers and an API on PostgreSQL, Redis and an S3 server. Each fault strikes while a task is running."""

import signal
import time
from contextlib import ExitStack, closing, suppress

import redis

from benchmarks.faults.checks import BACKENDS, Ledger, Model, Tally
from benchmarks.faults.processes import Processes
from intarsia.client.client import Client, ServiceUnavailableError
from intarsia.jobs import JobOptions
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from tests.store.s3 import S3
from tests.store.servers import Postgres, Redis
from tests.store.waiting import wait_until

_LEASE_SECONDS = 4
_OUTAGE_SECONDS = 1


def run(folder, short):
    with ExitStack() as stack:
        postgres, broker = stack.enter_context(Postgres().running()), Redis(folder)
        broker.start()
        stack.callback(broker.stop)
        bucket = stack.enter_context(S3().running()).new_bucket()
        settings = Settings(folder, postgres.new_database(), broker.url, bucket)
        store = stack.enter_context(open_store(settings))
        fleet = _Fleet(store, stack.enter_context(closing(Processes(folder))), postgres, broker, short)
        stack.enter_context(fleet.client)
        faults = [
            fleet.kill_worker,
            fleet.kill_api,
            fleet.flush_redis,
            fleet.restart_redis,
            fleet.restart_postgres,
            fleet.pause_worker,
        ]
        ledger, count = Ledger(), 2 if short else 20
        for number, fault in enumerate(faults):
            while len(fleet.jobs) * len(faults) < count * (number + 1):
                fleet.submit()
            ledger.audit(store)
            fault()
            ledger.audit(store)
        fleet.verify_every_job()
        return Tally(len(faults), len(fleet.jobs), ledger.audit(store))


class _Fleet:
    def __init__(self, store, processes, postgres, broker, short):
        self._store, self._processes, self._postgres, self._broker = store, processes, postgres, broker
        self._folder = store.settings.home
        self._short = short
        self.jobs = {}
        self._workers = {name: self._start(name, "worker", "--device", "cpu") for name in ("worker-a", "worker-b")}
        self._port = 0
        self._start_api()
        self.client = Client(f"http://127.0.0.1:{self._port}")
        for worker in self._workers.values():
            processes.wait_for_line(worker, "is ready")

    def submit(self):
        """Jobs come in pairs that need the same keys."""
        number = len(self.jobs)
        model = Model.write(self._folder, number, 8 * (1 + number // 2), self._short)

        def accepted():
            with suppress(ServiceUnavailableError):
                graph = self.client.upload_graph(model.file)
                return self.client.submit(graph.id, JobOptions(backends=BACKENDS, threads=1), f"job-{number}")

        self.jobs[wait_until(accepted, "a job to be accepted").id] = model

    def kill_worker(self):
        name = self._freeze_busy_worker()
        self._workers[name].kill()
        self._workers[name] = self._start(name, "worker", "--device", "cpu")

    def pause_worker(self):
        worker = self._workers[self._freeze_busy_worker()]
        earlier = len(self._processes.output(worker))
        wait_until(lambda: worker.pid not in self._busy_pids(), "the paused worker's task to be taken from it")
        job_ids = self._store.jobs.unfinished(self.jobs)
        wait_until(lambda: not job_ids or self._store.jobs.unfinished(job_ids) != job_ids, "a job to end without it")
        worker.send_signal(signal.SIGCONT)
        wait_until(lambda: "gone to another worker" in self._processes.output(worker)[earlier:], "it to find that out")

    def kill_api(self):
        self._wait_for_work()
        self._api.kill()
        self._api.wait()
        self._start_api()

    def flush_redis(self):
        self._wait_for_work()
        with redis.Redis.from_url(self._broker.url) as client:
            client.flushall()

    def restart_redis(self):
        self._wait_for_work()
        self._broker.stop()
        time.sleep(_OUTAGE_SECONDS)
        self._broker.start()

    def restart_postgres(self):
        self._wait_for_work()
        self._postgres.crash()
        time.sleep(_OUTAGE_SECONDS)
        self._postgres.start()

    def verify_every_job(self):
        for job_id, model in self.jobs.items():
            wait_until(lambda job_id=job_id: self._store.jobs.get(job_id).state.ended, f"job {job_id} to end")
            job = self.client.job(job_id)
            assert job.state == "succeeded", f"job {job_id} {job.state}: {job.error}"
            self.client.download_plan(job_id, self._folder / f"{job_id}.plan")
            model.verify(self._folder / f"{job_id}.plan")
        assert {job.id for job in self.client.jobs()} == self.jobs.keys(), "a retried request made a second job"
        assert all(each.poll() is None for each in [self._api, *self._workers.values()]), "a process gave up"

    def _start(self, name, *arguments):
        """Each has its own home. They share a timing lock, which a killed or paused worker may be holding."""
        (home := self._folder / name).mkdir(exist_ok=True)
        own = {
            "INTARSIA_HOME": str(home),
            "INTARSIA_LOCK_DIR": str(self._folder),
            "INTARSIA_LEASE_SECONDS": str(_LEASE_SECONDS),
        }
        return self._processes.start(*arguments, **self._store.settings.as_environment() | own)

    def _start_api(self):
        self._api = self._start("api", "serve", "--workers", 0, "--port", self._port)
        self._port = self._processes.wait_for_line(self._api, r"Serving at \S+:(\d+) ")[1]

    def _busy_pids(self):
        return {worker.pid for worker in self._store.workers.live(SHARED_POOL) if worker.job_id}

    def _wait_for_work(self):
        """Returns the name of a worker that holds a task. If every job has ended, it submits another."""

        def busy_worker():
            if not self._store.jobs.unfinished(self.jobs):
                self.submit()
            busy = self._busy_pids()
            return next((name for name, worker in self._workers.items() if worker.pid in busy), None)

        return wait_until(busy_worker, "a task to start")

    def _freeze_busy_worker(self):
        while True:
            worker = self._workers[name := self._wait_for_work()]
            worker.send_signal(signal.SIGSTOP)
            time.sleep(0.2)  # for a commit that it has already sent
            if worker.pid in self._busy_pids():
                return name
            worker.send_signal(signal.SIGCONT)
