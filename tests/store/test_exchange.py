import codecs
import gzip
import os

import pytest
from sqlalchemy import select

from intarsia.api.costs import CostReport
from intarsia.errors import BadInputError
from intarsia.jobs import Outcome
from intarsia_store.costs import CostQuery
from intarsia_store.costs.exchange import Tally, export_costs, import_costs
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from intarsia_store.tables import metadata
from intarsia_store.verdicts import store_verdict
from tests.store.samples import CPU, GPU, measurement

REPORTED = "0" * 64
VERDICT = {"latency": float("inf"), "schedule": None}

embedded = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


def report(store, cost):
    costs = [{"key": REPORTED, "cost_us": cost}]
    store.costs.report(CostReport(device=GPU, backend="mine", backend_version="1", costs=costs))


def everything(store):
    with store.database.read() as connection:
        return [sorted(map(repr, connection.execute(select(table)))) for table in metadata.sorted_tables]


def rows(store):
    return sorted(store.costs.find(CostQuery()).items, key=lambda cost: cost.key)


@pytest.fixture
def colleague(tmp_path):
    with open_store(Settings.embedded(tmp_path / "colleague")) as other:
        outcomes = (Outcome.OK, Outcome.WRONG, Outcome.HUNG)
        other.costs.record([measurement(each, outcome=each, shapes=[[2, 3]]) for each in outcomes], "job", "graph")
        report(other, 7)
        with other.database.write() as connection:
            store_verdict(connection, "job", CPU.fingerprint, "race", VERDICT)
        yield other


@pytest.fixture
def file(colleague, tmp_path):
    assert export_costs(colleague.database, tmp_path / "costs.jsonl") == Tally(costs=3, verdicts=1)
    return tmp_path / "costs.jsonl"


def test_an_import_brings_all_that_lasts_and_a_second_changes_nothing(store, colleague, file, tmp_path):
    assert import_costs(store.database, file) == Tally(costs=3, verdicts=1)
    assert rows(store) == [cost for cost in rows(colleague) if cost.outcome != "hung"]
    assert (store.verdicts.get("race"), store.costs.devices()) == (VERDICT, {GPU.fingerprint: GPU})
    before = everything(store)
    assert import_costs(store.database, file) == Tally(present=4)
    export_costs(store.database, tmp_path / "own.gz")
    assert import_costs(store.database, tmp_path / "own.gz") == Tally(present=4)
    assert everything(store) == before


def test_our_measurement_stays_and_the_later_report_wins(store, colleague, file):
    store.costs.record([measurement("ok", cost_us=99)], "ours", "graph")
    report(store, 8)
    import_costs(store.database, file)
    assert [found.cost_us for found in store.costs.best(["ok", REPORTED])] == [99, 8]
    export_costs(store.database, file)
    import_costs(colleague.database, file)
    assert [found.cost_us for found in colleague.costs.best(["ok", REPORTED])] == [10, 8]


def test_what_was_withdrawn_stays_so_even_if_its_clock_was_ahead(store, colleague, file):
    year = str(rows(colleague)[0].created_at.year)
    (ahead := file.with_name("ahead")).write_text(file.read_text().replace(f'"{year}-', '"2999-'))
    import_costs(store.database, ahead)
    assert dict(store.costs.withdraw(CPU.fingerprint)) == {"costs": 2, "verdicts": 1}
    assert [import_costs(store.database, each) for each in (file, ahead)] == [Tally(present=1, withdrawn=3)] * 2
    assert ([cost.key for cost in rows(store)], store.verdicts.get("race")) == ([REPORTED], None)
    assert [target.device_fingerprint for target in store.costs.targets()] == [GPU.fingerprint]
    store.costs.record([measurement("ok", cost_us=3)], "again", "graph")
    assert store.costs.best(["ok"])[0].cost_us == 3


@embedded
def test_costs_measured_after_a_withdrawal_are_imported(store, colleague, file):
    import_costs(store.database, file)
    store.costs.withdraw(CPU.fingerprint)
    colleague.costs.record([measurement("later")], "job", "graph")
    export_costs(colleague.database, file, [CPU.fingerprint])
    assert import_costs(store.database, file) == Tally(costs=1, withdrawn=3)


@embedded
def test_what_a_fresh_job_replaced_stays_gone(store, colleague, file):
    import_costs(store.database, file)
    since_ms = round(rows(store)[1].created_at.timestamp() * 1000) + 1
    store.costs.record([measurement("ok", "other", cost_us=50)], "fresh", "graph", since_ms)
    store.verdicts.forget("race")
    assert import_costs(store.database, file) == Tally(present=2, withdrawn=2)
    assert store.costs.best(["ok"])[0].cost_us == 50


@embedded
def test_a_file_saved_on_windows_is_the_same(store, file):
    file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert import_costs(store.database, file) == Tally(costs=3, verdicts=1)


@embedded
def test_a_damaged_or_newer_file_changes_nothing(store, file):
    whole, before = file.read_bytes(), everything(store)
    for content, message in (
        (b"", "not an export"),
        (b"\xff\x00", "not an export"),
        (whole.replace(b'"version":2', b'"version":3'), "version 3, newer than .* upgrade Intarsia"),
        (b"".join(whole.splitlines(keepends=True)[:-1]), "copy it whole"),
        (whole + whole, "copy it whole"),
        (gzip.compress(whole)[:-20], "damaged"),
        (whole.replace(b'"cost_us":7.0', b'"cost_us":-7'), "line 5: cost.cost_us"),
        (whole.replace(b'"cost_us":7.0,', b""), "line 5: cost: .* cost_us"),
    ):
        file.write_bytes(content)
        with pytest.raises(BadInputError, match=message):
            import_costs(store.database, file)
    assert everything(store) == before


@embedded
def test_a_pipe_is_neither_replaced_nor_read(store, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    for action in (export_costs, import_costs):
        with pytest.raises(BadInputError, match="not an ordinary file"):
            action(store.database, pipe)
    assert pipe.is_fifo()
