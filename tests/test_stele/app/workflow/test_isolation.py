"""The clock, entropy and guards that a workflow's code sees."""

import asyncio
import contextlib
import datetime
import decimal
import gc
import inspect
import logging
import os
import pickle
import random
import secrets
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from random import random as imported_random
from time import monotonic
from time import time as imported_time

import pytest

from stele.app.workflow import install, outside_run
from tests.test_stele.app.workflow.host import START, Host, work


def test_every_clock_is_the_runs():
    async def flow():
        began = monotonic()
        await work("a", 2.5)
        return [
            [time.time(), imported_time(), time.time_ns() / 1e9],
            [monotonic() - began, time.perf_counter() - began],
            [str(datetime.datetime.now(datetime.UTC)), str(datetime.date.today())],
        ]

    assert Host(flow).result == [
        [START / 1000 + 2.5] * 3,
        [2.5] * 2,
        ["2027-01-15 08:00:02.500000+00:00", "2027-01-15"],
    ]


def test_local_time_is_utc_whatever_the_workers_zone(monkeypatch):
    async def flow():
        return [str(datetime.datetime.now().astimezone()), time.strftime("%H %Z")]

    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        result = Host(flow).result
        outside = time.localtime(0).tm_hour
    time.tzset()
    assert result == ["2027-01-15 08:00:00+00:00", "08 UTC"]
    assert outside == 9


def test_another_thread_has_the_real_clock_and_no_guards_while_a_run_executes(tmp_path):
    def on_another_thread():
        (tmp_path / "file").write_text("")
        return time.time()

    async def flow():
        with outside_run():
            future = pool.submit(on_another_thread)
        return future.result()

    with ThreadPoolExecutor(1) as pool:
        before = time.time()
        assert before <= Host(flow).result <= time.time()


async def draw():
    values = [uuid.uuid4(), uuid.uuid1(), secrets.token_hex(), os.urandom(8), uuid.uuid4()]
    await work("a")
    values += [random.random(), imported_random(), random.gauss(), random.Random().random()]
    values += [random.SystemRandom().random(), getattr(uuid, "uuid7", uuid.uuid1)()]
    return [str(value) for value in values]


def test_random_values_repeat_on_replay_and_differ_between_runs():
    state = random.getstate()
    first, again, other = Host(draw), Host(draw), Host(draw, seed="another")
    assert first.result == again.result
    assert len({*first.result, *other.result}) == 2 * len(first.result)
    assert random.getstate() == state


def test_the_values_of_runs_in_flight_never_change():
    assert Host(draw).result[0:6:5] == [
        "f5d45284-d2e5-47f2-a141-12b5b3e0dc7a",
        "0.11354827667118483",
    ]


def test_a_seed_is_the_runs_own():
    async def flow():
        random.seed(7)
        decimal.getcontext().prec = 3
        await work("a")
        return random.random()

    precision = decimal.getcontext().prec
    hosts = Host(flow), Host(flow, seed="another")
    assert [host.result for host in hosts] == [random.Random(7).random()] * 2
    assert decimal.getcontext().prec == precision


