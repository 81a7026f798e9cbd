"""Every stage of a GPU job, with a real child process and a simulated card."""

from contextlib import closing

from intarsia.jobs import JobOptions, Outcome
from tests.cuda.simulated.worker import SimulatedWorker
from tests.support.graphs import model_of, saved, weights

BRANCHES = """g (float[1,8,4,4] x) => (float[1,8,4,4] y) {
    left = Conv<pads=[1,1,1,1]>(x, w)
    right = Softmax(x)
    y = MatMul(left, right)
}"""


def test_a_job_stores_an_illegal_access_and_a_full_card_and_carries_on(tmp_path):
    model = saved(model_of(BRANCHES, w=weights(8, 8, 3, 3)), tmp_path)
    options = JobOptions(precision="fp16", backends=["cupy", "cublas", "cudnn"])
    with closing(SimulatedWorker(model, tmp_path, options)) as worker:
        result = worker.run_job().result
    assert 0 < result.max_error < 5e-3
    assert result.copies_us > 0 and any("Arrays on the host add" in note for note in result.notes)
    assert any("No GPU runtime was raced" in note for note in result.notes)

    rows = [row for stored in worker.memory.rows.values() for row in stored if row.outcome != Outcome.UNSUPPORTED]
    strayed, too_large, sound = next(stored for stored in worker.memory.rows.values() if len(stored) == 3)
    assert (strayed.outcome, too_large.outcome, sound.outcome) == (Outcome.CRASHED, Outcome.OUT_OF_MEMORY, Outcome.OK)
    assert "IllegalAddress" in strayed.detail and "no room" in too_large.detail
    assert {row.backend for row in rows if row.outcome == Outcome.OK} == set(options.backends)
    assert {row.backend for row in rows if row.outcome != Outcome.OK} == {"cublas"}
