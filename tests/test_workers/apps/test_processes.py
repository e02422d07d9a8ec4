"""An app's processes, under a real worker."""

import os
import signal

import psutil

from stele import Client
from tests.support.engine import until
from tests.support.python_apps import call, serve, write_python_app

CODE = """
import os, pathlib, time

@app.activity(retries=1, timeout=0.3)
def stall_once():
    try:
        if stele.current().attempt == 1:
            time.sleep(600)
    finally:
        print("cleaned up")
    return stele.current().attempt

@app.activity(retries=0)
async def crash():
    os._exit(7)

@app.activity(retries=0)
async def neighbour(gate: str):
    print("started")
    while not os.path.exists(gate):
        await asyncio.sleep(0.01)
    return stele.current().attempt

@app.activity
def wait(gate: str):
    try:
        print("started")
        while not os.path.exists(gate):
            time.sleep(0.01)
    finally:
        pathlib.Path(gate + ".finally").touch()

@app.activity
def flood():
    for number in range(1000):
        print(number)
"""

WORKFLOWS = """
@app.workflow
async def patient(gate: str):
    print("before")
    await wait(gate)
    print("after")
    return "done"

@app.workflow
async def fatal():
    os._exit(7)
"""


async def test_faults_fail_alone_and_each_attempt_keeps_its_log(engine, tmp_path):
    await engine.configure("log_limit", "2 KiB")
    await serve(engine, CODE)
    assert await call(engine, "stall_once", id="stall") == {"ok": 2}
    assert await engine.logs("stall") == ["cleaned up", "cleaned up"]
    [failed] = await engine.events("stall", "attempt_failed")
    assert "time.sleep(600)" in str(failed)

    gate = tmp_path / "gate"
    await engine.client.submit("shop.neighbour", [str(gate)], id="neighbour")
    await until(lambda: engine.logs("neighbour"))
    crashed = await call(engine, "crash")
    assert crashed["execution_failed"]["reason"] == "Its process exited with status 7."
    gate.touch()
    assert await engine.outcome("neighbour") == {"ok": 1}

    await call(engine, "flood", id="flood")
    *kept, notice = await engine.logs("flood")
    assert notice.startswith(f"{1000 - len(kept)} lines were dropped")


async def test_a_workflow_that_crashes_its_process_fails_alone(engine, tmp_path):
    await serve(engine, CODE + WORKFLOWS)
    gate = tmp_path / "gate"
    await engine.client.submit("shop.patient", [str(gate)], id="run")
    await until(engine.logs)
    crashed = await call(engine, "fatal")
    assert crashed["execution_failed"]["reason"] == "Its process exited with status 7."
    gate.touch()
    assert await engine.outcome() == {"ok": "done"}
    assert await engine.logs() == ["before", "after"]


async def test_a_cancel_reaches_a_running_activity(engine, tmp_path):
    await serve(engine, CODE)
    await engine.client.submit("shop.wait", [str(tmp_path / "gate")], id="run")
    await until(engine.logs)
    await engine.cancel()
    assert (await engine.outcome())["execution_failed"]["kind"] == "cancelled"

    async def has_cleaned_up():
        return (tmp_path / "gate.finally").exists()

    await until(has_cleaned_up)


def test_ctrl_c_lets_a_running_activity_finish_and_leaves_no_process(shell, url, tmp_path):
    write_python_app(tmp_path, CODE)
    worker = shell.worker("--app", "jobs:app", "--allow-volatile")
    with Client(url) as client:
        execution = client.submit("shop.wait", [str(tmp_path / "gate")])
        assert worker.stdout.readline() == "started\n"
        children = psutil.Process(worker.pid).children(recursive=True)
        os.killpg(worker.pid, signal.SIGINT)  # as a terminal does
        assert any("Stopping" in line for line in worker.stderr)
        (tmp_path / "gate").touch()
        assert execution.outcome(30) == {"ok": None}
    assert worker.communicate() == ("", "")
    assert worker.returncode == 0
    assert not any(child.is_running() for child in children)
