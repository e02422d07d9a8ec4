"""A worker that is short of descriptors or ports makes a fetch wait, and never fail."""

import asyncio
import errno
import os
import socket

import aiohappyeyeballs
import pytest
from aiohttp import web

from sandbox.engine import resources, shortage
from tests.support.apps import API, ms
from tests.support.engine import PATIENCE, until
from tests.support.fetch import fetcher
from tests.support.mock_server import MockServer


def has_warned(log):
    return any("waiting for file descriptors" in entry["event"] for entry in log)


async def test_a_worker_with_few_descriptors_completes_every_request(engine, server, shell):
    async def slow(_):
        await asyncio.sleep(0.05)
        return web.Response()

    server.routes["/"] = slow
    code = (
        "async (url) => (await Promise.all(Array.from({ length: 100 }, () => fetch(url)))).length"
    )
    await engine.deploy(fetcher(server.allowed, code))
    worker = 'ulimit -n 128 && exec "$0" -m workers --concurrency 4'
    shell.spawn("sh", "-c", worker, shell.bin / "python")
    runs = await engine.client.submit_many(f"{API}.get", [(server.url, None)] * 4)
    assert [await run.outcome(PATIENCE) for run in runs] == [{"ok": 100}] * 4


@pytest.mark.parametrize("code", [errno.EMFILE, errno.EADDRNOTAVAIL])
async def test_a_shortage_is_waited_out_and_costs_none_of_the_time_limit(
    engine, server, monkeypatch, log, code
):
    connect, failures = aiohappyeyeballs.start_connection, [code] * 2

    async def connect_in_the_end(*arguments, **options):
        if failures:
            raise OSError(failures.pop(), os.strerror(code))
        return await connect(*arguments, **options)

    monkeypatch.setattr(aiohappyeyeballs, "start_connection", connect_in_the_end)
    monkeypatch.setattr("random.uniform", lambda *_: 3)  # each wait is 0.6 s
    await engine.start(fetcher(server.allowed, exec={"lock_expiry": ms(1000)}))
    assert await engine.call("get", server.url, {"method": "POST"}) == {"ok": [200, "ok"]}
    assert len(server.seen) == 1 and has_warned(log)


async def test_a_hung_request_times_out_and_the_one_behind_it_runs(engine, server, monkeypatch):
    async def hang(_):
        await asyncio.Future()

    server.routes["/hang"] = hang
    monkeypatch.setattr(resources, "connection_limit", lambda: 1)
    await engine.start(fetcher(server.allowed, exec={"lock_expiry": ms(500)}))
    paths = "/hang", "/hang", "/"
    runs = await engine.client.submit_many(
        f"{API}.get", [(server.url + path, None) for path in paths]
    )
    *_, last = [await run.outcome(PATIENCE) for run in runs]
    assert last == {"ok": [200, "ok"]} and len(server.seen) == 3


async def test_idle_connections_count_against_the_limit(engine, server, monkeypatch):
    monkeypatch.setattr(resources, "connection_limit", lambda: 1)
    async with MockServer() as other:
        await engine.start(fetcher(server.allowed + other.allowed))
        for url in server.url, server.url, other.url:
            assert await engine.call("get", url, None) == {"ok": [200, "ok"]}
        assert server.connections == 1
        await until(lambda: not server._http.connections)


@pytest.mark.parametrize(
    ("error", "host", "is_shortage"),
    [
        (OSError(errno.ECONNREFUSED, "refused"), "a.test", False),
        (OSError(f"Multiple exceptions: [Errno 101] no route, [Errno {errno.EMFILE}] files"), "a.test", True),
        (OSError(errno.EADDRNOTAVAIL, "no IPv6 here"), "::1", False),
        (socket.gaierror(socket.EAI_NONAME, "unknown"), "a.test", False),
    ],
)  # fmt: skip
def test_a_fault_of_the_network_is_no_shortage(error, host, is_shortage):
    assert shortage.caused_connect_error(error, host) == is_shortage
