"""Writes that return only once every replica that is in step has them.

After a replica has been promoted, the old primary goes on taking writes for several seconds, and
then discards them. Its only sign is that the replica has left it. So whenever the replicas change,
or one stops answering, the writer finds out who the primary is before it acknowledges anything.
"""

import re
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from redis import exceptions

from stele_core.redis.address import Address
from stele_core.redis.connection import RawConnection
from stele_core.redis.primaries import Node, PrimaryInDoubt
from stele_core.redis.transient import is_transient

Command = tuple[object, ...]

STALL_SECONDS = 1.0  # a write stops waiting for a replica after this; far shorter than a lease
FIRST_WAIT_MS = 100  # WAIT does not return when a replica leaves, so its timeouts are short
NEXT_WAIT_MS = 10
SILENT_SECONDS = 2  # an idle replica reports every second
REPLICA_CHECK_SECONDS = 1.0  # how often a server with no replica is checked for one
REPOINT_SECONDS = 15.0  # how long a DNS name or a proxy may take to follow a failover

_OFFSET: Command = "INFO", "replication"
_STATE: Command = "INFO", "replication", "stats"
# The lag is -1 for a moment after each second begins, as Redis reads two clocks for it.
_REPLICA = re.compile(rb"\nslave\d+:ip=(.*?),port=(\d+),state=(\w+),offset=(\d+),lag=(-?\d+)")


class _Replica(NamedTuple):
    """One replica, as its primary reports it."""

    is_online: bool  # or else it is still syncing
    offset: int  # how much of the primary's stream of writes it has acknowledged
    silent_seconds: int


class _ReplicationState(NamedTuple):
    """A server's replication, as INFO gives it."""

    is_primary: bool
    history: bytes  # the replication id, which a restart or a promotion changes
    previous_history: bytes  # empty unless it took over from another
    syncs: tuple[bytes, bytes]  # these count the replicas that have ever attached
    replicas: dict[Node, _Replica]

    @classmethod
    def parse(cls, info: bytes) -> "_ReplicationState":
        replicas = {
            (host.decode(), int(port)): _Replica(state == b"online", int(offset), int(lag))
            for host, port, state, offset, lag in _REPLICA.findall(info)
        }
        previous = _field(info, b"master_replid2")
        return cls(
            is_primary=_field(info, b"role") != b"slave",
            history=_field(info, b"master_replid"),
            previous_history=previous if previous.strip(b"0") else b"",
            syncs=(_field(info, b"sync_full"), _field(info, b"sync_partial_ok")),
            replicas=replicas,
        )


class Replicas(NamedTuple):
    """How many replicas a primary has."""

    in_step: int
    expected: int  # also those that are syncing or stalled, or that only a sentinel remembers
    can_wait: bool = True  # False if the host or the ACL refuses WAIT or INFO
    doubt: str | None = None  # why the primary cannot be confirmed


