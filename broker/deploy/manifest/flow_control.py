"""Reads the concurrency and rate limits in a manifest's `exec` table."""

from collections.abc import Sequence

from broker.catalog.definitions import Function
from broker.deploy.manifest.tables import Table
from journal.model.transitions import Rate
from stele_core.text import quote, suggest

MAX_STARTS = 1_000_000  # Redis remembers each start for as long as it counts


def read_limits(execution: Table, function: Function) -> None:
    if execution.raw("instance_limiter") != "unlimited":
        function.at_once = execution.count("instance_limiter", None, least=1)
    function.limit_key = execution.get("limit_key", str)
    function.limit_per_shard = execution.get("limit_per_shard", bool) or False
    if execution.get("rate_limit", dict) is None:
        return
    rate = execution.table("rate_limit")
    function.rate = Rate(rate.count("count", 1, least=1), rate.duration_ms("per", 1, 1, days=True))
    if not rate.data.keys() >= {"count", "per"}:
        execution.problem("rate_limit", "Give both, as in { count = 10, per.seconds = 1 }.")
    if function.rate.count > MAX_STARTS:
        rate.problem("count", f"The most is {MAX_STARTS:,}. Give fewer, over a shorter time.")


def multiplied_limits(function: Function, shard_count: int) -> list[str]:
    """Returns a problem for each limit that would apply per shard without `limit_per_shard`."""
    if shard_count == 1 or function.limit_per_shard:
        return []
    limits = {
        "instance_limiter": function.at_once,
        "rate_limit": function.rate.count if function.rate else None,
    }
    names = {key: f"exec.{key}" for key in limits}
    mend = "exec.limit_per_shard = true"
    if function.declared:
        names = {"instance_limiter": "concurrency", "rate_limit": "rate"}
        mend = "limitPerShard: true"
    return [
        f"{names[key]}: This engine has {shard_count} shards, and each counts by itself, so a "
        f"limit of {limit:,} would let {limit * shard_count:,} through. Add {mend} "
        "to set the limit for each shard, or deploy to an engine with one shard."
        for key, limit in limits.items()
        if limit
    ]


def missing_key(functions: Sequence[Function]) -> str | None:
    """Returns a problem if none of the functions has the param that their `limit_key` names."""
    key = functions[0].limit_key if functions else None
    if key is None or any(function.key_position is not None for function in functions):
        return None
    names = sorted({param.name for function in functions for param in function.params})
    hint = suggest(key, names) or f" The params are {', '.join(names) or 'none'}."
    return f"It must name a param, and there is no {quote(key)}.{hint}"
