"""What a running workflow is told about the present: the time, and what it may call."""

from msgspec import Raw

from broker.admission import admit, admit_root, from_arguments
from broker.functions import Function
from broker.outcomes import check_answer
from broker.rejection import Rejection
from broker.wording import quote
from journal.events import Outcome
from journal.transitions import New
from workers.workshop import Workshop


class LiveWorld:
    def __init__(self, shop: Workshop, peers: dict[str, Function]) -> None:
        self._registry, self._read, self._peers = shop.registry, shop.journal.read, peers
        self._journal, self.now, self.new_id = shop.journal, shop.journal.now, shop.journal.new_id
        self._stub: Function | None = None

    def knows(self, function: str) -> bool:
        return function in self._peers or function in self._registry.catalog.functions

    async def find_stub(self, id: str) -> None:
        """Call before `answer`, which cannot wait for Redis."""
        found = await self._read.execution(id)
        self._stub = None
        if found is not None and found.kind == "stub":
            self._stub = await self._registry.function(found.name, found.version)

    def child(self, id: str, function: str, params: Raw) -> New:
        found = self._find(function)
        return admit(self._registry.catalog, found, id, from_arguments(found, params))

    def root(self, id: str, function: str, params: Raw, start_at: int) -> New:
        self._require_near(id)
        found = self._find(function)
        return admit_root(
            self._registry.catalog, found, id, from_arguments(found, params), start_at
        )

    def answer(self, stub: str, outcome: Raw) -> Outcome:
        self._require_near(stub)
        if self._stub is None:
            raise Rejection("unknown_execution", f"{quote(stub, 400)} is not the id of a stub.")
        return check_answer(self._stub, outcome, self._registry.catalog.settings)

    def _require_near(self, id: str) -> None:
        """A step and its effect are stored at once, which can be done only within one shard."""
        if self._journal.of(id) is not self._journal:
            raise Rejection(
                "wrong_shard",
                f"{quote(id, 400)} is on another shard, which this code cannot reach. To start an "
                "execution, use a generated id. To answer a stub, have an activity call the API.",
            )

    def _find(self, name: str) -> Function:
        """A function that was since removed or retyped is still there for code that knew it."""
        catalog = self._registry.catalog
        return catalog.newest(peer) if (peer := self._peers.get(name)) else catalog.find(name)
