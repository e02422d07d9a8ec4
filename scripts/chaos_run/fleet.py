"""Workers, dispatchers and commands as real processes, and the faults that strike them."""

import asyncio
import os
import re
import shutil
import signal
import sys
from collections import defaultdict
from pathlib import Path

from scripts.chaos_run.link import Link
from scripts.chaos_run.plan import DISPATCHERS, REPAIR, WORKERS, Fault
from scripts.chaos_run.servers import Servers
from scripts.chaos_run.service import PATIENCE_SECONDS, Service

STELE = str(Path(sys.executable).with_name("stele"))
APP_RUNTIME = "stele.app.runtime"  # the module that a Python app's processes run


class Fleet:
    """The running processes of a chaos test, and the Redis servers that they use."""

    def __init__(self, folder: Path, witness_url: str) -> None:
        self.servers = Servers(folder)
        self.links = {
            name: Link(self.servers.ports, self.servers.sentinel_port)
            for name in (*WORKERS, *DISPATCHERS, "deployer", "operator")
        }
        self.children_killed = 0
        self._folder, self._witness_url = folder, witness_url
        self._services: dict[str, Service] = {}
        self._struck: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._edition = 0
        self._python_edition = 0
        self._exits: list[str] = []
        self._lost_children: set[str] = set()  # the workers whose app's processes were killed

    async def start(self) -> None:
        shutil.copytree(Path(__file__).with_name("app"), self._folder / "app")
        shutil.copytree(Path(__file__).with_name("python_app"), self._folder, dirs_exist_ok=True)
        for link in self.links.values():
            await link.open()
        await self.servers.start()
        # It may say "Already deployed", if the reply to an earlier try was lost.
        deployer = self._add("deployer", [STELE, "deploy", str(self._folder / "app")], "functions:")
        worker = [sys.executable, "-m", "workers", "--concurrency", "64", "--app", "flows:app"]
        services = [self._add(WORKERS[0], worker)]
        services += [self._add(name, [*worker, "--no-dispatcher"]) for name in WORKERS[1:]]
        services += [self._add(name, [STELE, "dispatcher"]) for name in DISPATCHERS]
        async with asyncio.TaskGroup() as group:
            for service in deployer, *services:
                group.create_task(service.start())

    async def close(self) -> None:
        for service in reversed(self._services.values()):
            await service.end(signal.SIGKILL)
        await self.servers.close()
        for link in self.links.values():
            await link.close()

    async def reserve(self, fault: Fault) -> None:
        """Wait until no other fault affects the target, and reserve it for this one."""
        await self._struck[fault.target].acquire()

    async def strike(self, fault: Fault) -> None:
        """Apply a fault once `reserve` has returned, and wait until its target has recovered."""
        if fault.target == "redis":
            await self.servers.strike(fault)
        elif fault.kind == "retry":
            await self.retry_failures()
        else:
            await self._strike_process(fault)
        self._struck[fault.target].release()

    async def retry_failures(self) -> None:
        """Retry failed executions with the CLI. A fault in Redis may stop the command halfway."""
        selection = "--function", f"*.{REPAIR}", "--outcome", "err"
        with (self._folder / "operator.log").open("ab") as log:
            command = await asyncio.create_subprocess_exec(
                *(STELE, "execution", "retry", *selection, "--yes"),
                env=self._environment("operator"),
                stdout=log,
                stderr=log,
            )
        try:
            await asyncio.wait_for(command.wait(), PATIENCE_SECONDS)
        finally:
            if command.returncode is None:
                command.kill()

    async def _strike_process(self, fault: Fault) -> None:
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
            case "kill children":
                self.children_killed += service.kill_children(APP_RUNTIME)
                self._lost_children.add(fault.target)
            case "new code":
                await self._end(fault.target, gently=True)
                self._edit_python_app()
                await service.start()

    def _edit_python_app(self) -> None:
        """Write the next edition, which each worker serves from its next start."""
        self._python_edition += 1
        module = self._folder / "flows.py"
        source = re.sub(r"EDITION = \d+", f"EDITION = {self._python_edition}", module.read_text())
        # Another worker may be starting, and must not read half of the file.
        draft = module.with_suffix(".draft")
        draft.write_text(source)
        draft.replace(module)

    async def retire(self) -> list[str]:
        """Stop every process but Redis. Return the errors logged, and any unexpected exits."""
        names = *WORKERS, *DISPATCHERS
        await asyncio.gather(*(self._end(name, gently=True) for name in names))
        return self._exits + [
            f"{name} logged {line}"
            for name in names
            for line in self._services[name].log.read_text().splitlines()
            if self._is_complaint(name, line)
        ]

    def _is_complaint(self, name: str, line: str) -> bool:
        """A process that a fault kills while it is starting is rightly reported as an error."""
        is_killed_start = "did not start" in line and "killed by SIGKILL" in line
        if is_killed_start and name in self._lost_children:
            return False
        return '"level":"error"' in line.replace(" ", "") or "Traceback" in line

    async def _end(self, name: str, gently: bool) -> None:
        service = self._services[name]
        if service.status is not None:
            self._exits.append(f"{name} exited by itself, with status {service.status}")
        elif await service.end(signal.SIGTERM if gently else signal.SIGKILL) and gently:
            self._exits.append(f"{name} answered SIGTERM with status {service.status}")

    def _add(self, name: str, command: list[str], ready: str = '"Ready"') -> Service:
        log = self._folder / f"{name}.log"
        self._services[name] = Service(command, self._environment(name), log, ready)
        return self._services[name]

    def _environment(self, name: str) -> dict[str, str]:
        env = {key: value for key, value in os.environ.items() if not key.startswith("STELE_")}
        return env | {
            "STELE_REDIS_URL": self.links[name].url,
            "STELE_APP_KEY": "the key of a fleet that lives for one chaos run",
            "WITNESS_URL": self._witness_url,
        }
