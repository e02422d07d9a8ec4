"""Makes a module's plain functions the class that componentize-py looks for. Runs in the guest."""

import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

from componentize_py_types import Err
from wit_world import exports

# The standard library imports these on first use, when a guest no longer has files.
_CODECS = "ascii cp1252 idna latin_1 unicode_escape utf_8_sig utf_16 utf_16_be utf_16_le utf_32"
_LAZY = ["_strptime", *(f"encodings.{codec}" for codec in _CODECS.split())]

_read_at_build: set[str] = set()  # names of environment variables

# It is made frozen, so `@contextmanager`, which sets `__traceback__`, would raise another error.
Err.__setattr__ = BaseException.__setattr__


def implement(module_name: str, textual: list[str]) -> dict[str, type]:
    """`textual` names the functions whose error type is `string`."""
    for lazy in _LAZY:
        importlib.import_module(lazy)
    module = _import_noting_variables(module_name)
    [protocol] = [
        it for it in vars(exports).values() if getattr(it, "__module__", "") == exports.__name__
    ]
    methods = {}
    for name in sorted(protocol.__abstractmethods__):
        if not callable(function := getattr(module, name, None)):
            raise NameError(f"The WIT declares {name}, and this module has no such function")
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"{name} is an `async def`, and nothing would await it. Use `def`")
        methods[name] = staticmethod(_guarded(function, name.rstrip("_") in textual))
    return {protocol.__name__: type(protocol.__name__, (), methods)}


def _import_noting_variables(name: str) -> ModuleType:
    encode = os.environ.encodekey  # every look-up goes through this

    def noting(key: str) -> str:
        _read_at_build.add(key)
        return encode(key)

    os.environ.encodekey = noting
    try:
        return _import(name)
    finally:
        os.environ.encodekey = encode


def _import(name: str) -> ModuleType:
    if name not in sys.stdlib_module_names:
        return importlib.import_module(name)
    # An interface may well be called `email` or `queue`, and the standard library comes first.
    path = os.path.join(os.path.dirname(__file__), f"{name}.py")
    spec = importlib.util.spec_from_file_location(f"stele_app_{name}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _guarded(function: Callable[..., Any], textual: bool) -> Callable[..., Any]:
    """Any other exception than `Err` is a trap, unless the error type can hold its text."""

    def run(*params: Any) -> Any:
        for name in sorted(_read_at_build.intersection(os.environ)):
            warning = f"{name} was read at the build, and had no value. Read it inside a function."
            print(warning, file=sys.stderr)
        try:
            return function(*params)
        except Err as error:
            if textual and not isinstance(error.value, str):
                raise Err("it failed" if error.value is None else str(error.value)) from None
            raise
        except Exception as error:
            if isinstance(error, ModuleNotFoundError):
                error.add_note("A guest has no files to load. Import it at the top level.")
            if isinstance(error, MemoryError) or not textual:
                raise
            traceback.print_exception(error)
            raise Err(str(error) or type(error).__name__) from None
        finally:
            sys.stdout.flush()  # the interpreter never exits, so nothing else would
            sys.stderr.flush()

    return run
