"""Reads a BPMN file into the functions, files and schedules that deploy its processes."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

import msgspec

from broker.catalog.changes import CatalogChange
from broker.catalog.definitions import (
    PROCESS,
    TOPIC,
    TOPIC_NAME,
    TOPIC_NAME_RULE,
    Code,
    CronSchedule,
    Function,
    ProcessInfo,
    function_of_object,
)
from broker.deploy.bpmn import timers
from broker.deploy.bpmn.compiler import compile_processes, index_ids
from broker.deploy.bpmn.document import MAX_FILE_SIZE, Element, parse_document
from broker.deploy.bpmn.drawing import draw
from broker.deploy.bpmn.graph import Node, Process
from broker.deploy.bpmn.report import Report
from broker.deploy.bpmn.scripts import find_syntax_error
from broker.processes.variables import START
from broker.types.names import parse_name, snake
from sandbox.loader import Sandbox
from stele_core.text import quote, suggest

GRAPH_FILE = "process.json"
DIAGRAM_FILE = "diagram.json"

_PYTHON_FUNCTION = re.compile(r"([\w-]+)\.[\w-]+")


class CompiledProcess(NamedTuple):
    """A process that is ready to store."""

    function: Function
    place: str
    topics: dict[str, Function]  # the functions of its external tasks, by name
    calls: set[str]  # the other functions that its tasks call
    children: dict[str, str]  # the id of each process that it calls -> the place of a call
    schedules: list[CronSchedule]
    sources: dict[str, bytes]  # by digest


class DiagramReader:
    """Reads one file. A task's topic may name any function that `change` has."""

    def __init__(self, path: Path, change: CatalogChange, sandbox: Sandbox) -> None:
        self.report = Report(str(path))
        self._path = path
        self._functions = change.functions
        self._python_apps = change.apps
        self._sandbox = sandbox
        self._by_id: dict[str, Element] = {}

    async def read(self) -> list[CompiledProcess]:
        """Returns the file's executable processes. They are valid if `report` has no problems."""
        with self._path.open("rb") as file:
            data = file.read(MAX_FILE_SIZE + 1)
        try:
            root = parse_document(data)
        except ValueError as error:
            self.report.problems.append(f"{self._path} {error}")
            return []
        self._by_id = index_ids(root, self.report)
        processes = compile_processes(root, self._by_id, self.report)
        for process in processes:
            await self._check_scripts(process)
        return [self._package(process, root) for process in processes if process.id]

    async def _check_scripts(self, process: Process) -> None:
        for node in process.nodes.values():
            code = node.script and node.script.javascript
            if code and (error := await find_syntax_error(code, self._sandbox)):
                message = f"Its script is not valid JavaScript: {quote(error, 200)}. Correct it."
                self.report.refuse(self._by_id[node.id], message)

    def _package(self, process: Process, root: Element) -> CompiledProcess:
        info = ProcessInfo(id=process.id, file=self._path.name)
        function = function_of_object(PROCESS + process.id, "workflow", "variables")
        function.process = info
        function.pinned = True
        function.on_cancel = "throw"
        place = self.report.place(self._by_id[process.id])
        compiled = CompiledProcess(function, place, {}, set(), {}, [], {})
        for node in process.nodes.values():
            if node.topic is not None:
                self._bind_topic(node, node.topic, compiled)
            if node.call and node.call.process.tree.op == "literal":
                called = str(node.call.process.tree.value)
                compiled.children[called] = self.report.place(self._by_id[node.id])
        for id in process.starts:
            _add_start(process.nodes[id], info, compiled)
        if self.report.problems:
            return compiled
        files = {GRAPH_FILE: process, DIAGRAM_FILE: draw(process, root, self._by_id)}
        function.code = Code(entry=GRAPH_FILE, files={})
        for name, content in files.items():
            stored = msgspec.json.encode(content)
            digest = hashlib.sha256(stored).hexdigest()
            compiled.sources[digest] = stored
            function.code.files[name] = digest
        return compiled

    def _bind_topic(self, node: Node, topic: str, compiled: CompiledProcess) -> None:
        """Decides which function a task calls."""
        element = self._by_id[node.id]
        called = self._functions.get(topic)
        if called and called.is_published and called.kind != "webhook":
            node.function = topic
            if not called.takes_input:
                node.params = [snake(param.name) for param in called.params]
            if node.retries is not None:
                self.report.warn(element, f"Stele ignores its retries, as {topic} has its own.")
            compiled.calls.add(topic)
        elif called or parse_name(topic):
            hint = suggest(topic, self._functions.keys() - {topic}) or " Deploy that first."
            self.report.refuse(element, f"No function {quote(topic, 200)} can be called.{hint}")
        elif not TOPIC_NAME.fullmatch(topic):
            message = f"Its topic is {quote(topic)}. Give it one of {TOPIC_NAME_RULE}."
            self.report.refuse(element, message)
        else:
            node.function = TOPIC + topic
            function = function_of_object(node.function, "external", "variables")
            function.is_implicit = True
            function.max_retries = node.retries or 0
            shared = compiled.topics.setdefault(function.name, function)
            if shared.max_retries != function.max_retries:
                shared.max_retries = max(shared.max_retries, function.max_retries)
                message = "The tasks of its topic differ in retries, and all get the highest."
                self.report.warn(element, message)
            if "." in topic and node.function not in self._functions:
                self._check_undeclared_topic(element, topic)

    def _check_undeclared_topic(self, element: Element, topic: str) -> None:
        """Reports a topic that may be meant for a function, as no worker would then fetch it."""
        hint = suggest(topic, self._functions)
        match = _PYTHON_FUNCTION.fullmatch(topic)
        advice = (
            " If it is a Python function, start its worker and deploy again. Otherwise declare it "
            "as an [[external_task]] in a manifest."
        )
        if match and match[1] in self._python_apps:
            problem = f"The Python app {quote(match[1])} has no function {quote(topic, 200)}."
            self.report.refuse(element, problem + (hint or advice))
        elif match or hint:
            problem = "Its topic names no function, so it is external."
            self.report.warn(element, problem + (hint or advice))


def _add_start(node: Node, info: ProcessInfo, compiled: CompiledProcess) -> None:
    if (event := node.event) is None:
        return
    if event.kind == "message" and event.name:
        info.message_starts[event.name] = node.id
    elif event.kind == "signal" and event.name:
        info.signal_starts[event.name] = node.id
    elif event.time:
        cycle = str(event.time.tree.value)
        schedule = CronSchedule(
            name=_schedule_name(info.id, node.id),
            function=compiled.function.name,
            cron=cycle,
            dialect=timers.cron_dialect(cycle),
            params=msgspec.json.encode({START: node.id}).decode(),
            overlap=True,  # in BPMN, every tick starts an instance
        )
        info.timer_starts[schedule.name] = node.id
        compiled.schedules.append(schedule)


def _schedule_name(process_id: str, node_id: str) -> str:
    """Returns "<process>.<start event>", with a digest if that is not a valid name."""
    name = f"{process_id}.{node_id}"
    safe = re.sub(r"[^A-Za-z0-9_.-]", "_", name)[:140]
    return name if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
