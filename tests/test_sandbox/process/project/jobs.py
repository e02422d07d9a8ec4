"""An app that misbehaves in every way that its processes must survive."""

import asyncio
import contextlib
import contextvars
import ctypes
import itertools
import logging
import os
import resource
import subprocess
import sys
import threading  # noqa: F401 (for the code that tests send)
import time
from pathlib import Path

import stele

app = stele.App("jobs")
logger = logging.getLogger(__name__)
tenant = contextvars.ContextVar("tenant", default=None)
events = []
records = []
kept = []


class Declined(Exception):
    pass


class Recorder(logging.Handler):
    def emit(self, record):
        records.append([record.levelname, record.getMessage(), repr(record.exc_info[1])])


logging.getLogger("stele").addHandler(Recorder())


@app.on_start
def connect():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    events.append("connected")


@app.on_start
async def connect_async():
    await asyncio.sleep(0)
    events.append("connected async")


@app.middleware
def outer():
    is_traced = stele.current().id == "traced"
    if is_traced:
        print("outer in")
    with contextlib.suppress(LookupError):
        yield
    if is_traced:
        print("outer out")


@app.middleware
def inner():
    return traced() if stele.current().id == "traced" else contextlib.nullcontext()


@contextlib.asynccontextmanager
async def traced():
    token = tenant.set("acme")
    async with asyncio.timeout(60):
        try:
            yield
        except KeyError as error:
            print(f"inner saw {error!r}")
            raise
    tenant.reset(token)
    print("inner out")


def wait_for(path):
    while not Path(path).exists():
        time.sleep(0.005)


def misbehave(how):
    match how:
        case "segfault":
            ctypes.string_at(0)
        case "exit":
            os._exit(3)
        case "loop":
            while True:
                pass
        case "hold the GIL":
            sum(itertools.repeat(0))
        case "hog":
            while True:
                kept.append(b"x" * (4 << 20))
                time.sleep(0.002)


@app.activity
def pid():
    return os.getpid()


@app.activity
async def pid_async():
    return os.getpid()


@app.activity(raises=[Declined])
def run(code: str):
    """Runs statements, which may set `result`."""
    scope = {**globals(), "result": None}
    exec(code, scope)
    return scope["result"]


@app.activity
async def run_async(code: str):
    scope = dict(globals())
    body = "".join(f"    {line}\n" for line in code.splitlines())
    exec(f"async def body():\n{body}", scope)
    return await scope["body"]()


@app.activity
def count(path: str, number: int, gate: str | None = None, how: str | None = None):
    """Notes that it has started."""
    with open(path, "a") as file:
        file.write(f"{number}\n")
    if gate:
        wait_for(gate)
    misbehave(how)
    return number


@app.activity
def fail():
    try:
        {}["plan"]
    except KeyError as error:
        raise ValueError("no plan") from error


@app.activity
def broken(how: str):
    print("started")
    misbehave(how)


@app.activity
def stuck_with_children():
    in_group = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
    detached = subprocess.Popen(in_group.args, start_new_session=True)
    print(os.getpid(), in_group.pid, detached.pid)
    while True:
        with contextlib.suppress(BaseException):
            misbehave("hold the GIL")


@app.activity
async def broken_async(how: str):
    print("started")
    misbehave(how)


@app.activity
async def neighbour(gate: str):
    print("started")
    while not Path(gate).exists():
        await asyncio.sleep(0.005)
    return stele.current().attempt
