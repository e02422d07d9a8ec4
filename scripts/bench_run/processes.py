"""Workloads that run BPMN processes."""

import asyncio
import statistics
import time
from itertools import pairwise
from pathlib import Path

from broker.catalog.registry import Registry
from broker.processes.instances import ProcessMessage, ProcessService
from journal.journal import open_journal
from scripts.bench_run.harness import ADD, KEYS, connect, require, stele, wait_for
from stele.client.redis_url import find_url

RUNS = 3000
TASKS = 10
WAITS = 100_000
MESSAGES = 200

PAID = (
    '<message id="paid" name="paid"><extensionElements>'
    '<zeebe:subscription correlationKey="=order"/></extensionElements></message>'
)


def deploy(id, nodes, declarations=""):
    """Deploys a process that goes through these nodes, which are given by id, in order."""
    flows = (
        f'<sequenceFlow id="to-{target}" sourceRef="{source}" targetRef="{target}"/>'
        for source, target in pairwise(["start", *nodes])
    )
    path = Path("diagrams", f"{id}.bpmn")
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        '<definitions xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL" '
        f'xmlns:zeebe="http://camunda.org/schema/zeebe/1.0">{declarations}<process id="{id}">'
        f'<startEvent id="start"/>{"".join(nodes.values())}{"".join(flows)}</process></definitions>'
    )
    stele("deploy", path)


def chain_of_tasks(client, _worker):
    task = (
        '<serviceTask id="add{}"><extensionElements>'
        f'<zeebe:taskDefinition type="{ADD}"/>'
        '<zeebe:ioMapping><zeebe:output source="=result" target="a"/></zeebe:ioMapping>'
        "</extensionElements></serviceTask>"
    )
    deploy("chain", {f"add{number}": task.format(number) for number in range(TASKS)})

    def timed(count):
        began = time.perf_counter()
        runs = client.submit_many("process:chain", [{"a": a, "b": 1} for a in range(count)])
        sums = [run.result()["a"] for run in runs]
        seconds = time.perf_counter() - began
        require(sums == list(range(TASKS, count + TASKS)), "A process gave a wrong value.")
        return seconds

    timed(RUNS // 10)  # to warm up
    return {"steps a second": RUNS * TASKS / timed(RUNS)}


def message_among_waits(client, _worker):
    deploy("waiter", {"wait": '<receiveTask id="wait" messageRef="paid"/>'}, PAID)
    orders = [{"order": order} for order in range(WAITS)]
    runs = client.submit_many("process:waiter", orders)
    with connect() as server:
        wait_for(lambda: server.zcard(KEYS.subscriptions) == WAITS)

    async def measure():
        samples = []
        async with open_journal(find_url(None)) as journal:
            service = ProcessService(journal, Registry(journal))
            for order in range(0, WAITS, WAITS // MESSAGES):
                await asyncio.sleep(0.01)
                began = time.perf_counter()
                id = await service.send_message(ProcessMessage("paid", correlation_key=str(order)))
                samples.append(time.perf_counter() - began)
                require(id == runs[order].id, "A message reached the wrong run.")
        return {"ms": 1000 * statistics.median(samples)}

    return asyncio.run(measure())


WORKLOADS = {"process": chain_of_tasks}
SLOW_WORKLOADS = {"correlate": message_among_waits}