class ReplicatedConnection:
    """A connection whose writes wait for the replicas.

    A replica is *in step* while it keeps up with the primary. One that stalls is not waited for
    until it has caught up. After an error, a write may or may not have been stored.
    """

    def __init__(self, address: Address, connection: RawConnection) -> None:
        self._address = address
        self._connection = connection
        self.on_replica_lost: Callable[[Node], None] | None = None
        self._is_ready = False
        self._can_wait = True
        self._confirmed: _ReplicationState | None = (
            None  # as of when the primary was last confirmed
        )
        self._in_step = set[Node]()
        self._missed: dict[Node, int] = {}  # the offset that each stalled replica must reach
        self._is_standalone = False  # a server at a fixed address, with no replica
        self._next_replica_check = 0.0
        self._promoted_since: float | None = None

    async def connect(self) -> bool:
        """Connect to the confirmed primary if need be. Returns whether it had to."""
        if self._is_ready and self._connection.is_connected:
            return False
        self._is_ready = False
        try:
            await self._check_new_connection()
        except BaseException:
            await self._connection.close()
            raise
        self._is_ready = True
        return True

    async def write(
        self, commands: list[Command], matters: Callable[[list[Any]], object] = bool
    ) -> list[Any]:
        """Send commands, and return their replies once the replicas that are in step have them.

        `matters` is given the replies. If it returns false, the replicas are not waited for.
        """
        await self.connect()
        if not self._can_wait or (self._is_standalone and monotonic() < self._next_replica_check):
            return await self._connection.call_each(commands)
        try:
            if self._is_standalone:
                return await self._write_and_check_for_replicas(commands)
            wait = "WAIT", len(self._in_step), FIRST_WAIT_MS
            *replies, written, _, info = await self._connection.call_each(
                [*commands, _OFFSET, wait, _STATE]
            )
            if matters(replies):
                await self._replicate(_offset(written), _ReplicationState.parse(info))
        except exceptions.NoScriptError:
            raise
        except BaseException:
            await (
                self._connection.close()
            )  # so that the next write begins by confirming the primary
            raise
        return replies

    async def read(self, *command: object) -> Any:
        await self.connect()
        return await self._connection.call(*command)

    async def count_replicas(self) -> Replicas:
        """Count the replicas. This writes nothing, so it also works during a failover."""
        if (state := await self._probe()) is None:
            return Replicas(0, 0, can_wait=False)
        self._in_step = {
            node for node, replica in state.replicas.items() if _is_responsive(replica)
        }
        offset = _offset(await self._connection.call(*_OFFSET))
        state = await self._await_replicas(offset, state)
        in_step = sum(_has_offset(state, node, offset) for node in self._in_step)
        expected = len(state.replicas)
        if self._address.sentinels:
            expected = max(expected, await self._address.sentinels.count_replicas())
        try:
            await self._confirm(state, in_step)
        except PrimaryInDoubt as doubt:
            return Replicas(in_step, expected, doubt=str(doubt))
        return Replicas(in_step, expected)

    async def close(self) -> None:
        await self._connection.close()

    async def _check_new_connection(self) -> None:
        state = await self._probe()
        self._can_wait = state is not None
        if state is None:
            self._address.note_history(None)
        elif state.is_primary:  # a replica refuses the write, or redirects it
            if self._confirmed is not None and self._confirmed.history != state.history:
                self._confirmed = None
                self._missed.clear()
            self._in_step.clear()
            self._add_caught_up_replicas(state)
            await self._confirm(state, len(self._in_step))
            self._address.note_history(state.history, self._connection.connection)

    async def _probe(self) -> _ReplicationState | None:
        """Return the server's state, or None if it refuses INFO or WAIT."""
        try:
            state = _ReplicationState.parse(await self._connection.call(*_STATE))
            if state.is_primary and (state.replicas or self._address.can_move):
                await self._connection.call("WAIT", 0, 1)
        except exceptions.ResponseError as error:
            # Where a failover is to be expected, missing rights must not pass in silence.
            lacks_rights = isinstance(error, exceptions.NoPermissionError)
            if is_transient(error) or (lacks_rights and self._address.can_move):
                raise
            return None
        return state

    async def _write_and_check_for_replicas(self, commands: list[Command]) -> list[Any]:
        """Write to a server that had no replica, and ask in the same trip if it has one now."""
        *replies, info = await self._connection.call_each([*commands, _STATE])
        self._next_replica_check = monotonic() + REPLICA_CHECK_SECONDS
        state = _ReplicationState.parse(info)
        if state.replicas:
            self._can_wait = await self._probe() is not None
        if self._can_wait:
            await self._replicate(_offset(info), state)
        return replies

    async def _replicate(self, offset: int, state: _ReplicationState) -> None:
        self._add_caught_up_replicas(state)
        state = await self._await_replicas(offset, state)
        if not state.is_primary:
            raise PrimaryInDoubt("the server has become a replica")
        lost = {node for node in self._in_step if not _has_offset(state, node, offset)}
        before = self._confirmed
        if before is not None and before.history != state.history:
            if state.previous_history:  # a proxy has put another server behind this connection
                raise PrimaryInDoubt("another server has become the primary")
            # Redis also takes a new id when its first replica attaches, and has lost nothing.
            self._address.rename_history(before.history, state.history)
        if lost or before is None or _topology(before) != _topology(state):
            await self._confirm(state, len(self._in_step - lost))
        for node in lost:
            self._in_step.remove(node)
            self._missed[node] = offset
            if self.on_replica_lost is not None:
                self.on_replica_lost(node)

    async def _await_replicas(self, offset: int, state: _ReplicationState) -> _ReplicationState:
        """Returns the state once each replica in step has the offset, has left or has stalled.

        This goes by offsets, since WAIT says neither which replicas answered, nor anything about
        what an earlier connection wrote.
        """
        deadline = monotonic() + STALL_SECONDS
        while state.is_primary and monotonic() < deadline:
            attached = self._in_step & state.replicas.keys()
            if all(_has_offset(state, node, offset) for node in attached):
                break
            # Waiting for more replicas than exist makes the primary ask each for its offset.
            wait = "WAIT", len(state.replicas) + 1, NEXT_WAIT_MS
            state = _ReplicationState.parse((await self._connection.call_each([wait, _STATE]))[1])
        return state

    def _add_caught_up_replicas(self, state: _ReplicationState) -> None:
        """Count as in step each replica that has synced, or has caught up after a stall."""
        for node, replica in state.replicas.items():
            if _is_responsive(replica) and replica.offset >= self._missed.get(node, 0):
                self._missed.pop(node, None)
                self._in_step.add(node)

    async def _confirm(self, state: _ReplicationState, replicas_in_step: int) -> None:
        """Raises unless the server that gave this state is still the primary."""
        if self._address.can_move:
            await self._address.confirm(self._connection.connection, replicas_in_step)
        elif self._confirmed is not None:
            departed = self._confirmed.replicas.keys() - state.replicas.keys()
            await self._confirm_fixed_address(state, departed)
        self._confirmed = state
        self._is_standalone = not (state.replicas or self._address.can_move)
        self._next_replica_check = monotonic() + REPLICA_CHECK_SECONDS

    async def _confirm_fixed_address(self, state: _ReplicationState, departed: set[Node]) -> None:
        """Confirm a primary that has no sentinels, but may be behind a DNS name or a proxy."""
        if not departed:
            return
        current = await self._address.ask(None, [_STATE])
        if current and _ReplicationState.parse(current[0]).history != state.history:
            raise PrimaryInDoubt("the address now leads to another server")
        for node in departed:
            reply = await self._address.ask(node, [_STATE])
            replica = _ReplicationState.parse(reply[0]) if reply else None
            if replica and replica.is_primary and replica.previous_history == state.history:
                self._promoted_since = self._promoted_since or monotonic()
                # If the address stays, an operator has only detached the replica.
                if monotonic() - self._promoted_since < REPOINT_SECONDS:
                    raise PrimaryInDoubt("its replica has been promoted")
        self._promoted_since = None


def _is_responsive(replica: _Replica) -> bool:
    return replica.is_online and replica.silent_seconds <= SILENT_SECONDS


def _has_offset(state: _ReplicationState, node: Node, offset: int) -> bool:
    return node in state.replicas and state.replicas[node].offset >= offset


def _topology(state: _ReplicationState) -> tuple[object, ...]:
    return state.history, state.syncs, state.replicas.keys()


def _offset(info: bytes) -> int:
    return int(_field(info, b"master_repl_offset") or 0)


def _field(info: bytes, name: bytes) -> bytes:
    return info.partition(b"\n%b:" % name)[2].partition(b"\r")[0]
