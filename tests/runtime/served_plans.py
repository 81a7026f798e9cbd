"""A WSGI application that serves the plans named in `PLANS`. They are loaded, and run once, before the server forks."""

import json
import os

import numpy as np

import intarsia

PLANS = [intarsia.load_plan(path, threads=2) for path in json.loads(os.environ["PLANS"])]
for plan in PLANS:
    plan.run({"ids": np.zeros((1, 200), np.int64)})


def thread_ids():
    return set(os.listdir("/proc/self/task"))


def application(request, start_response):
    ids, outputs, started = np.array(json.load(request["wsgi.input"])), [], []
    for plan in PLANS:
        before = thread_ids()
        outputs.append(plan.run({"ids": ids})["y"].tolist())
        started.append(len(thread_ids() - before))
    fallbacks = sum(len(plan.fallback_runs) for plan in PLANS)
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps({"pid": os.getpid(), "outputs": outputs, "started": started, "fallbacks": fallbacks}).encode()]
