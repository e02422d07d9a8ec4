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
