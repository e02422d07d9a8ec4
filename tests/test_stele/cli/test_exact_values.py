"""The commands drop nothing in silence, and say what is true."""

import asyncio
import json

import pytest
from click.testing import CliRunner

from journal.model.transitions import Requester
from stele.cli.main import main
from tests.support.apps import ASK, START, TWO_APPROVALS, activity, workflow
from tests.support.engine import KEYS


@pytest.fixture
def stele(shell):
    """On a thread, so that the test's own worker goes on."""

    async def run(*words, status=0):
        return await asyncio.to_thread(shell.stele, *words, status=status)

    return run


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("execution retry --outcome err --outcome timed_out", "--outcome takes one value"),
        ("execution submit -e a --execution-id=b f", "--execution-id takes one value"),
        ("execution submit --at= f", "--at is empty"),
        ("--redis= status", "--redis is empty"),
        ("functions --json pause *", "--json is only for the list"),
    ],
)
def test_an_option_that_would_be_dropped_is_refused(words, problem, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, words.split())
    assert result.exit_code == 2 and problem in result.output


async def test_a_bulk_retry_leaves_what_an_operator_cancelled(engine, stele):
    await engine.start(ASK, workflow("flow", "() => api.ask()"))
    await engine.submit("flow")
    await engine.reach("run.o:1-ask_1", state="waiting")
    await engine.cancel("run.o:1-ask_1")
    await engine.outcome()
    refused = await stele("execution", "retry", "--outcome", "err", "--yes", status=1)
    assert "was cancelled" in refused.stdout
    assert await engine.events(kind="retried") == []


async def test_notes_stacks_and_exact_outcomes_are_printed(engine, stele):
    await engine.start(activity("fail", "function fail() { throw new Error('no') }", max_retries=0))
    await engine.call("fail", id="run")
    await engine.tamper("run", note="Stele passed over it.")
    assert "Stele passed over it." in (await stele("execution", "list")).stdout
    status = (await stele("execution", "status", "run")).stdout
    assert "Stele passed over it." in status and "at fail" in status

    await engine.submit("fail", id="full", at=START)
    await engine.tamper("full", state="blocked", waits_on="room in Redis")
    assert "maxmemory" in (await engine.status("full"))["note"]
    await engine.tamper("full", state="scheduled")

    stored = '{"ok":[18446744073709551617,0.10,-0.0,1e+300]}'
    await engine.redis.lset(KEYS.history + "run", -1, f'{{"event":"finished","outcome":{stored}}}')
    assert (await stele("execution", "result", "run")).stdout == stored + "\n"
    assert json.loads((await stele("execution", "status", "run", "--json")).stdout)["outcome"]


async def test_the_commands_take_an_answers_key_and_drop_rejected_entries(engine, stele):
    await engine.start(ASK, TWO_APPROVALS)
    await engine.submit("flow")
    await engine.execution_service.stub("run", b'{"ok": 1}', "approval", Requester(), "first")
    again = await stele(
        "execution", "stub", "run", '{"ok": 1}', "--join-set=approval", "--key=first"
    )
    assert "already given" in again.stdout

    await engine.send(function="missing\x1b[2J")
    listed = (await stele("rejected", "list")).stdout
    assert "No function" in listed and "\x1b" not in listed
    dropped = await stele("rejected", "drop", listed.splitlines()[1].split()[0])
    assert dropped.stdout == "Dropped 1 rejected entry.\n"
    assert await engine.journal.rejections(1) == []
