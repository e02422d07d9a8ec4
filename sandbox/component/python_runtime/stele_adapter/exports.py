"""Builds the class that componentize-py expects from a module's plain functions."""

import contextlib
import functools
import gc
import importlib
import inspect
import json
import sys
from typing import Any

from componentize_py_types import Err
from wit_world import exports

from stele_adapter import calls, library, patches, runs, top_level

# Err is frozen, so `@contextmanager`, which sets `__traceback__`, would raise another error.
Err.__setattr__ = BaseException.__setattr__


def implement() -> dict[str, type]:
    """Runs at the build, and follows the plan that the deploy's python_build.py wrote."""
    with open(f"{library.APP_FOLDER}stele_plan.json") as file:
        plan = json.load(file)
    modules = library.install()
    calls.wrap_imports(plan["imports"])
    patches.apply()
    runs.install_hooks()

    module_name = plan["module"]
    if module_name in sys.stdlib_module_names:
        # An interface may well be called `email` or `queue`, and the standard library comes first.
        module_name = f"stele_app_{module_name}"
        modules.add_module(module_name, f"{library.APP_FOLDER}{plan['module']}.py")
    if plan["deferred"] is None:
        _run_top_level(module_name)
        for name in plan["exports"]:
            _find_function(module_name, name)  # so that a mistake fails the build
    else:
        _prepare_imports(plan["deferred"], modules)

    methods = {}
    for name, description in plan["exports"].items():
        find = functools.partial(_find_function, module_name, name)
        methods[name] = staticmethod(runs.Export(find, description).run)
    [protocol] = [
        member
        for member in vars(exports).values()
        if getattr(member, "__module__", "") == exports.__name__
    ]
    gc.collect()
    gc.freeze()  # so that a run's collections neither scan nor copy the snapshot
    return {protocol.__name__: type(protocol.__name__, (), methods)}


def _run_top_level(module_name: str) -> None:
    """Imports the app, and tells the deploy what its top level did."""
    before = set(sys.modules)
    watcher = top_level.Watcher(library.APP_FOLDER)
    with watcher.watching():
        importlib.import_module(module_name)
    findings = {
        "varies": watcher.varies,
        "reads_files": watcher.reads_files,
        "variables": watcher.variables,
        "modules": sorted(set(sys.modules) - before),
    }
    with open(f"{library.APP_FOLDER}stele_findings.json", "w") as file:
        json.dump(findings, file)


def _prepare_imports(names: list[str], modules: library.Library) -> None:
    """Does what can be done ahead for an app whose top level is left to each run."""
    for name in names:
        if name.partition(".")[0] in (*sys.stdlib_module_names, "wit_world"):
            with contextlib.suppress(ImportError):  # a module may add names that cannot be imported
                importlib.import_module(name)
        elif name in ("stele_http", "stele_workflow"):
            importlib.import_module(name)
        else:
            modules.compile_ahead(name)


def _find_function(module_name: str, name: str) -> Any:
    module = sys.modules.get(module_name) or importlib.import_module(module_name)
    function = getattr(module, name, None)
    if not callable(function):
        raise NameError(f"The WIT declares {name}, and this module has no such function")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{name} is an `async def`, and nothing would await it. Use `def`")
    if inspect.isgeneratorfunction(function):
        raise TypeError(
            f"{name} is a generator, and nothing would run it. Return, and do not yield"
        )
    return function
