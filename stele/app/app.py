"""`stele.App`, whose decorators declare activities and workflows."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Coroutine, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from pydantic.fields import FieldInfo

from stele.app.functions import AnyFunction, AppFunction, Declaration
from stele.app.messages import MessageTypes
from stele.app.options import ActivityOptions, OptionReader, WorkflowOptions
from stele.app.signature import declared_signature
from stele.client.async_client import AsyncClient
from stele.client.background import BackgroundClient
from stele.errors import DeclarationError
from stele_core.apps.description import APP_NAME, FUNCTION_NAME, FUNCTION_NAME_RULE, AppFunctionKind

P = ParamSpec("P")
R = TypeVar("R")
Hook = TypeVar("Hook", bound=Callable[[], Any])


class ActivityDecorator(Protocol):
    """What `app.activity(...)` returns."""

    @overload
    def __call__(
        self, fn: Callable[P, Coroutine[Any, Any, R]], /
    ) -> AppFunction[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(self, fn: Callable[P, R], /) -> AppFunction[P, R, R]: ...


class WorkflowDecorator(Protocol):
    """What `app.workflow(...)` returns."""

    def __call__(
        self, fn: Callable[P, Coroutine[Any, Any, R]], /
    ) -> AppFunction[P, R, Coroutine[Any, Any, R]]: ...


class App:
    """A set of activities and workflows, each named `<name>.<function>`.

    `url` is that of Redis. It defaults to STELE_REDIS_URL, and then to this folder's private
    Redis, and is looked for on first use.
    """

    def __init__(self, name: str, url: str | None = None) -> None:
        if not isinstance(name, str) or not APP_NAME.fullmatch(name):
            raise DeclarationError(
                f"An app cannot be named {name!r}. Use up to 50 ASCII letters, digits, _ and -, "
                'beginning with a letter, as in stele.App("shop").'
            )
        self.name = name
        self.url = url
        self.connection = BackgroundClient(lambda: AsyncClient(self.url))
        self.start_hooks: list[Callable[[], Any]] = []
        self.middlewares: list[Callable[[], Any]] = []
        self.has_stored_module = False  # one of its modules is an older version's
        self._functions: dict[str, AnyFunction] = {}

    def __repr__(self) -> str:
        return f"<stele.App {self.name}>"

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        @property
        def task(self):
            raise AttributeError(
                "A Stele app has no task, which is Celery's. Use @app.activity, or @app.workflow "
                "for a function that calls activities."
            )

    @property
    def functions(self) -> Mapping[str, AnyFunction]:
        """Its activities and workflows, by full name."""
        return MappingProxyType(self._functions)

    @overload
    def activity(
        self, fn: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[ActivityOptions]
    ) -> AppFunction[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def activity(
        self, fn: Callable[P, R], /, **options: Unpack[ActivityOptions]
    ) -> AppFunction[P, R, R]: ...
    @overload
    def activity(self, /, **options: Unpack[ActivityOptions]) -> ActivityDecorator: ...
    def activity(self, fn: Any = None, /, **options: Any) -> Any:
        """Declares a function that may have side effects, and is retried if it raises."""
        if fn is None:
            return lambda fn: self._declare("activity", fn, options)
        return self._declare("activity", fn, options)

    @overload
    def workflow(
        self, fn: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[WorkflowOptions]
    ) -> AppFunction[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def workflow(self, /, **options: Unpack[WorkflowOptions]) -> WorkflowDecorator: ...
    def workflow(self, fn: Any = None, /, **options: Any) -> Any:
        """Declares an `async def` function whose steps and timers are durable."""
        if fn is None:
            return lambda fn: self._declare("workflow", fn, options)
        return self._declare("workflow", fn, options)

    def on_start(self, hook: Hook) -> Hook:
        """Declares a function to run once in each process, before its first attempt."""
        _check_hook("on_start", hook)
        self.start_hooks.append(hook)
        return hook

    def middleware(self, hook: Hook) -> Hook:
        """Declares a context manager around each attempt, or a generator that yields once."""
        _check_hook("middleware", hook)
        if inspect.isgeneratorfunction(hook):
            self.middlewares.append(contextlib.contextmanager(hook))
        elif inspect.isasyncgenfunction(hook):
            self.middlewares.append(contextlib.asynccontextmanager(hook))
        else:
            self.middlewares.append(hook)
        return hook

    def prepare(self) -> None:
        """Reads every annotation now, and raises `DeclarationError` for one that is of no use.

        Otherwise each is read on first use, as it may name a class that is defined further down.
        """
        for function in self._functions.values():
            _ = function.signature
            function.messages.prepare()

    def close(self) -> None:
        """Closes its connections to Redis. A later call opens them again."""
        self.connection.close()

    def _declare(self, kind: AppFunctionKind, fn: Any, given: Mapping[str, Any]) -> AnyFunction:
        name = self._full_name(kind, fn, given.get("name"))
        parameters = declared_signature(fn).parameters
        _check_function(name, kind, fn, parameters)
        reader = OptionReader(name, kind, given)
        declaration = Declaration(
            name=name,
            kind=kind,
            fn=fn,
            is_async=_is_async(fn),
            settings=reader.options(parameters),
            raises=reader.raises(),
            messages=MessageTypes(name, given.get("messages", ())),
            scope=_declaring_scope(fn),
        )
        if earlier := self._functions.get(name):
            raise DeclarationError(
                f"{name} is declared twice: at {_location(earlier.fn)} and at {_location(fn)}. "
                "Rename one, or give it another name=. If those are one place, its module was "
                "run twice, as when it is both the main script and imported."
            )
        function: AnyFunction = AppFunction(self, declaration)
        self._functions[name] = function
        return function

    def _full_name(self, kind: AppFunctionKind, fn: Any, name: object) -> str:
        if isinstance(fn, AppFunction):
            raise DeclarationError(
                f"{fn.name} is declared already. To declare its code again, pass its .fn."
            )
        if not (inspect.isfunction(inspect.unwrap(fn)) or inspect.ismethod(fn)):
            raise DeclarationError(
                f"@app.{kind} takes a function, and was given {fn!r}. Options go by keyword, as "
                f'in @app.{kind}(name="charge").'
            )
        name = fn.__name__ if name is None else name
        if not isinstance(name, str) or not FUNCTION_NAME.fullmatch(name):
            raise DeclarationError(
                f"A function of {self.name} cannot be named {name!r}. Give it a name= of "
                f"{FUNCTION_NAME_RULE}, without the app's name."
            )
        return f"{self.name}.{name}"


def _check_function(
    name: str, kind: AppFunctionKind, fn: Any, parameters: Mapping[str, inspect.Parameter]
) -> None:
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise DeclarationError(f"{name} is a generator, which has no one result. Return a list.")
    if kind == "workflow" and not _is_async(fn):
        raise DeclarationError(f"{name} is a workflow, so write it with `async def`.")
    for parameter in parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            raise DeclarationError(
                f"{name} takes *{parameter.name}, but each parameter needs a name. Take a list."
            )
        if parameter.kind is parameter.VAR_KEYWORD:
            raise DeclarationError(
                f"{name} takes **{parameter.name}, but each parameter needs a name. Take a dict."
            )
        if isinstance(parameter.default, FieldInfo):
            raise DeclarationError(
                f"{name} would be given the Field(...) itself as {parameter.name}. Put it in the "
                f"annotation, as in `{parameter.name}: Annotated[int, Field(gt=0)] = 1`."
            )
    owner = fn.__qualname__.rpartition(".")[0]
    is_in_class = bool(owner) and not owner.endswith("<locals>")
    if is_in_class and next(iter(parameters), None) in ("self", "cls"):
        raise DeclarationError(
            f"{name} is a method, and a worker has no instance to call it on. Declare a function, "
            "or the method of an instance, as in app.activity(mailer.send)."
        )


def _check_hook(decorator: str, hook: Callable[..., Any]) -> None:
    try:
        declared_signature(hook).bind()
    except TypeError:
        raise DeclarationError(
            f"@app.{decorator} takes a function with no parameters, and was given {hook!r}."
        ) from None


def _is_async(fn: Any) -> bool:
    """Whether it gives a coroutine, as a plain wrapper around an `async def` function does."""
    return inspect.iscoroutinefunction(inspect.unwrap(fn, stop=inspect.iscoroutinefunction))


def _declaring_scope(fn: Any) -> Mapping[str, Any]:
    """The local names of the function that is declaring `fn`, for annotations that are text."""
    outer, is_local, _ = fn.__qualname__.rpartition(".<locals>.")
    frame: Any = sys._getframe() if is_local else None
    while frame is not None and frame.f_code.co_qualname != outer:
        frame = frame.f_back
    return {} if frame is None else dict(frame.f_locals)


def _location(fn: Any) -> str:
    code = getattr(inspect.unwrap(fn), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(fn)
