"""The private parts of redis-py and aiohttp that we use. These fail when a release moves one."""

import ast
import asyncio
import re
import tomllib
from importlib.metadata import version

import aiohttp
import pytest
import redis
import redis.asyncio
from aiohttp import web

from stele_core import aiohttp_internals
from stele_core.redis import internals
from tests.support.shell import ROOT
from tests.support.sources import files_with


@pytest.mark.parametrize("library", ["aiohttp", "redis"])
def test_the_pin_allows_only_the_minor_release_that_is_tested(library):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    [pin] = [
        dependency for dependency in project["dependencies"] if dependency.startswith(f"{library}>")
    ]
    major, minor = version(library).split(".")[:2]
    assert re.fullmatch(rf"{library}>={major}\.{minor}[.\d]*,<{major}\.{int(minor) + 1}", pin)


@pytest.mark.parametrize(
    ("names", "file"),
    [
        ("_connect _writer _reader _sock", "stele_core/redis/internals.py"),
        (
            "_conns http_writer RawRequestMessage HttpProcessingError RequestHandler pre_shutdown",
            "stele_core/aiohttp_internals.py",
        ),
    ],
)
def test_one_file_uses_a_librarys_private_parts(names, file):
    def uses_one(node):
        if isinstance(node, ast.Attribute) and node.attr in names.split():
            return ast.unparse(node.value) != "self"
        return isinstance(node, ast.alias) and node.name in names.split()

    assert files_with(uses_one) == {file}


async def test_redis_connections_dial_the_node_that_is_found():
    accepted, dialled = asyncio.Queue(), {}
    listener = await asyncio.start_server(lambda _, it: accepted.put_nowait(it), "127.0.0.1", 0)
    node = listener.sockets[0].getsockname()
    # With no handshake, any listener will do. The port in the options must not be used.
    options = {"host": "127.0.0.1", "port": 0, "protocol": 2, "driver_info": None}

    async def find():
        return node

    found = internals.async_options(options, find, dialled.__setitem__)
    connection = redis.asyncio.ConnectionPool(**found).make_connection()
    await connection.connect()
    assert dialled == {internals.writer_of(connection): node}
    await connection.disconnect()
    assert internals.writer_of(connection) is None

    blocking = redis.ConnectionPool(**internals.blocking_options(options, lambda: node))
    blocking.make_connection().connect()
    for _ in "async", "blocking":
        (await accepted.get()).close()
    listener.close()


async def test_aiohttp_sends_any_bytes_edits_heads_and_closes_idle_connections():
    def without_secret(head):
        if "Secret" not in head.headers:
            return head
        headers = head.headers.copy()
        del headers["Secret"]
        return aiohttp_internals.with_headers(head, headers)

    async def echo(request):
        assert "Secret" not in request.headers
        return web.Response(body=b"|".join(value for _, value in request.raw_headers))

    server = aiohttp_internals.new_server(echo, without_secret)
    listener = await asyncio.get_running_loop().create_server(
        lambda: aiohttp_internals.ServerConnection(server, 60, 1), "127.0.0.1", 0
    )
    host, port = listener.sockets[0].getsockname()
    headers = {"Secret": "hidden", "Name": aiohttp_internals.header_text("caf\xe9")}
    async with aiohttp.ClientSession() as session:
        async with session.get(f"http://{host}:{port}", headers=headers) as response:
            values = (await response.read()).split(b"|")
        assert b"caf\xe9" in values and b"hidden" not in values
        assert aiohttp_internals.count_idle(session.connector) == 1
        assert aiohttp_internals.close_idle(session.connector, 5) == 1
        assert aiohttp_internals.count_idle(session.connector) == 0

    reader, writer = await asyncio.open_connection(host, port)
    writer.write(b"GET /hidden NONSENSE\r\n\r\n")
    reply = await reader.read()
    assert reply.endswith(b"too many headers.\n") and b"hidden" not in reply
    writer.close()
    listener.close()
    await aiohttp_internals.shut_down(server, 1)
