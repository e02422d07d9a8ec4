"""What was acknowledged survives a failover, and what Redis has lost is never used."""

import asyncio
import collections
import contextlib
import signal

import pytest

from journal.model.transitions import Append, FireTimers
from stele import AsyncClient
from stele_core.redis import replication
from tests.support.apps import ADD, API, ASK, activity, workflow
from tests.support.engine import KEYS, PATIENCE, engine_at, until
from tests.support.redis_server import Proxy, RedisServer
from tests.support.topologies import QUICK, Pair, Sentinels, admin, replica_of, wait_in_step
from tests.support.transitions import EVENT, FakeWorker


def is_primary(server):
    with contextlib.suppress(Exception):  # a sentinel closes connections as it promotes
        return admin(server).info("replication")["role"] == "master"


def calls(server, command):
    return admin(server).info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


@contextlib.contextmanager
def stalled(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


async def test_a_planned_failover_under_load_loses_and_repeats_nothing(tmp_path, server, log):
    charge = activity(
        "charge",
        f"async (id) => (await fetch('{server.url}/' + id)).status",
        "id: string",
        allowed_host=server.allowed,
    )
    order = workflow("order", "(id) => api.charge(id) + api.add(1, 2)", "id: string")
    acknowledged = []

    async def produce(client, name):
        """Keeps no handle, so that nothing is sent again once it has been acknowledged."""
        for number in range(10**6):
            id = f"{name}-{number}"
            await client.submit(f"{API}.order", [id], id=id)
            acknowledged.append(id)
            await asyncio.sleep(0.01)

    with Sentinels(tmp_path) as group:
        async with engine_at(group.url, tmp_path) as engine, AsyncClient(group.url) as latecomer:
            await engine.start(ADD, charge, order)
            producers = [asyncio.create_task(produce(engine.client, "steady"))]
            await until(lambda: len(server.seen) > 10)
            admin(group.sentinel).sentinel_failover("main")
            await until(lambda: is_primary(group.replica))
            producers.append(asyncio.create_task(produce(latecomer, "late")))
            await until(lambda: "late-10" in acknowledged)
            assert is_primary(group.primary)  # it has been taking writes all along
            for producer in producers:
                producer.cancel()

            for id in list(acknowledged):
                assert await engine.outcome(id) == {"ok": 203}
            assert "No replica is in step" in await engine.journal.promise()
    charges = collections.Counter(request.path for request in server.seen)
    assert {charges[f"/{id}"] for id in acknowledged} == {1}


async def test_a_stalled_replica_is_waited_for_then_left_then_taken_back(tmp_path, log):
    with Sentinels(tmp_path) as group:
        async with engine_at(group.url, tmp_path) as engine:
            journal = engine.journal
            await journal.first.send(FireTimers())
            with stalled(group.replica):
                waits = calls(group.primary, "wait")
                commit = journal.first.send(FireTimers())
                await until(lambda: calls(group.primary, "wait") > waits + 1)
                assert not commit.done()
                await commit
                assert "fallen out of step" in log[-1]["event"]
                assert "No replica is in step" in await journal.promise()
            wait_in_step(group.primary, group.replica)
            await journal.first.send(FireTimers())
            assert await journal.first.server.count_replicas() == (1, 1, True, None)

            log.clear()
            with stalled(group.replica):
                await journal.first.send(FireTimers())
            assert "fallen out of step" in log[-1]["event"]


async def test_nobody_goes_on_alone_while_no_sentinel_answers(tmp_path, log):
    with Sentinels(tmp_path) as group:
        async with engine_at(group.url, tmp_path) as engine:
            await engine.journal.first.send(FireTimers())
            group.sentinel.kill()
            await engine.journal.first.send(
                FireTimers()
            )  # the replica has it, so nobody need be asked
            group.replica.kill()
            commit = engine.journal.first.send(FireTimers())
            await until(
                lambda: [each for each in log if "no sentinel answers" in each.get("cause", "")]
            )
            assert not commit.done()
            with pytest.raises(Exception, match="Commits are held"):
                await engine.journal.first.check_writable()
            group.sentinel.start()
            await commit


async def test_a_repeated_write_waits_for_what_another_connection_wrote(tmp_path, log, monkeypatch):
    monkeypatch.setattr(replication, "STALL_SECONDS", PATIENCE)
    with Pair(tmp_path) as pair:
        async with engine_at(pair.primary.url, tmp_path) as engine:
            with stalled(pair.replica):
                await engine.redis.hset(KEYS.sources, "digest", "code")
                waits = calls(pair.primary, "wait")
                repeat = asyncio.create_task(
                    engine.journal.first.server.write(("HSETNX", KEYS.sources, "digest", "code"))
                )
                await until(lambda: calls(pair.primary, "wait") > waits + 3)
                assert not repeat.done()
            assert await repeat == [0]
            assert admin(pair.replica).hget(KEYS.sources, "digest") == "code"


async def test_a_fixed_address_is_given_time_to_follow_a_promotion(tmp_path, log):
    with Pair(tmp_path) as pair:
        async with Proxy(pair.primary.url) as proxy, AsyncClient(proxy.url) as client:
            await client.submit("f", id="before")
            admin(pair.replica).replicaof("NO", "ONE")
            await until(lambda: not admin(pair.primary).info()["connected_slaves"])
            during = asyncio.create_task(client.submit("f", id="during"))
            await until(lambda: calls(pair.primary, "xadd") == 2)
            proxy._port = pair.replica.port
            await during
        entries = admin(pair.replica).xrange(KEYS.invocations)
        assert {fields["id"] for _, fields in entries} == {"before", "during"}


async def test_a_lone_redis_is_not_asked_to_wait_until_it_has_a_replica(tmp_path, log, monkeypatch):
    with RedisServer(tmp_path / "primary", *QUICK) as primary:
        async with engine_at(primary.url, tmp_path) as engine:
            monkeypatch.setattr(replication, "REPLICA_CHECK_SECONDS", 0)
            await engine.start(ADD)
            assert await engine.call("add", 1, 2) == {"ok": 3}
            assert calls(primary, "wait") == 0

            with replica_of(primary, tmp_path / "replica") as replica:
                wait_in_step(primary, replica)
                with stalled(replica):
                    await engine.journal.first.send(FireTimers())
                assert any("fallen out of step" in entry["event"] for entry in log)
            assert engine.journal.first.server.address.generation == 1  # nothing had to be replayed


async def test_a_resident_workflow_never_uses_a_result_that_was_lost(tmp_path, log):
    flow = workflow(
        "flow",
        """() => {
            const early = obelisk.createJoinSet({ name: "early" });
            ext.askSubmit(early);
            api.ask();
            return early.joinNext();
        }""",
    )
    with Pair(tmp_path) as pair:
        async with Proxy(pair.primary.url) as proxy, engine_at(proxy.url, tmp_path) as engine:
            process = await engine.start(ASK, flow)
            await engine.submit("flow")
            await engine.reach(state="waiting")
            await engine.journal.first.send(FireTimers())  # so that the replica has all of that
            admin(pair.replica).config_set("masterauth", "keeps it from reconnecting")
            admin(pair.replica).client_kill_filter(_type="master")
            await engine.answer("run", {"ok": "lost"}, "early")
            await until(lambda: process.worker.runs["run"].known == 1)

            # The worker meets the new primary only once that has as many responses as it knows.
            admin(pair.replica).replicaof("NO", "ONE")
            async with engine_at(pair.replica.url, tmp_path) as promoted:
                await promoted.answer("run", {"ok": "stored"}, "early")
                await promoted.answer("run", {"ok": None}, "ask")
            pair.primary.kill()
            proxy._port = pair.replica.port
            assert await engine.outcome() == {"ok": "stored"}


async def test_a_batch_that_is_resent_to_a_restarted_redis_writes_no_history(tmp_path, log):
    with RedisServer(tmp_path / "redis", "--appendfsync", "always") as server:
        async with engine_at(server.url, tmp_path) as engine:
            fake_worker = FakeWorker(engine)
            flow, step = (
                await fake_worker.lease("flow", "workflow"),
                await fake_worker.lease("step"),
            )
            server.kill()
            verdicts = asyncio.gather(
                engine.journal.first.send(Append(**flow, position=1, known=0, events=[EVENT])),
                engine.journal.first.send(
                    Append(**step, logs=['{"level":"info","message":"kept"}'])
                ),
            )
            server.start()
            assert await verdicts == ["lease_lost", "appended"]
            [again] = await fake_worker.claim(workflow=1)
            append = Append(id="flow", token=again.token, position=1, known=0, events=[EVENT])
            assert await engine.journal.first.send(append) == "appended"


def test_a_replica_whose_lag_is_negative_is_still_there():
    info = b"# Replication\r\nslave0:ip=::1,port=7,state=online,offset=42,lag=-1\r\n"
    assert replication._ReplicationState.parse(info).replicas["::1", 7].offset == 42
