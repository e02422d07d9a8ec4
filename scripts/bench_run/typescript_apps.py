"""Workloads of TypeScript apps. Those that call `openai` need Node, and install the packages."""

import asyncio
import contextlib
import json
import os
import shutil
import statistics
import time
from pathlib import Path
from unittest import mock

from aiohttp import web
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from scripts import peer
from scripts.bench_run.harness import FREE_PORTS, STELE, require, stele
from scripts.bench_run.python_apps import replacing
from scripts.package_check import mocks
from stele import AsyncClient
from tests.support import npm
from tests.support.mock_server import MockServer

APPS = Path(__file__).resolve().with_name("typescript-app")
ANSWER = "".join(mocks.PIECES)
WARM_UP = 10
SAMPLES = 100
SAVES = 5
TOKEN_SECONDS = 0.02  # between two tokens of the mock


def median_ms(call, expected):
    samples = []
    for _ in range(WARM_UP + SAMPLES):
        began = time.perf_counter()
        value = call()
        samples.append(time.perf_counter() - began)
        require(value == expected, f"Wrong value: {value}")
    return 1000 * statistics.median(samples[WARM_UP:])


def chain(client, _worker):
    """Measure the work of `chain`, written with promises."""

    def rate(count):
        began = time.perf_counter()
        executions = client.submit_many("promises.chain", [[first] for first in range(count)])
        values = [execution.result() for execution in executions]
        seconds = time.perf_counter() - began
        require(values == [first + 55 for first in range(count)], "Wrong values.")
        return 10 * count / seconds

    stele("deploy", APPS / "promises")
    rate(300)  # to warm up
    return {"steps/s": rate(3000)}


def fanout(client, _worker):
    """Measure the work of `fanout`, written with promises."""

    def rate(count):
        began = time.perf_counter()
        require(client.call("promises.fanout", [[0, count]]) == count**2, "Wrong value.")
        return count / (time.perf_counter() - began)

    stele("deploy", APPS / "promises")
    rate(100)  # to warm up
    return {"children/s": rate(1000)}


def signature(client, _worker):
    """Time an activity that imports a 2,048-bit key and signs with it, from submit to result."""
    key = rsa.generate_private_key(65537, 2048)
    encoded = key.private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    expected = list(key.sign(b"claims", padding.PKCS1v15(), hashes.SHA256()))
    stele("deploy", APPS / "platform")
    return {"ms": median_ms(lambda: client.call("platform.sign", [list(encoded)]), expected)}


def date(client, _worker):
    """Time an activity that formats the days of a month, and divide by their number."""
    expected = [f"{day}. Januar 1970" for day in range(1, 32)]
    stele("deploy", APPS / "platform")
    month_ms = median_ms(lambda: client.call("platform.formatDays", [len(expected)]), expected)
    return {"ms": month_ms / len(expected)}


@contextlib.asynccontextmanager
async def serving_agent(worker, *command):
    """Run a command that serves the app in ./agent, and yield the mock that the app calls."""
    npm.add_packages(Path(shutil.copytree(APPS / "agent", "agent")))
    async with MockServer() as server:
        mocks.add_routes(server)
        variables = {"OPENAI_API_KEY": mocks.API_KEY, "OPENAI_BASE_URL": f"{server.url}/openai"}
        with mock.patch.dict(os.environ, variables), replacing(worker, *command):
            yield server


def agent_worker(worker):
    return serving_agent(worker, *peer.worker_command(peer.CONCURRENCY)[:-1], "agent")


def warm_call(client, worker):
    """Time an `openai` call to a mock, from submit to result."""

    async def measure():
        async with agent_worker(worker):
            return await asyncio.to_thread(
                median_ms, lambda: client.call("agent.ask", ["Hello"]), ANSWER
            )

    return {"ms": asyncio.run(measure())}


async def send_times(request):
    """Stream a completion whose tokens are the times when they were sent."""

    async def send(**choice):
        chunk = {"id": "chat", "created": 1, "model": "mock", "choices": [{"index": 0, **choice}]}
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for _ in range(WARM_UP + SAMPLES):
        await asyncio.sleep(TOKEN_SECONDS)
        await send(delta={"role": "assistant", "content": str(time.perf_counter())})
    await send(delta={}, finish_reason="stop")
    return response


def token(_client, worker):
    """Time a token from the mock, through `openai` and `emit`, to a client that reads the run."""

    async def measure():
        async with agent_worker(worker) as server, AsyncClient() as client:
            server.routes["/openai/chat/completions"] = send_times
            execution = await client.submit("agent.stream", ["Hello"])
            items = client.stream(execution.id)
            return [time.perf_counter() - float(item.value) async for item in items]

    delays = asyncio.run(measure())
    require(len(delays) == WARM_UP + SAMPLES, "Some tokens were lost.")
    return {"ms": 1000 * statistics.median(delays[WARM_UP:])}


def reload(client, worker):
    """Time an app with `openai` and `zod` under `stele dev`, from a save to the new result."""

    def save(number):
        source = (APPS / "agent/stele.app.ts").read_text()
        time.sleep(1)  # so that the last reload is over
        began = time.perf_counter()
        Path("agent/stele.app.ts").write_text(source.replace("unsaved", str(number)))
        while client.call("agent.chat", ["Hello"]) != f"{ANSWER} {number}":
            require(time.perf_counter() - began < 30, "The new code never ran.")
            time.sleep(0.05)
        return time.perf_counter() - began

    async def measure():
        async with serving_agent(worker, STELE, "dev", "agent", *FREE_PORTS):
            return [await asyncio.to_thread(save, number) for number in range(SAVES)]

    return {"s": statistics.median(asyncio.run(measure()))}


WORKLOADS = {
    "ts-chain": chain,
    "ts-fanout": fanout,
    "ts-openai": warm_call,
    "ts-token": token,
    "ts-rs256": signature,
    "ts-date": date,
    "ts-reload": reload,
}
