"""A real worker whose tasks follow a script, so that a test can stop it at a chosen point.

A job's model is the script, as JSON. Its `gate`, if any, is a file for which the second key waits in the child. Jobs
with the same `keys` need the same three keys, and each measuring of one adds a line to the file `tally`.
"""

import json
import os
import time

from intarsia.errors import BadInputError
from intarsia.isolation.child import ChildFailedError
from intarsia.jobs import Outcome
from intarsia.tasks.contract import Advance
from intarsia_store.settings import Settings
from intarsia_worker.logs import log_to_stderr
from intarsia_worker.spec import WorkerSpec
from intarsia_worker.worker import run_worker
from tests.store.samples import finish, measurement
from tests.worker import misbehaviour


def run_task(kind, payload, context):
    script = json.loads(context.files.model.read_text())
    if kind == "prepare":
        time.sleep(script.get("pause", 0))
        if script.get("fail"):
            raise {"input": BadInputError("pass --dim n=1"), "bug": KeyError("oops")}[script["fail"]]
        keys = [f"{script.get('keys', context.job_id)}-{number}" for number in range(3)]
        batches = [{"keys": keys}] if script.get("one_batch") else [{"keys": [key]} for key in keys]
        state = {"child": context.call(os.getpid, timeout=600), "verdict": context.verdict("verdict")}
        return Advance(state, "race", batches)
    if kind == "measure":
        for key in payload["keys"]:
            if not context.costs([key]):
                context.reserve(key)
                _measure(key, script, context)
        return None
    folder = context.files.model.parent
    plan = context.files.scratch / "plan"
    facts = {
        "children": [context.state["child"], context.call(os.getpid, timeout=600)],
        "verdict": context.state["verdict"],
        "folder": str(folder),
        "weights": {location: (folder / location).read_text() for location in script.get("weights", [])},
        "inputs": next((file.read_text() for file in context.files.inputs), None),
    }
    plan.write_text(json.dumps(facts))
    return finish(plan, verdict=("verdict", {"job": context.job_id}), measured=len(context.measured_keys()))


def _measure(key, script, context):
    outcome = Outcome.OK
    if "tally" in script:
        with open(script["tally"], "a") as tally:
            print(key, file=tally)
    if key.endswith("-1") and "gate" in script:
        context.call(misbehaviour.wait_for, script["gate"], timeout=600)
    if key.endswith("-1") and script.get("crash"):
        try:
            context.call(misbehaviour.segfault, timeout=600)
        except ChildFailedError as error:
            outcome = error.outcome
    context.record([measurement(key, outcome=outcome)])


if __name__ == "__main__":
    log_to_stderr()
    run_worker(Settings.from_environment(), WorkerSpec("cpu"), run_task)
