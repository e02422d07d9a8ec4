"""What a Redis server can lose, and whether Stele should run on it."""

from typing import Any, NamedTuple

from redis.exceptions import ResponseError

from journal.connection import Server
from journal.errors import SteleError


class Durability(NamedTuple):
    version: str
    eviction: str | None  # None when the host hides it
    aof: bool
    replicas: int
    fsync: str | None

    def danger(self) -> str | None:
        if self.eviction not in ("noeviction", None):
            return (
                f"This Redis evicts keys (maxmemory-policy is {self.eviction}), which would "
                "silently destroy executions. Set maxmemory-policy to noeviction."
            )
        if not self.aof and not self.replicas:
            return (
                "This Redis has neither an append-only file nor a replica, so a restart would "
                "lose executions. Set appendonly to yes, and appendfsync to always."
            )
        return None

    def promise(self) -> str:
        if danger := self.danger():
            return danger
        hidden = (
            "" if self.eviction else " Its host hides maxmemory-policy, which must be noeviction."
        )
        if self.aof and self.fsync == "always":
            return f"Nothing is lost (appendfsync always).{hidden}"
        setting = (
            f"appendfsync {self.fsync or 'is hidden'}" if self.aof else "a replica, and no AOF"
        )
        return f"A crash of Redis may lose its last writes ({setting}).{hidden}"

    def require(self, allow_volatile: bool) -> None:
        if (danger := self.danger()) and not allow_volatile:
            raise SteleError(
                "volatile_redis", f"{danger} To accept the risk, pass --allow-volatile."
            )


async def inspect(server: Server) -> Durability:
    async def read(client: Any) -> Durability:
        await client.exists(server.address.tag)  # so that a cluster sends us to the right node
        info = await client.info()
        server.address.is_cluster |= bool(info.get("cluster_enabled"))
        try:
            fsync = (await client.config_get("appendfsync")).get("appendfsync")
        except ResponseError:  # hosted services often take CONFIG away
            fsync = None
        return Durability(
            str(info.get("redis_version", "7")),
            info.get("maxmemory_policy"),
            bool(info.get("aof_enabled")),
            info.get("connected_slaves", 0),
            fsync,
        )

    found = await server.query(read)
    if int(found.version.partition(".")[0]) < 7:
        raise SteleError(
            "old_redis",
            f"Redis at {server.address.name} is version {found.version}, and Stele needs 7.0 or "
            "later, or Valkey. Upgrade it.",
        )
    return found
