"""Generates workflows that use every form of asyncio, as data, and runs them."""

import asyncio
import contextlib
import random
import time
import uuid

LEAVES = "step", "step", "fail", "sleep", "yield", "draw"
FORMS = (
    *("sequence", "gather", "gather_all", "wait", "race", "wait_for", "timeout", "as_completed"),
    *("group", "shield", "lock", "semaphore", "event", "condition", "queue", "cancel", "cleanup"),
)


def generate(rng, depth=3):
    """Returns a tree of [form, duration, children]."""
    duration = rng.choice([1, 1, 2, 3, 5])
    if depth == 0 or rng.random() < 0.15:
        return [rng.choice(LEAVES), duration, []]
    return [
        rng.choice(FORMS),
        duration,
        [generate(rng, depth - 1) for _ in range(rng.randint(2, 3))],
    ]


class Program:
    """Runs a tree. Each call's name holds what has happened so far, so any new order shows."""

    def __init__(self, work, unit=1):
        self.work = work
        self.unit = unit  # in seconds
        self.trace = []

    async def main(self, tree):
        with contextlib.suppress(asyncio.CancelledError):
            await self.caught(tree, "0")
        await self.call("last", 1)
        return self.trace

    async def call(self, path, duration, fails=False):
        name = f"{path} after {len(self.trace)} {self.trace[-1:]}"[:60]
        await self.work(name, duration * self.unit, fails)

    async def caught(self, node, path):
        try:
            await self.run(node, path)
        except Exception as error:
            self.trace.append(f"{path} {type(error).__name__}")

    async def run(self, node, path):
        form, duration, nodes = node
        children = [(child, f"{path}.{index}") for index, child in enumerate(nodes)]
        await getattr(self, f"do_{form}")(path, duration, children)
        self.trace.append(path)
        return path

    def tasks(self, children):
        return [asyncio.create_task(self.caught(*child)) for child in children]

    async def do_step(self, path, duration, _):
        await self.call(path, duration)

    async def do_fail(self, path, duration, _):
        await self.call(path, duration, fails=True)

    async def do_sleep(self, path, duration, _):
        await asyncio.sleep(duration * self.unit)

    async def do_yield(self, path, duration, _):
        for _ in range(duration):
            await asyncio.sleep(0)

    async def do_draw(self, path, duration, _):
        await self.call(f"{uuid.uuid4().hex[:6]} {random.randrange(999)} {time.time()}", duration)

    async def do_sequence(self, path, duration, children):
        for child in children:
            await self.run(*child)

    async def do_gather(self, path, duration, children):
        await asyncio.gather(*(self.run(*child) for child in children))

    async def do_gather_all(self, path, duration, children):
        await asyncio.gather(*(self.run(*child) for child in children), return_exceptions=True)

    async def do_wait(self, path, duration, children):
        done, pending = await asyncio.wait(set(self.tasks(children)), timeout=duration * self.unit)
        self.trace += [task.get_name() for task in done | pending]

    async def do_race(self, path, duration, children):
        _, pending = await asyncio.wait(self.tasks(children), return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()

    async def do_wait_for(self, path, duration, children):
        await asyncio.wait_for(self.do_sequence(path, 0, children), duration * self.unit)

    async def do_timeout(self, path, duration, children):
        async with asyncio.timeout(duration * self.unit):
            await self.do_gather(path, 0, children)

    async def do_as_completed(self, path, duration, children):
        for next_done in asyncio.as_completed([self.run(*child) for child in children]):
            self.trace.append(await next_done)

    async def do_group(self, path, duration, children):
        async with asyncio.TaskGroup() as group:
            for child in children:
                group.create_task(self.run(*child))

    async def do_shield(self, path, duration, children):
        shielded = asyncio.shield(self.do_sequence(path, 0, children))
        await asyncio.wait_for(shielded, duration * self.unit)

    async def do_lock(self, path, duration, children):
        await self.limit(asyncio.Lock(), children)

    async def do_semaphore(self, path, duration, children):
        await self.limit(asyncio.Semaphore(2), children)

    async def limit(self, limiter, children):
        async def limited(child):
            async with limiter:
                await self.run(*child)

        await asyncio.gather(*map(limited, children))

    async def do_event(self, path, duration, children):
        event = asyncio.Event()

        async def follow(child):
            await event.wait()
            await self.run(*child)

        asyncio.get_running_loop().call_later(duration * self.unit, event.set)
        await asyncio.gather(*map(follow, children))

    async def do_condition(self, path, duration, children):
        condition = asyncio.Condition()
        waiting = list(children)

        async def last_first(child):
            async with condition:
                await condition.wait_for(lambda: waiting[-1] is child)
                await self.caught(*waiting.pop())
                condition.notify_all()

        await asyncio.gather(*map(last_first, children))

    async def do_queue(self, path, duration, children):
        queue = asyncio.Queue(1)

        async def consume():
            while True:
                await self.caught(*await queue.get())
                queue.task_done()

        consumers = [asyncio.create_task(consume()) for _ in range(2)]
        try:
            for child in children:
                await queue.put(child)
            await queue.join()
        finally:
            for consumer in consumers:
                consumer.cancel()

    async def do_cancel(self, path, duration, children):
        tasks = self.tasks(children)
        await asyncio.sleep(duration * self.unit)
        tasks[0].cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def do_cleanup(self, path, duration, children):
        try:
            await self.run(*children[0])
        finally:
            await self.run(*children[1])
