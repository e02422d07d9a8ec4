"""The services that all the runs in a process share."""

from collections.abc import Mapping

from broker.catalog.definitions import Function
from broker.catalog.programs import load_program, varying_variables
from broker.catalog.registry import Registry
from broker.executions import rewinds
from journal.journal import Journal
from journal.model.history import History
from sandbox.component.program import ComponentProgram
from sandbox.guest import Guest
from sandbox.js.program import ImageEnv, Program
from sandbox.loader import Sandbox
from workers.apps.served import ServedApps
from workers.capacity.budget_option import configured_budget
from workers.capacity.isolation import Isolation
from workers.hosts.environment import Environment
from workers.hosts.outbound import Network
from workers.runs import replay_check


class WorkerContext:
    """Holds a process's journal, catalog, sandbox, environment variables and network."""

    def __init__(
        self,
        journal: Journal,
        registry: Registry,
        variables: Mapping[str, str],
        environment: Environment | None = None,
    ) -> None:
        self.journal = journal
        self.registry = registry
        self.sandbox = Sandbox(configured_budget(variables))
        self.environment = environment or Environment(variables)
        self.network = Network(variables)
        self.apps = ServedApps(journal, registry, variables)
        # Executions that have lost two workers take turns here, which shows which of them causes
        # the crashes. After only one, they restart without waiting.
        self.isolation = Isolation()

    async def guest(self, function: Function, execution_id: str = "", attempt: int = 1) -> Guest:
        """Return a guest for one run of a function, loading its code if need be."""
        if function.native:
            return await self.apps.guest(function, execution_id, attempt)
        settings = self.registry.catalog.settings
        limits = settings.memory_for(function.kind), settings.value_limit
        key = function.name, function.version, limits
        loaded = self.sandbox.ready(key) or await self.sandbox.load(
            key, function.name, lambda: self._load_program(function)
        )
        seconds = function.time_limit_ms / 1000
        guest = self.sandbox.try_guest(function.name, loaded, seconds)
        return guest or await self.sandbox.guest(function.name, loaded, seconds)

    async def _load_program(self, function: Function) -> Program | ComponentProgram:
        program = await load_program(self.registry, function)
        if isinstance(program, Program):
            shared = self.environment.access(function).guest_env
            program.env = ImageEnv(shared, varying_variables(function))
        return program

    async def peers(self, function: Function) -> dict[str, Function]:
        """Return the functions that this one's code was written against, by name."""
        return await self.registry.deployments.peers(function.version)

    async def find_mismatch(
        self, id: str, history: History, old: Function, new: Function
    ) -> str | None:
        """Return why a workflow cannot move from one version to another, or None if it can."""
        history = rewinds.effective_history(history)
        if old.signature != new.signature:
            return f"Its signature is now {new}."
        return replay_check.find_retyped_call(
            history, await self.peers(old), await self.peers(new)
        ) or (await replay_check.find_mismatch(id, history, await self.guest(new, id)))

    async def close(self) -> None:
        await self.apps.close()
        await self.network.close()
        self.sandbox.close()
