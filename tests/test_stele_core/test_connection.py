"""The bare connection that batches and blocking reads go over."""

import asyncio

import pytest
import uvloop
from redis import exceptions

from stele_core.redis.address import Address
from stele_core.redis.connection import RawConnection
from stele_core.redis.internals import writer_of


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_socket_that_was_reset_while_idle_is_a_fault_that_passes(url, run):
    async def story():
        connection = Address(url).pool(1).make_connection()
        line = RawConnection(connection)
        await line.call("PING")
        writer_of(connection).transport.abort()  # as a failover does, or a reset from the network
        await asyncio.sleep(0)

        with pytest.raises(exceptions.ConnectionError):
            await line.call("PING")
        assert await line.call("PING") == b"PONG"
        await line.close()

    run(story())


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_call_never_gets_the_reply_to_an_earlier_one(url, run):
    """The earlier one failed in its middle or was cancelled."""

    async def story():
        line = RawConnection(Address(url).pool(1).make_connection())
        large = b"x" * (1 << 20)
        assert await line.call_each([("ECHO", large), ("GET", "none")]) == [large, None]
        assert await line.call_each([]) == []

        with pytest.raises(exceptions.ResponseError, match="unknown command"):
            await line.call_each([("ECHO", "a"), ("NONSENSE",), ("ECHO", "b")])
        assert await line.call("ECHO", "c") == b"c"

        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await line.call("ECHO", "d")
        assert await line.call("ECHO", "e") == b"e"

        await line.close()
        assert await line.call("ECHO", "f") == b"f"
        await line.close()

    run(story())


async def test_a_server_that_stops_answering_is_a_timeout(url, monkeypatch):
    monkeypatch.setattr("stele_core.redis.connection.SOCKET_SECONDS", 0.5)
    line = RawConnection(Address(url).pool(1).make_connection())
    await line.call("PING")  # whose timer has to be set again for the next call
    with pytest.raises(exceptions.TimeoutError):
        await line.call("BLPOP", "none", 0)
    assert not line.is_connected