def test_imports_and_a_librarys_first_use_change_nothing_that_a_run_sees(tmp_path, monkeypatch):
    (tmp_path / "lazy_library.py").write_text(
        "import functools, pathlib, random, uuid\n"
        "AT_IMPORT = uuid.uuid4(), random.random()\n"
        "pathlib.Path(__file__ + '.cache').write_text('')\n"
        "@functools.cache\n"
        "def session(): return uuid.uuid4(), random.random(), random.Random()\n"
        "def new_id():\n"
        "    session()\n"
        "    return uuid.uuid4().hex\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    async def flow():
        import lazy_library

        return [lazy_library.new_id(), uuid.uuid4().hex, random.random()]

    cold, warm = Host(flow).result, Host(flow).result
    del sys.modules["lazy_library"]
    assert cold == warm


def test_a_finalizer_that_the_collector_runs_is_no_part_of_the_run(tmp_path):
    class Garbage:
        def __del__(self):
            (tmp_path / uuid.uuid4().hex).write_text("")

    async def flow(collects: bool):
        if collects:
            garbage = Garbage()
            garbage.cycle = garbage
            del garbage
            gc.collect()
        return uuid.uuid4().hex

    assert Host(flow, params=[True]).result == Host(flow, params=[False]).result
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("position", [0, 100])
def test_a_profilers_collection_callback_is_no_part_of_the_run(position):
    async def flow(collects: bool):
        if collects:
            gc.collect()
        return uuid.uuid4().hex

    def profile(_phase, _info):
        phases.append(uuid.uuid4())

    install()
    phases = []
    gc.callbacks.insert(position, profile)
    try:
        assert Host(flow, params=[True]).result == Host(flow, params=[False]).result
    finally:
        gc.callbacks.remove(profile)
    assert len(phases) >= 2


def test_replaced_functions_behave_as_before_outside_a_run():
    install()

    class Library:
        clock = time.monotonic

    assert Library().clock() <= time.monotonic()
    assert pickle.loads(pickle.dumps(random.choice)) is random.choice
    assert inspect.iscoroutinefunction(asyncio.wait_for)


@pytest.fixture
def outside(tmp_path):
    """Things that were made before the run, and that it must leave alone."""
    install()

    class Outside:
        path = tmp_path / "file"
        near, far = socket.socketpair()
        listener = socket.create_server(("127.0.0.1", 0))
        address = listener.getsockname()
        unconnected = socket.socket()
        pool = ThreadPoolExecutor(1)
        semaphore = asyncio.Semaphore(5)

    Outside.pool.submit(int).result()
    with Outside.near, Outside.far, Outside.listener, Outside.unconnected, Outside.pool:
        yield Outside
    assert not Outside.path.exists()


@pytest.mark.parametrize(
    ("what", "act"),
    [
        ("use the network", lambda it: it.unconnected.connect(it.address)),
        ("use the network", lambda it: it.near.sendall(b"x")),
        ("use the network", lambda it: asyncio.open_connection(*it.address)),
        ("start a process", lambda it: subprocess.run(["touch", it.path])),
        ("start a process", lambda it: asyncio.create_subprocess_exec("touch", it.path)),
        ("use a thread", lambda it: threading.Thread(target=it.path.touch).start()),
        ("use a thread", lambda it: it.pool.submit(it.path.touch)),
        ("use a thread", lambda it: asyncio.to_thread(it.path.touch)),
        ("call time.sleep", lambda it: time.sleep(0)),
        ("change files", lambda it: it.path.write_text("x")),
        ("change files", lambda it: it.path.mkdir()),
        ("open a database", lambda it: sqlite3.connect(it.path)),
        ("use an asyncio.Semaphore", lambda it: it.semaphore.acquire()),
    ],
)
def test_a_guard_ends_the_run_even_if_it_is_caught(outside, what, act):
    async def flow():
        with contextlib.suppress(BaseException):
            await act(outside)
        await work("a")

    host = Host(flow)
    assert host.error.startswith(f"NotAllowedInWorkflow: A workflow cannot {what}")
    assert "(test_isolation.py:" in host.error
    assert "an activity" in host.error
    assert host.events == []


def test_reading_a_file_is_allowed(tmp_path):
    (tmp_path / "file").write_text("text")

    async def flow():
        return (tmp_path / "file").read_text()

    assert Host(flow).result == "text"


def test_a_log_handler_may_write_files_and_sees_no_replay(tmp_path):
    logger = logging.Logger("shop")
    logger.addHandler(handler := logging.FileHandler(tmp_path / "log", delay=True))

    async def flow():
        logger.warning("before")
        try:
            await work("a")
        finally:
            logger.warning("after")

    host = Host(flow)
    host.run.close()
    replay = host.run = host.new_run(replaying=True)
    replay.advance()
    host.finish()
    handler.close()
    assert (tmp_path / "log").read_text() == "before\nafter\n"
