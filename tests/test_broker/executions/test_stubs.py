"""Answers from outside."""

import pytest

from stele.errors import Rejected
from tests.support.apps import ADD, HANG, stub, workflow
from tests.support.engine import KEYS, until

APPROVE = stub("approve", "", "result<record { by: string, note: option<string> }, string>")
GATE = stub("gate")
TWICE = workflow(
    "flow",
    """() => {
        api.gate();
        const set = obelisk.createJoinSet({ name: "approval" });
        return [1, 2].map(() => (ext.approveSubmit(set), set.joinNext().by)) }""",
)


async def code_of(request):
    with pytest.raises(Rejected) as raised:
        await request
    return raised.value.code


async def test_the_first_answer_wins_and_may_be_repeated(engine):
    await engine.start(APPROVE, workflow("flow", "() => api.approve()"))
    await engine.submit("flow")
    await engine.reach(state="waiting", waits_on="o:1-approve")
    child, stub = "run.o:1-approve_1", engine.client.stub

    assert await code_of(stub(child, {"ok": {"by": 3}})) == "invalid_params"
    assert await code_of(stub("run", {"ok": {"by": "ann"}})) == "invalid_request"
    reply = await engine.send(action="stub", id=child, outcome='{"ok": {"by": "ann"}}')
    assert (reply["id"], reply["outcome"]) == (child, {"ok": None})
    assert await engine.outcome() == {"ok": {"by": "ann", "note": None}}
    await stub(child, {"ok": {"note": None, "by": "ann"}})
    assert await code_of(stub(child, {"err": "no"})) == "conflict"
    assert await code_of(stub("run", {"err": "no"}, join_set="approve")) == "conflict"


async def test_only_a_stub_can_be_answered(engine):
    await engine.start(HANG, workflow("flow", "() => api.hang()"))
    await engine.submit("flow")
    await engine.reach(state="waiting")
    assert await code_of(engine.client.stub("run.o:1-hang_1", {"ok": 1})) == "invalid_request"


async def test_answers_to_a_join_set_go_to_its_open_stubs_in_order(engine):
    code = """() => {
        const set = obelisk.createJoinSet({ name: "votes" });
        const ids = [1, 2, 3].map(() => ext.gateSubmit(set));
        for (const _ of ids) set.joinNext();
        return ids.map(ext.gateGet) }"""
    await engine.start(GATE, workflow("flow", code))
    await engine.submit("flow")
    await engine.reach(waits_on="n:votes")
    await engine.client.stub("run.n:votes_1", {"ok": "a"})
    await engine.client.stub("run", {"ok": "b"}, join_set="votes")
    await engine.client.stub("run", {"ok": "c"}, join_set="n:votes")
    assert await engine.outcome() == {"ok": ["a", "b", "c"]}


async def test_early_answers_are_kept_in_order_and_an_ill_typed_one_is_rejected_later(engine):
    await engine.start(APPROVE, GATE, TWICE)
    await engine.submit("flow")
    for by in "ann", 404, "bob", "spare":
        await engine.client.stub("run", {"ok": {"by": by}}, join_set="approval")
    await engine.client.stub("run", {"ok": None}, join_set="gate")

    assert await engine.outcome() == {"ok": ["ann", "bob"]}
    [(_, kept), (_, spare)] = await engine.redis.xrange(KEYS.rejected)
    assert spare["outcome"] == '{"ok":{"by":"spare"}}'
    assert (kept["join_set"], kept["outcome"]) == ("approval", '{"ok":{"by":404}}')
    assert "outcome.ok.by must be a string" in kept["rejection"]
    assert "early answer was rejected" in (await engine.logs())[0]
    assert not await engine.redis.exists(KEYS.early_answers + "run")


async def test_an_early_answer_may_name_the_child_to_come(engine):
    await engine.deploy(APPROVE, GATE, TWICE)
    await engine.worker(0)
    await engine.submit("flow")
    answers = {"n:approval_2": {"by": "bob"}, "n:approval_1": {"by": "ann"}, "o:1-gate_1": None}
    for member, value in answers.items():
        await engine.client.stub(f"run.{member}", {"ok": value})
    assert await code_of(engine.client.stub("run.o:1-gate_1", {"ok": 1})) == "conflict"
    await engine.worker()
    assert await engine.outcome() == {"ok": ["ann", "bob"]}


async def test_a_workflow_answers_anothers_stub(engine):
    code = """
        import { approveStub } from "t:app-obelisk-stub/api";
        export default (id) => [3, "ann", "ann", "bob"].map((by) => {
          try { return approveStub(id, { ok: { by } }) ?? "done" } catch (e) { return e.message } })"""
    await engine.start(
        ADD,
        APPROVE,
        workflow("flow", "() => api.approve().by"),
        workflow("boss", code, "id: string"),
    )
    await engine.submit("flow")
    await until(lambda: engine.read.execution("run.o:1-approve_1"))
    ill_typed, first, equal, different = (await engine.call("boss", "run.o:1-approve_1"))["ok"]
    assert "must be a string" in ill_typed and "different outcome" in different
    assert (first, equal, await engine.outcome()) == ("done", "done", {"ok": "ann"})


async def test_an_answer_to_a_closed_set_is_refused_and_so_is_one_too_many(engine):
    code = "() => { obelisk.createJoinSet({ name: 'approval' }).close(); api.gate() }"
    await engine.start(GATE, workflow("flow", code))
    await engine.submit("flow")
    await engine.reach(waits_on="o:1-gate")
    stub = engine.client.stub
    assert await code_of(stub("run", {"ok": 1}, join_set="approval")) == "conflict"
    assert await code_of(stub("run.n:approval_1", {"ok": 1})) == "conflict"
    await engine.tamper("run", keeps_answers=9999)
    await stub("run", {"ok": 1}, join_set="later")
    assert await code_of(stub("run", {"ok": 2}, join_set="later")) == "too_large"
