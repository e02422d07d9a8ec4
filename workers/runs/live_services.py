"""What a running workflow is told about the present: the time, and what it may call."""

from msgspec import Raw

from broker.catalog.definitions import Function
from broker.catalog.registry import Registry
from broker.executions.admission import (
    CheckedParams,
    Params,
    admit,
    admit_root,
    check_params,
    from_arguments,
)
from broker.executions.options import apply_options
from broker.executions.outcomes import check_answer
from broker.executions.rejection import Rejection
from broker.types import offloading
from journal.model.events import Outcome
from journal.model.transitions import NewExecution
from journal.read.queries import Queries
from journal.shard import Shard
from stele_core.execution_options import ExecutionOptions
from stele_core.text import quote


class LiveServices:
    """The `EngineServices` of a running workflow or webhook, backed by the catalog and Redis."""

    def __init__(
        self, shard: Shard, read: Queries, registry: Registry, peers: dict[str, Function]
    ) -> None:
        self._shard = shard
        self._read = read
        self._registry = registry
        self._peers = peers
        self.now = shard.now
        self.new_id = shard.new_id
        # `Replay` cannot await, so slow checks are done just before it asks, and kept here.
        self._prepared_start: tuple[Raw, Function, CheckedParams | Rejection] | None = None
        self._prepared_answer: Outcome | Rejection | None = None
        self._remote_start: tuple[Raw, str | Rejection] | None = None

    def knows(self, function: str) -> bool:
        return function in self._peers or function in self._registry.catalog.functions

    async def prepare_start(self, function: str, params: Raw, is_root: bool) -> None:
        """Check params off the event loop, for the `child` or `root` that comes next."""
        try:
            found = self._find(function)
        except Rejection:
            return  # `child` or `root` raises it again, at no cost
        catalog = self._registry.catalog

        def check() -> CheckedParams:
            return check_params(catalog, found, from_arguments(found, params), is_root)

        try:
            self._prepared_start = params, found, await offloading.check(len(params), check)
        except Rejection as rejection:
            self._prepared_start = params, found, rejection

    async def prepare_answer(self, stub: str, outcome: Raw) -> None:
        """Find a stub and check an outcome against its type. Call it before `answer`."""
        self._prepared_answer = None
        found = await self._read.execution(stub)
        if found is None or found.kind != "stub":
            return
        function = await self._registry.deployments.function(found.name, found.version)
        settings = self._registry.catalog.settings
        try:
            checked = await offloading.check(
                len(outcome), check_answer, function, outcome, settings
            )
            self._prepared_answer = checked
        except Rejection as rejection:
            self._prepared_answer = rejection

    def note_remote_start(self, params: Raw, result: str | Rejection) -> None:
        """Keep the result of a start on another shard, for the `remote_start` that comes next."""
        self._remote_start = params, result

    def remote_start(self, params: Raw) -> str | None:
        noted = self._remote_start
        self._remote_start = None
        if noted is None or noted[0] is not params:
            return None
        if isinstance(noted[1], Rejection):
            raise noted[1]
        return noted[1]

    def child(self, id: str, function: str, params: Raw) -> NewExecution:
        found, checked = self._resolve(function, params)
        return admit(self._registry.catalog, found, id, checked)

    def root(self, id: str, function: str, params: Raw, start_at: int) -> NewExecution:
        self._require_same_shard(id)
        found, checked = self._resolve(function, params)
        return admit_root(self._registry.catalog, found, id, checked, start_at)

    def apply_options(self, new: NewExecution, options: ExecutionOptions) -> None:
        apply_options(new, options)
        key = options.debounce_key
        if key is not None and not self._shard.owns_debounce(key):
            raise Rejection(
                "wrong_shard",
                f"The debounce_key {quote(key, 200)} belongs on another shard than this id. Leave "
                "out the id, and one that fits is generated.",
            )

    def answer(self, stub: str, outcome: Raw) -> Outcome:
        self._require_same_shard(stub)
        prepared = self._prepared_answer
        self._prepared_answer = None
        if prepared is None:
            raise Rejection("unknown_execution", f"{quote(stub, 400)} is not the id of a stub.")
        if isinstance(prepared, Rejection):
            raise prepared
        return prepared

    def _resolve(self, function: str, params: Raw) -> tuple[Function, Params | CheckedParams]:
        """The function that a start names, and its params, checked already if they were large."""
        prepared = self._prepared_start
        self._prepared_start = None
        # `Replay` may have refused the command that was prepared, without asking for it.
        if prepared is None or prepared[0] is not params:
            found = self._find(function)
            return found, from_arguments(found, params)
        _, found, checked = prepared
        if isinstance(checked, Rejection):
            raise checked
        return found, checked

    def _require_same_shard(self, id: str) -> None:
        """Refuses an id on another shard, as an event and its effect must be committed together."""
        if not self._shard.owns(id):
            raise Rejection(
                "wrong_shard",
                f"{quote(id, 400)} is on another shard, which this code cannot reach. To start an "
                "execution, use a generated id. To answer a stub, have an activity call the API.",
            )

    def _find(self, name: str) -> Function:
        """Finds a function. Code that knew one still gets it after it was removed or retyped."""
        catalog = self._registry.catalog
        return catalog.newest(peer) if (peer := self._peers.get(name)) else catalog.find(name)
