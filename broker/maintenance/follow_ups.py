"""Continues work that was too large for one transition, such as cancelling a wide tree."""

import asyncio

from journal.model.transitions import FollowUp
from journal.shard import Shard


async def run_follow_ups(shard: Shard, waiting: asyncio.Event) -> None:
    """Each time `waiting` is set, work through the shard's follow-ups page by page."""
    while await waiting.wait():
        waiting.clear()
        while await shard.send(FollowUp()) == "more":
            pass
