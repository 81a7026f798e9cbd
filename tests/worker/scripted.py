"""A real worker whose tasks follow a script, so that a test can stop it at a chosen point.

A job's model is the script, as JSON. Its `gate`, if any, is a file for which the second batch waits in the child.
"""

import json
import os

from intarsia.errors import BadInputError
from intarsia.jobs import Outcome
from intarsia.tuning.contract import Advance, ChildFailedError
from intarsia_store.settings import Settings
from intarsia_worker.logs import log_to_stderr
from intarsia_worker.worker import WorkerSpec, run_worker
from tests.store.samples import finish, measurement
from tests.worker import misbehaviour


def run_task(kind, payload, context):
    script = json.loads(context.files.model.read_text())
    if kind == "prepare":
        if script.get("fail"):
            raise {"input": BadInputError("pass --dim n=1"), "bug": KeyError("oops")}[script["fail"]]
        batches = [{"key": f"{context.job_id}-{number}", "number": number} for number in range(3)]
        return Advance({"child": context.call(os.getpid, timeout=600)}, "race", batches)
    if kind == "measure":
        outcome = Outcome.OK
        if payload["number"] == 1 and "gate" in script:
            context.call(misbehaviour.wait_for, script["gate"], timeout=600)
        if payload["number"] == 1 and script.get("crash"):
            try:
                context.call(misbehaviour.segfault, timeout=600)
            except ChildFailedError as error:
                outcome = error.outcome
        context.record([measurement(payload["key"], outcome=outcome)])
        return None
    folder = context.files.model.parent
    plan = context.files.scratch / "plan"
    facts = {
        "children": [context.state["child"], context.call(os.getpid, timeout=600)],
        "folder": str(folder),
        "weights": {location: (folder / location).read_text() for location in script.get("weights", [])},
        "inputs": context.files.inputs and context.files.inputs.read_text(),
    }
    plan.write_text(json.dumps(facts))
    return finish(plan, measured=len(context.measured_keys()))


if __name__ == "__main__":
    log_to_stderr()
    run_worker(Settings.from_environment(), WorkerSpec("cpu"), run_task)
