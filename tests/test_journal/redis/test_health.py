"""What `stele status` and /healthz say of Redis, and Redis without some of its commands."""

import pytest

from broker.catalog.registry import Registry
from journal.journal import open_journal
from journal.model.transitions import FireTimers
from journal.redis import durability
from tests.support.apps import ADD
from tests.support.engine import KEYS, engine_at, until
from tests.support.redis_server import RedisServer
from tests.support.shell import Shell
from tests.support.topologies import Pair, admin
from workers.monitoring.metrics import Monitor

ALWAYS = "--appendfsync", "always"


async def test_nothing_is_lost_is_said_only_while_it_is_true(tmp_path):
    with RedisServer(tmp_path, *ALWAYS) as server:
        async with open_journal(server.url) as journal:
            for setting, value in [
                ("no-appendfsync-on-rewrite", "yes"),
                ("appendfsync", "everysec"),
                ("maxmemory-policy", "volatile-lru"),
            ]:
                assert await journal.promise() == durability.NOTHING_IS_LOST
                before = admin(server).config_get(setting)[setting]
                admin(server).config_set(setting, value)
                promise = await journal.promise()
                assert "Nothing is lost" not in promise and value in promise
                admin(server).config_set(setting, before)


def test_valkey_has_its_own_name_and_version():
    found = durability._durability({"redis_version": "7.2.4", "valkey_version": "9.0.1"}, {})
    assert (found.product, found.version) == ("Valkey", "9.0.1")
    assert "Nothing is lost" not in found.promise()


async def test_a_worker_starts_on_a_promoted_replica_with_no_aof(tmp_path, log):
    with Pair(tmp_path, "--appendonly", "no") as pair:
        pair.primary.kill()
        admin(pair.replica).replicaof("NO", "ONE")
        async with open_journal(pair.replica.url) as journal:
            journal.first.durability.require(allow_volatile=False)
            assert "no AOF and no replica now" in await journal.promise()


async def health(url):
    async with open_journal(url, retry_forever=True) as journal:
        response = await Monitor(journal, Registry(journal)).health()
    return response.status, response.text


async def test_health_is_503_with_the_cause_when_redis_cannot_write(tmp_path, log):
    with Pair(tmp_path, *ALWAYS) as pair:
        assert await health(pair.primary.url) == (200, "ok\n")
        status, text = await health(pair.replica.url)
        assert status == 503 and "read-only replica" in text

        primary = admin(pair.primary)
        primary.config_set("min-replicas-to-write", 2)
        status, text = await health(pair.primary.url)
        assert status == 503 and "min-replicas-to-write" in text
        shown = Shell(tmp_path, pair.primary.url).stele("status").stdout
        assert "min-replicas-to-write" in shown and "1 of 1 in step" in shown
        primary.config_set("min-replicas-to-write", 0)

        (tmp_path / "primary/dump.rdb/in-the-way").mkdir(parents=True)
        primary.config_set("save", "3600 1")
        primary.bgsave()
        await until(lambda: primary.info()["rdb_last_bgsave_status"] == "err")
        status, text = await health(pair.primary.url)
        assert status == 503 and "cannot save to its disk" in text


async def test_waiting_invocations_do_not_fill_a_redis_that_has_no_memory_command(tmp_path, log):
    with RedisServer(tmp_path, "--rename-command", "MEMORY", "") as server:
        redis = admin(server)
        async with open_journal(server.url) as journal:
            for _ in range(40):
                redis.xadd(KEYS.invocations, {"params": "x" * 100_000})
            redis.config_set("maxmemory", redis.info()["used_memory"])
            assert not await journal.first.memory.is_full()
            redis.config_set("maxmemory", 0)
            redis.setrange("ballast", 50_000_000, "x")  # a large argument would swell buffers too
            redis.config_set("maxmemory", redis.info()["used_memory"])
            assert await journal.first.memory.is_full()
            assert journal.first.memory.was_full


@pytest.mark.parametrize("command", ["WAIT", "INFO"])
async def test_work_runs_without_a_command_and_status_says_what_that_risks(tmp_path, log, command):
    with Pair(tmp_path, *ALWAYS) as pair:
        admin(pair.primary).execute_command("ACL", "SETUSER", "default", f"-{command}")
        async with engine_at(pair.primary.url, tmp_path) as engine:
            engine.journal.first.durability.require(allow_volatile=False)
            await engine.start(ADD)
            assert await engine.call("add", 1, 2) == {"ok": 3}
            assert "refuses WAIT or INFO" in await engine.journal.promise()


async def test_status_counts_entries_on_a_shard_that_does_not_exist(engine, shell):
    await engine.journal.first.send(FireTimers())
    await engine.redis.xadd("{stele.4}:invocations", {"function": "f"})
    assert shell.json("status")["stray_invocations"] == {"{stele.4}:invocations": 1}
    await engine.redis.delete("{stele.4}:invocations")
