"""The command and the routes."""

import httpx2

from intarsia.api.layout_answers import in_notation
from intarsia.api.layouts import TunedLayout
from tests.cli.commands import error_of, intarsia


def test_the_command_prints_the_text_alone_or_exits_with_2():
    done = intarsia("layout", "relax-placement", "R,S[0]", "--shape", "8,4", "--mesh", "x=2,y=4", "--to", "sdy")
    assert (done.stdout, done.stderr) == ('#sdy.sharding<@mesh, [{"y"}, {}]>\n', "")
    assert "column 2" in error_of(intarsia("layout", "relax-placement", "S(0)"), 2)


def test_the_route_converts_or_answers_with_a_problem(service):
    url, body = f"{service.url}/v1/layouts/convert", {"notation": "relax-placement", "shape": [4], "mesh": "x=2"}
    answer = httpx2.post(url, json={**body, "text": "S[0]", "to": "hlo-sharding"}).json()
    assert (answer["canonical"], answer["slices"]) == ("{devices=[2]<=[2]}", [[[0, 2]], [[2, 4]]])
    for more, cause in (({"text": "S[0"}, "column 4"), ({"text": "R", "to": "xla-layout-mode"}, "cannot express")):
        refusal = httpx2.post(url, json=body | more)
        assert refusal.status_code == 422 and cause in refusal.json()["detail"]
    assert httpx2.get(f"{service.url}/v1/layouts", params={"notation": "tvm"}).status_code == 422


def test_a_tuned_layout_that_a_notation_lacks_keeps_the_reason():
    plain = {"tensor": "t", "shape": [4, 4], "order": [1, 0], "layout": "permuted"}
    plain |= {"job_id": "j", "graph_id": "g", "device_fingerprint": "d"}
    rows = [TunedLayout(**plain), *(TunedLayout(**plain, mesh="x=2", placement=text) for text in ("S[1]", "P"))]
    assert [row.text for row in in_notation(rows, "xla-layout-mode")] == ["{0,1}"] * 3
    unsharded, split, partial = in_notation(rows, "relax-placement")
    assert (unsharded.text, split.text, partial.text) == (None, "S[1]", None)
    assert "no mesh" in unsharded.refusal and "partial sum" in partial.refusal
    assert in_notation(rows, "sdy")[2].text == '#sdy.sharding<@mesh, [{}, {}], unreduced={"x"}>'
