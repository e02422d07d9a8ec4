"""Replaces functions with ones that behave differently only while a run's code executes."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from stele.app.workflow.active import thread


class Replacement:
    """Calls `in_run(run, ...)` in a workflow, and the original function anywhere else.

    It is not a function, because a function that is stored in a class would become a method.
    """

    def __init__(self, original: Callable[..., Any], in_run: Callable[..., Any]) -> None:
        self._original = original
        self._in_run = in_run
        functools.update_wrapper(self, original)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        run = thread.run
        if run is None:
            return self._original(*args, **kwargs)
        return self._in_run(run, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __reduce__(self) -> str:
        return self._original.__name__

    def __repr__(self) -> str:
        return repr(self._original)


class Patcher:
    """Collects replacements, and puts them in every module that has imported an original."""

    def __init__(self) -> None:
        self._replacements: dict[int, Replacement] = {}  # by the id of the original

    def replace(self, module: ModuleType, name: str, in_run: Callable[..., Any]) -> None:
        """Does nothing if this platform or version of Python lacks the function."""
        original = getattr(module, name, None)
        if original is not None:
            replacement = Replacement(original, in_run)
            replacement.__module__ = module.__name__  # where pickle looks for it
            self._replacements[id(original)] = replacement

    def apply(self) -> None:
        for module in list(sys.modules.values()):
            if issubclass(type(module), ModuleType):
                names = object.__getattribute__(module, "__dict__")  # loads no lazy module
                for name, value in list(names.items()):
                    if id(value) in self._replacements:
                        names[name] = self._replacements[id(value)]


def before_method(cls: type, name: str, hook: Callable[..., None]) -> None:
    """Has a method call `hook(run, instance)` first, when it is called in a workflow."""
    original = getattr(cls, name)

    @functools.wraps(original)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if thread.run is not None:
            hook(thread.run, self)
        return original(self, *args, **kwargs)

    setattr(cls, name, method)


def before_async_method(cls: type, name: str, hook: Callable[..., None]) -> None:
    """As `before_method`, for an `async def` method with no parameters."""
    original = getattr(cls, name)

    @functools.wraps(original)
    async def method(self: Any) -> Any:
        if thread.run is not None:
            hook(thread.run, self)
        return await original(self)

    setattr(cls, name, method)
