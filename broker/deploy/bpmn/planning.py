"""Applies the deploy of BPMN files to a change of the catalog.

Each process is a deployment of its own, so one file can be deployed without its neighbours. That
deployment also defines the process's topics, so its runs can use them whatever is deployed later.
"""

from collections.abc import Callable
from pathlib import Path

from broker.catalog.changes import CatalogChange
from broker.catalog.definitions import PROCESS, Deployment, Function
from broker.catalog.registry import Registry
from broker.deploy.bpmn.reader import CompiledProcess, DiagramReader
from broker.deploy.manifest.tables import DeployError
from broker.schedules.service import check_schedule
from sandbox.loader import Sandbox
from stele_core.text import quote, suggest

SUFFIXES = ".bpmn", ".bpmn2", ".bpmn20.xml", ".bpmn.xml"


def locate_diagrams(path: Path) -> list[Path]:
    """Returns the BPMN file that a path names, or those directly in the folder that it names."""
    if not path.is_dir():
        return [path] if _is_diagram(path) else []
    return sorted(file for file in path.iterdir() if _is_diagram(file) and file.name[0] != ".")


def _is_diagram(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def schedule_origin(function: Function) -> str:
    return f"process {function.name.removeprefix(PROCESS)}"


def withdraw_processes(change: CatalogChange, app: str, file: str | None = None) -> None:
    """Removes an app's processes, or only those that came from one file."""
    for function in list(change.functions.values()):
        if function.process and function.app == app and file in (None, function.process.file):
            del change.functions[function.name]
            change.replace_schedules(schedule_origin(function), [])


def withdraw_implicit_topics(change: CatalogChange) -> None:
    """Removes the topics that only diagrams define, so that a manifest may declare them."""
    functions = change.functions.items()
    change.functions = {name: function for name, function in functions if not function.is_implicit}


async def add_implicit_topics(change: CatalogChange, registry: Registry) -> None:
    """Adds each topic that a process uses and no manifest declares, with its highest retries."""
    for name, process in sorted(change.functions.items()):
        if process.process is None:
            continue
        deployment = await registry.deployments.get(process.version)
        for topic in deployment.functions.values():
            if topic.name == name:
                continue
            listed = change.functions.setdefault(topic.name, topic)
            if listed.is_implicit and listed.max_retries < topic.max_retries:
                change.functions[topic.name] = topic


class ProcessPlanner:
    """Compiles an app's BPMN files, and adds their processes to a change of the catalog."""

    def __init__(self, change: CatalogChange, app: str, sandbox: Sandbox) -> None:
        self.processes: list[CompiledProcess] = []
        self.warnings: list[str] = []
        self._change = change
        self._app = app
        self._sandbox = sandbox

    async def read(self, path: Path) -> None:
        """Compiles a file or a folder's files, or raises `DeployError` with every problem."""
        withdraw_processes(self._change, self._app, None if path.is_dir() else path.name)
        problems = []
        unused = []
        for file in locate_diagrams(path):
            reader = DiagramReader(file, self._change, self._sandbox)
            processes = await reader.read()
            self.processes += processes
            self.warnings += reader.report.warnings
            problems += reader.report.problems
            if not (processes or reader.report.problems):
                unused.append(f'{file} has no executable process. Set isExecutable="true" on one.')
        has_others = any(function.app == self._app for function in self._change.functions.values())
        if self.processes or (path.is_dir() and has_others):
            self.warnings += unused
        else:
            problems += unused
        problems += self._find_conflicts()
        if problems:
            raise DeployError(problems)

    def apply(self, store: Callable[[Deployment], Deployment]) -> dict[str, Function]:
        """Adds the processes, and returns them with their topics. `store` gives each a version."""
        change = self._change
        added: dict[str, Function] = {}
        borrowable = dict(change.functions)
        for process in self.processes:
            name = process.function.name
            functions = {name: process.function, **process.topics}
            borrowed = {called: borrowable[called].version for called in process.calls}
            deployment = store(Deployment(app=self._app, functions=functions, borrowed=borrowed))
            added |= deployment.functions
            change.functions[name] = deployment.functions[name]
            schedules = [check_schedule(change.result(), each) for each in process.schedules]
            change.replace_schedules(schedule_origin(process.function), schedules)
        self._warn_of_missing_children()
        return added

    def _find_conflicts(self) -> list[str]:
        new = {process.function.name for process in self.processes}
        problems = []
        places: dict[str, str] = {}
        starters = {
            message: function.name
            for function in self._change.functions.values()
            if function.process and function.name not in new
            for message in function.process.message_starts
        }
        for process in self.processes:
            name = process.function.name
            assert process.function.process is not None
            if places.setdefault(name, process.place) != process.place:
                problems.append(f"{process.place}: {places[name]} has the same id. Change one.")
            if (owner := self._change.functions.get(name)) and owner.app != self._app:
                problems.append(
                    f"{process.place}: {name} belongs to the app {quote(owner.app)}. Change its "
                    "id, deploy with that app's --name, or undeploy that app."
                )
            for message in process.function.process.message_starts:
                if starters.setdefault(message, name) != name:
                    problems.append(
                        f"{process.place}: The message {quote(message)} already starts "
                        f"{starters[message]}. Rename it, or use a signal to start both."
                    )
        return problems

    def _warn_of_missing_children(self) -> None:
        functions = self._change.functions.values()
        deployed = {function.process.id for function in functions if function.process}
        for process in self.processes:
            for id, place in process.children.items():
                if id not in deployed:
                    hint = suggest(id, deployed) or " Deploy it before a run gets there."
                    self.warnings.append(f"{place}: No process {quote(id)} is deployed.{hint}")
