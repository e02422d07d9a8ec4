"""What every run in a process shares."""

import asyncio
import re
from collections.abc import Mapping

from broker.catalog.definitions import Function
from broker.catalog.programs import load_program
from broker.catalog.registry import Registry
from broker.executions import retry_plan
from journal.journal import Journal
from journal.read.queries import History
from sandbox.guest import Guest
from sandbox.loader import Sandbox
from stele_core import text as wording
from stele_core.errors import SteleError
from workers.hosts.environment import Environment
from workers.hosts.outbound import Network
from workers.runs import replay_check

BUDGET_VARIABLE = "STELE_MEMORY_BUDGET"
LEAST_BUDGET = 128 << 20


def parse_budget(text: str, source: str) -> int:
    """`source` names the option or variable that gave the text."""
    scales = {unit.lower(): scale for unit, scale in wording.UNITS.items()}
    match = re.fullmatch(r"\s*([0-9]{1,15})\s*([a-z]+)\s*", text.lower())
    if match and (budget := int(match[1]) * scales.get(match[2], 0)) >= LEAST_BUDGET:
        return budget
    raise SteleError(
        "invalid_setting",
        f"{source} cannot be {wording.quote(text)}. Give a whole amount of at least "
        f"{wording.size(LEAST_BUDGET)}, such as 512MiB or 4GiB.",
    )


def _memory_budget(variables: Mapping[str, str]) -> int | None:
    text = variables.get(BUDGET_VARIABLE)
    return parse_budget(text, BUDGET_VARIABLE) if text else None


class WorkerContext:
    def __init__(
        self,
        journal: Journal,
        registry: Registry,
        variables: Mapping[str, str],
        environment: Environment | None = None,
    ) -> None:
        self.journal = journal
        self.registry = registry
        self.sandbox = Sandbox(_memory_budget(variables))
        self.environment = environment or Environment(variables)
        self.network = Network(variables)
        # Work whose worker has died twice runs one at a time, so that the killer can be told
        # from its neighbours. One death proves little, and its work must restart promptly.
        self.isolation = asyncio.Lock()

    async def guest(self, function: Function) -> Guest:
        settings = self.registry.catalog.settings
        limits = settings.memory_for(function.kind), settings.value_limit
        key = function.name, function.version, limits
        loaded = self.sandbox.ready(key) or await self.sandbox.load(
            key, function.name, lambda: load_program(self.registry, function)
        )
        seconds = function.time_limit_ms / 1000
        guest = self.sandbox.try_guest(function.name, loaded, seconds)
        return guest or await self.sandbox.guest(function.name, loaded, seconds)

    async def peers(self, function: Function) -> dict[str, Function]:
        return await self.registry.deployments.peers(function.version)

    async def find_mismatch(
        self, id: str, history: History, old: Function, new: Function
    ) -> str | None:
        """Why a workflow cannot move from one version to another, or nothing if it can."""
        history = retry_plan.standing(history)
        if old.signature != new.signature:
            return f"Its signature is now {new}."
        return replay_check.find_retyped_call(
            history, await self.peers(old), await self.peers(new)
        ) or (await replay_check.find_mismatch(id, history, await self.guest(new)))

    async def close(self) -> None:
        await self.network.close()
        self.sandbox.close()
