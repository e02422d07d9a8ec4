"""A primary, its replica and a sentinel, and the faults that strike them."""

import asyncio
import contextlib
import os
import signal
import socket
from pathlib import Path
from typing import Any

import redis.asyncio

from scripts.chaos_run.plan import Fault
from scripts.chaos_run.service import PATIENCE_SECONDS, Service

SERVICE = "chaos"
DOWN_AFTER_MS = 3000  # so that the shorter faults cause no failover, and the longer ones do
# Shorter intervals for the sentinel, whose defaults make a failover take ten seconds or more.
_HASTE = "info-period", 500, "ping-period", 200, "publish-period", 200


class Servers:
    """The Redis processes of a chaos test: a primary, a replica and a sentinel."""

    def __init__(self, folder: Path) -> None:
        with contextlib.ExitStack() as stack:
            probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
            self.sentinel_port, *self.ports = [probe.getsockname()[1] for probe in probes]
        self.url = f"redis+sentinel://127.0.0.1:{self.sentinel_port}/{SERVICE}"
        self.failovers = 0
        self._folder = folder
        self._services: dict[int, Service] = {}

    async def start(self) -> None:
        first, second = self.ports
        durable = 'appendonly yes\nappendfsync always\nsave ""\nrepl-diskless-sync-delay 0\n'
        await self._add(first, durable, "Ready to accept")
        await self._add(second, f"{durable}replicaof 127.0.0.1 {first}\n", "Ready to accept")
        watch = (
            f"sentinel monitor {SERVICE} 127.0.0.1 {first} 1\n"
            f"sentinel down-after-milliseconds {SERVICE} {DOWN_AFTER_MS}\n"
            f"sentinel failover-timeout {SERVICE} 5000\n"
        )
        await self._add(self.sentinel_port, watch, "+monitor", "--sentinel")
        await _command(self.sentinel_port, "SENTINEL", "DEBUG", *_HASTE)
        await self._await_replica()

    async def close(self) -> None:
        for service in self._services.values():
            await service.end(signal.SIGKILL)

    async def primary(self) -> int:
        """Return the port of the current primary."""
        _, port = await _command(self.sentinel_port, "SENTINEL", "get-master-addr-by-name", SERVICE)
        return int(port)

    async def strike(self, fault: Fault) -> None:
        """Apply a fault, and wait until there is a primary again with its replica in step."""
        before = await self.primary()
        [replica] = [self._services[port] for port in self.ports if port != before]
        victim = replica if fault.kind == "lose replica" else self._services[before]
        if fault.kind == "planned failover":
            await self._fail_over()
            await self._await_other_primary(before)
        elif fault.kind == "pause":
            victim.signal(signal.SIGSTOP)
            await asyncio.sleep(fault.seconds)
            victim.signal(signal.SIGCONT)
        else:
            await victim.end(signal.SIGKILL)
            if fault.kind == "lose primary":
                await self._await_other_primary(before)
            await asyncio.sleep(fault.seconds)
            await victim.start()
        await self._await_replica()
        self.failovers += await self.primary() != before

    async def _add(self, port: int, settings: str, ready: str, *options: str) -> None:
        folder = self._folder / f"redis-{port}"
        folder.mkdir()
        # The settings go in a file, as the sentinel makes each server save its new role there.
        config = folder / "redis.conf"
        config.write_text(f'bind 127.0.0.1\nport {port}\ndir "{folder}"\n{settings}')
        command = ["redis-server", str(config), *options]
        self._services[port] = Service(command, dict(os.environ), folder / "redis.log", ready)
        await self._services[port].start()

    async def _fail_over(self) -> None:
        async with asyncio.timeout(PATIENCE_SECONDS):
            while True:
                with contextlib.suppress(redis.ResponseError):  # it has yet to see the replica
                    await _command(self.sentinel_port, "SENTINEL", "FAILOVER", SERVICE)
                    return
                await asyncio.sleep(0.1)

    async def _await_other_primary(self, old: int) -> None:
        async with asyncio.timeout(PATIENCE_SECONDS):
            while await self.primary() == old:
                await asyncio.sleep(0.1)

    async def _await_replica(self) -> None:
        """Wait until the replica has been in step for a second, so that all processes see it."""
        async with asyncio.timeout(PATIENCE_SECONDS):
            calm = 0
            while calm < 10:
                calm = calm + 1 if await self._is_whole() else 0
                await asyncio.sleep(0.1)

    async def _is_whole(self) -> bool:
        try:
            [watched] = await _command(self.sentinel_port, "SENTINEL", "MASTERS")
            replicas = await _command(self.sentinel_port, "SENTINEL", "REPLICAS", SERVICE)
            flags = [it[it.index("flags") + 1] for it in (watched, *replicas)]
            primary = await self.primary()
            roles = {port: await _command(port, "ROLE") for port in self.ports}
        except redis.RedisError:
            return False
        [replica] = [role for port, role in roles.items() if port != primary]
        is_linked = replica[0] == "slave" and replica[3] == "connected"
        return flags == ["master", "slave"] and roles[primary][0] == "master" and is_linked


async def _command(port: int, *words: object) -> Any:
    async with redis.asyncio.Redis(
        host="127.0.0.1", port=port, protocol=2, decode_responses=True, retry=None
    ) as client:
        return await client.execute_command(*words)
