"""Redis, workers and dispatchers as real processes, and the faults that strike them."""

import asyncio
import contextlib
import os
import shutil
import signal
import socket
import sys
from collections import defaultdict
from pathlib import Path

from scripts.chaos_run.link import Link
from scripts.chaos_run.plan import DISPATCHERS, WORKERS, Fault

STELE = str(Path(sys.executable).with_name("stele"))
PATIENCE_SECONDS = 90
# A command that starts while Redis is away exits, and leaves the retry to whoever ran it.
UNREACHABLE = "Cannot reach Redis"


class Service:
    """A process that is started again on request. Its output is added to one file."""

    def __init__(self, command: list[str], env: dict[str, str], log: Path, ready: str) -> None:
        self._command, self._env, self._ready, self.log = command, env, ready, log
        self._process: asyncio.subprocess.Process | None = None
        self._offset = 0

    @property
    def status(self) -> int | None:
        return self._process.returncode if self._process else None

    async def start(self) -> None:
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not await self._start_once():
                if UNREACHABLE not in self._said():
                    raise RuntimeError(f"{self.log.stem} did not start:\n{self._said()}")
                await asyncio.sleep(0.5)

    def signal(self, number: int) -> None:
        if self._process and self._process.returncode is None:
            # The group is its own, and holds the child that Redis forks to rewrite its AOF.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    async def end(self, number: int) -> int | None:
        self.signal(number)
        return await self.wait()

    async def wait(self) -> int | None:
        async with asyncio.timeout(PATIENCE_SECONDS):
            return await self._process.wait() if self._process else None

    async def _start_once(self) -> bool:
        with self.log.open("ab") as log:
            self._offset = log.tell()
            self._process = await asyncio.create_subprocess_exec(
                *self._command, env=self._env, stdout=log, stderr=log, start_new_session=True
            )
        while self.status is None and self._ready not in self._said():
            await asyncio.sleep(0.05)
        return self._ready in self._said()

    def _said(self) -> str:
        with self.log.open("rb") as log:
            log.seek(self._offset)
            return log.read().decode(errors="replace")


class Fleet:
    def __init__(self, folder: Path, witness_url: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.links = {name: Link(self.port) for name in (*WORKERS, *DISPATCHERS, "deployer")}
        self._folder, self._witness_url = folder, witness_url
        self._services: dict[str, Service] = {}
        self._struck: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._edition = 0
        self._exits: list[str] = []

    async def start(self) -> None:
        shutil.copytree(Path(__file__).with_name("app"), self._folder / "app")
        for link in self.links.values():
            await link.open()
        redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port)]
        redis += ["--dir", str(self._folder), "--appendonly", "yes", "--appendfsync", "always"]
        await self._add("redis", [*redis, "--save", ""], "Ready to accept").start()
        # It may say "Already deployed", if the reply to an earlier try was lost.
        deployer = self._add("deployer", [STELE, "deploy", str(self._folder / "app")], "functions:")
        worker = [sys.executable, "-m", "workers", "--concurrency", "64"]
        services = [self._add(WORKERS[0], worker)]
        services += [self._add(name, [*worker, "--no-dispatcher"]) for name in WORKERS[1:]]
        services += [self._add(name, [STELE, "dispatcher"]) for name in DISPATCHERS]
        async with asyncio.TaskGroup() as group:
            for service in deployer, *services:
                group.create_task(service.start())

    async def close(self) -> None:
        for service in reversed(self._services.values()):
            await service.end(signal.SIGKILL)
        for link in self.links.values():
            await link.close()

    async def reserve(self, fault: Fault) -> None:
        """Faults overlap, but each target suffers one at a time."""
        await self._struck[fault.target].acquire()

    async def strike(self, fault: Fault) -> None:
        """After `reserve`. Returns once the target is whole again."""
        service = self._services[fault.target]
        match fault.kind:
            case "kill" | "terminate":
                await self._end(fault.target, gently=fault.kind == "terminate")
                await asyncio.sleep(fault.seconds)
                await service.start()
            case "pause":
                service.signal(signal.SIGSTOP)
                await asyncio.sleep(fault.seconds)
                service.signal(signal.SIGCONT)
            case "drop replies":
                await self.links[fault.target].drop_replies(fault.seconds)
            case "delay requests":
                await self.links[fault.target].delay_requests(fault.seconds)
            case "redeploy":
                await service.wait()
                self._edition += 1
                (self._folder / "app/edition.js").write_text(f"export default {self._edition};\n")
                await service.start()
        self._struck[fault.target].release()

    async def retire(self) -> list[str]:
        """Stop all but Redis. Returns every error that was logged, and every exit out of turn."""
        names = *WORKERS, *DISPATCHERS
        await asyncio.gather(*(self._end(name, gently=True) for name in names))
        return self._exits + [
            f"{name} logged {line}"
            for name in names
            for line in self._services[name].log.read_text().splitlines()
            if '"level":"error"' in line.replace(" ", "") or "Traceback" in line
        ]

    async def _end(self, name: str, gently: bool) -> None:
        service = self._services[name]
        if service.status is not None:
            self._exits.append(f"{name} exited by itself, with status {service.status}")
        elif await service.end(signal.SIGTERM if gently else signal.SIGKILL) and gently:
            self._exits.append(f"{name} answered SIGTERM with status {service.status}")

    def _add(self, name: str, command: list[str], ready: str = '"Ready"') -> Service:
        env = {key: value for key, value in os.environ.items() if not key.startswith("STELE_")}
        if name in self.links:
            env |= {"STELE_REDIS_URL": self.links[name].url, "WITNESS_URL": self._witness_url}
        self._services[name] = Service(command, env, self._folder / f"{name}.log", ready)
        return self._services[name]
