"""What a Redis server can lose, and whether Stele should run on it."""

from typing import Any, NamedTuple

from journal.redis.server import RedisServer, if_allowed
from stele_core.errors import SteleError
from stele_core.redis.replication import Replicas

NOTHING_IS_LOST = "Nothing is lost (appendfsync always)."


class Durability(NamedTuple):
    """A server's settings and state. Each is None if its host hides it."""

    product: str  # Redis or Valkey
    version: str | None
    eviction: str | None
    aof: bool | None
    is_writing_first_aof: bool
    fsync: str | None
    skips_fsync_in_rewrites: bool | None
    replicas: int
    had_replica: bool  # within its repl-backlog-ttl, or it was one itself

    def danger(self) -> str | None:
        """Why a worker should refuse this server, if it should."""
        if self.eviction not in ("noeviction", None):
            return (
                f"This Redis evicts keys (maxmemory-policy is {self.eviction}), which would "
                "silently destroy executions. Set maxmemory-policy to noeviction."
            )
        # After a failover the new primary has no replica for a while, and work must go on.
        if self.aof is False and not self.replicas and not self.had_replica:
            return (
                "This Redis has neither an append-only file nor a replica, so a restart would "
                "lose executions. Set appendonly to yes, and appendfsync to always."
            )
        return None

    def promise(self, replicas: Replicas | None = None) -> str:
        """What can be lost, in sentences. `replicas` adds what a failover would lose now."""
        if danger := self.danger():
            return danger
        risks = [self._crash_risk(), replicas and self._failover_risk(replicas)]
        if self.eviction is None:
            risks.append("Its host hides maxmemory-policy, which must be noeviction.")
        return " ".join(filter(None, risks)) or NOTHING_IS_LOST

    def require(self, allow_volatile: bool) -> None:
        if (danger := self.danger()) and not allow_volatile:
            raise SteleError(
                "volatile_redis", f"{danger} To accept the risk, pass --allow-volatile."
            )

    def _crash_risk(self) -> str | None:
        if self.aof is False and not self.replicas:
            return "A crash of Redis would lose executions, as it has no AOF and no replica now."
        if self.aof is False:
            cause = "a replica, and no AOF"
        elif self.aof is None:
            cause = "appendonly is hidden"
        elif self.is_writing_first_aof:
            cause = "its first AOF is not complete"
        elif self.fsync != "always":
            cause = f"appendfsync {self.fsync or 'is hidden'}"
        elif self.skips_fsync_in_rewrites is None:
            cause = "no-appendfsync-on-rewrite is hidden"
        elif self.skips_fsync_in_rewrites:
            cause = "no-appendfsync-on-rewrite yes"
        else:
            return None
        return f"A crash of Redis may lose its last writes ({cause})."

    def _failover_risk(self, replicas: Replicas) -> str | None:
        if not replicas.can_wait:
            return "A failover may lose its last writes, as this Redis refuses WAIT or INFO."
        if replicas.doubt:
            return f"Commits are held until the primary is confirmed ({replicas.doubt})."
        if replicas.in_step == 0 and replicas.expected:
            return (
                "No replica is in step, so commits go on with the primary alone, and a failover "
                "would lose them."
            )
        if replicas.in_step < replicas.expected:
            return (
                f"Commits go on with {replicas.in_step} of {replicas.expected} replicas, and a "
                "failover to one that is out of step would lose them."
            )
        if replicas.in_step == 0 and self.had_replica:
            return (
                "It lately had a replica (or a backup), and has none now, so commits go on with "
                "the primary alone, and a failover would lose them."
            )
        return None


async def inspect(server: RedisServer) -> Durability:
    """Reads a server's settings and state, and raises if it is too old."""

    async def read(client: Any) -> Durability:
        await client.exists(server.address.tag)  # so that a cluster sends us to the right node
        info = await if_allowed(client.info()) or {}
        server.address.is_cluster |= bool(info.get("cluster_enabled"))
        config = await if_allowed(client.config_get("*appendfsync*")) or {}
        return _durability(info, config)

    found = await server.query(read)
    if found.version and int(found.version.partition(".")[0]) < 7:
        raise SteleError(
            "old_redis",
            f"Redis at {server.address.name} is version {found.version}, and Stele needs 7.0 or "
            "later, or Valkey. Upgrade it.",
        )
    return found


async def current_promise(servers: list[RedisServer]) -> str:
    """What the engine can lose as of now, naming the shards if they differ."""
    shards: dict[str, list[str]] = {}
    for server in servers:
        durability = await inspect(server)
        promise = durability.promise(await server.count_replicas())
        shards.setdefault(promise, []).append(server.address.tag)
    if len(shards) == 1:
        return next(iter(shards))
    shards.pop(NOTHING_IS_LOST, None)
    return " ".join(f"On {', '.join(tags)}: {promise}" for promise, tags in shards.items())


def _durability(info: dict[str, Any], config: dict[str, str]) -> Durability:
    # Valkey also gives a redis_version, which is always 7.2.4.
    version = info.get("valkey_version") or info.get("redis_version")
    skips_fsync = config.get("no-appendfsync-on-rewrite")
    is_rewrite_unfinished = (
        info.get("aof_rewrite_in_progress")
        or info.get("aof_rewrite_scheduled")
        or info.get("aof_last_bgrewrite_status") == "err"
    )
    return Durability(
        product="Valkey" if "valkey_version" in info else "Redis",
        version=None if version is None else str(version),
        eviction=info.get("maxmemory_policy"),
        aof=bool(info["aof_enabled"]) if "aof_enabled" in info else None,
        is_writing_first_aof=bool(is_rewrite_unfinished) and info.get("aof_base_size") == 0,
        fsync=config.get("appendfsync"),
        skips_fsync_in_rewrites=None if skips_fsync is None else skips_fsync == "yes",
        replicas=info.get("connected_slaves", 0),
        had_replica=bool(info.get("repl_backlog_active")) or info.get("second_repl_offset", -1) > 0,
    )
