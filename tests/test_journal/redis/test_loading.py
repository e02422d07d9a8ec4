"""A Redis that is still reading its append-only file."""

import contextlib
import subprocess

import pytest
import redis

from journal.journal import open_journal
from stele_core.errors import SteleError
from tests.support.engine import until
from tests.support.redis_server import RedisServer


async def test_a_redis_that_is_loading_counts_as_away_and_not_as_volatile(tmp_path):
    # It answers between keys, and takes minutes over them all.
    slowly = "--key-load-delay", "1000", "--loading-process-events-interval-bytes", "1024"
    with RedisServer(tmp_path, "--appendfsync", "always", *slowly) as redis_server:
        client = redis.Redis.from_url(redis_server.url, protocol=2, retry=None)
        client.eval("for n = 1, 200000 do redis.call('SET', n, n) end", 0)
        redis_server.kill()
        redis_server.process = subprocess.Popen(redis_server._command, stdout=subprocess.DEVNULL)

        def is_loading():
            with contextlib.suppress(redis.ConnectionError):
                return client.info()["loading"]

        await until(is_loading)
        with pytest.raises(SteleError, match="loading") as refusal:
            async with open_journal(redis_server.url):
                pass
        assert refusal.value.code == "redis_unreachable"
