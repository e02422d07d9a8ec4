"""Takes the state, items and tags that a guest publishes, and checks them against the limits."""

import asyncio
from collections import deque
from collections.abc import Callable

import msgspec

from broker.catalog.settings import Settings
from journal.model.transitions import Append, AppendVerdict, Lease, Publication
from journal.shard import Shard
from stele_core.apps import turns
from stele_core.execution_options import MAX_TAGS, InvalidOption, check_tags
from workers.replay.errors import FatalError

ITEM_BYTES = 40  # what an item counts for, besides its value
ITEMS_AT_ONCE = 1000
BYTES_AT_ONCE = 1 << 20
MAX_TURN_ITEMS = 10_000  # a workflow's items between two events are stored in one step
MAX_TURN_BYTES = 64 << 20
MAX_UNSENT_TAGS = 4 * MAX_TAGS  # more than fit, so that Redis logs that the limit was passed


def size_problem(op: str, size: int, settings: Settings) -> str | None:
    """Returns why the value of a `state` or an `emit` is refused, if it is."""
    if size <= settings.value_limit:
        return None
    return settings.excess("The state is" if op == "state" else "The item is", size, "value_limit")


def _merge_tags(unsent: dict[str, str], added: dict[str, str]) -> None:
    for name, value in added.items():
        if name in unsent or len(unsent) < MAX_UNSENT_TAGS:
            unsent[name] = value


class AttemptPublisher:
    """Stores an activity's state and items as they come, one commit at a time.

    The activity never waits. If it gets further ahead of Redis than a stream can hold, the oldest
    unsent items are dropped, as the stream itself would drop them.
    """

    def __init__(
        self, shard: Shard, lease: Lease, settings: Settings, redact: Callable[[bytes], bytes]
    ) -> None:
        self._shard = shard
        self._lease = lease
        self._settings = settings
        self._redact = redact
        self._state: str | None = None
        self._tags: dict[str, str] = {}
        self._items: deque[str] = deque()
        self._bytes = 0
        self._dropped = 0
        self._is_sending = False
        self._starts_over = True

    def publish(self, op: str, body: bytes) -> str | None:
        """Takes the body of a `state`, `emit` or `tags` call. Returns why it is refused, if so."""
        if problem := size_problem(op, len(body), self._settings):
            return problem
        msgspec.json.decode(body, type=msgspec.Raw)  # raises unless it is one JSON value
        value = self._redact(body).decode(errors="replace")
        if op == "state":
            self._state = value
        elif op == "tags":
            try:
                _merge_tags(self._tags, check_tags(msgspec.json.decode(value)))
            except InvalidOption as error:
                return str(error)
        else:
            self._add_item(value)
        if not self._is_sending:
            self._is_sending = True
            asyncio.get_running_loop().call_soon(self._send_next)
        return None

    def flush(self) -> None:
        """Queues all that is unsent, so that it is stored before the attempt's end."""
        while step := self._take():
            self._shard.post(step)

    def start_over(self) -> None:
        """Notes that the activity's code begins again, under the same lease."""
        self.flush()
        self._starts_over = True

    def _add_item(self, value: str) -> None:
        self._items.append(value)
        self._bytes += len(value) + ITEM_BYTES
        while (
            self._bytes > max(self._settings.stream_limit, BYTES_AT_ONCE) and len(self._items) > 1
        ):
            self._pop_item()
            self._dropped += 1

    def _pop_item(self) -> str:
        value = self._items.popleft()
        self._bytes -= len(value) + ITEM_BYTES
        return value

    def _send_next(self) -> None:
        if step := self._take():
            self._shard.send(step).add_done_callback(self._on_stored)
        else:
            self._is_sending = False

    def _on_stored(self, verdict: asyncio.Future[AppendVerdict]) -> None:
        self._send_next()
        verdict.result()  # so that a fault is logged

    def _take(self) -> Append | None:
        if self._state is None and not self._items and not self._tags:
            return None
        items: list[str] = []
        bytes_left = self._bytes - BYTES_AT_ONCE
        while self._items and len(items) < ITEMS_AT_ONCE and self._bytes > bytes_left:
            items.append(self._pop_item())
        publication = Publication(self._lease.attempt, self._state, items or None, self._dropped)
        publication.tags = list(self._tags.items()) or None
        if items:
            publication.starts_over = self._starts_over
            self._starts_over = False
        self._tags = {}
        self._state = None
        self._dropped = 0
        return Append(id=self._lease.id, token=self._lease.token, publication=publication)


class TurnPublication:
    """What a workflow has published since its last event.

    It is stored with the next event, or with the run's end. Replay is silent up to its last event,
    so each item is stored exactly once.
    """

    def __init__(self) -> None:
        self.state: str | None = None
        self.tags: dict[str, str] = {}
        self.items: list[str] = []
        self.size = 0  # of the items

    def add(self, operation: turns.State | turns.Emit | turns.Tags, settings: Settings) -> None:
        """Ends the workflow if it passes a limit, as no replay could repeat a catchable error."""
        if isinstance(operation, turns.Tags):
            try:
                _merge_tags(self.tags, check_tags(operation.tags))
            except InvalidOption as error:
                raise FatalError(str(error)) from None
            return
        op = "state" if isinstance(operation, turns.State) else "emit"
        if problem := size_problem(op, len(operation.value), settings):
            raise FatalError(problem)
        value = bytes(operation.value).decode(errors="replace")
        if op == "state":
            self.state = value
            return
        if len(self.items) == MAX_TURN_ITEMS or self.size + len(value) > MAX_TURN_BYTES:
            raise FatalError(
                f"A workflow may emit {MAX_TURN_ITEMS:,} items, and {MAX_TURN_BYTES >> 20} MiB, "
                "without waiting for anything. Emit these from an activity, or sleep between them."
            )
        self.items.append(value)
        self.size += len(value)

    def merged_into(self, publication: Publication) -> Publication:
        publication.state = self.state or publication.state
        publication.items = [*(publication.items or ()), *self.items] or None
        if self.tags:
            tags = dict(publication.tags or ())
            _merge_tags(tags, self.tags)
            publication.tags = list(tags.items())
        return publication
