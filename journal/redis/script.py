"""Joins the files of lua/ into the one script that runs every transition.

Each file of lua/lib/ is a module, which other files use by its name. `keys.<name>` in a file stands
for that attribute of `Keys`, and `shared.<NAME>` for one of `SHARED`. Both become literals here, so
that the script builds no table of them on each call.
"""

import functools
import hashlib
import re
from bisect import bisect_right
from collections.abc import Set
from importlib.resources import files
from itertools import zip_longest

import msgspec

from journal.model import defaults, duration_buckets, failures, messages
from journal.model.keys import GROUP, TAG_BLOCK_BITS, Keys
from journal.model.records import MAX_INLINE_BYTES
from stele_core.execution_options import MAX_TAGS
from stele_core.redis.stream_reader import KEPT_CHANGES

# The modules that nearly every batch uses. Each may use those before it, and any module that is
# not listed. Those are loaded when they are first used; see lua/lazy.lua.
PRELOADED = (
    "digits", "clock", "ids", "write_buffer", "counters", "settings", "memory", "history",
    "executions", "metrics", "rate_and_concurrency", "queue_info", "flow_control", "queues",
    "leases", "recipients", "trees", "completion", "tree_limits", "creation",
)  # fmt: skip

# The values that Python and Lua must agree on.
SHARED = {
    "CANCELLED_REASON": failures.CANCELLED_REASON,
    "DURATION_BOUNDS_MS": duration_buckets.BOUNDS_MS,
    "FAILURE_TEMPLATE": failures.TEMPLATE,
    "KEPT_CHANGES": KEPT_CHANGES,
    "INBOX_LIMIT": messages.INBOX_LIMIT,
    "MAX_EARLY_ANSWERS": messages.MAX_EARLY_ANSWERS,
    "MAX_INLINE_BYTES": MAX_INLINE_BYTES,
    "MAX_TAGS": MAX_TAGS,
    "SETTING_DEFAULTS": defaults.BY_NAME,
    "TAG_BLOCK_BITS": TAG_BLOCK_BITS,
}

# Lua refuses a function that uses more than 60 outer variables, and each module is one. The other
# three are `batch`, `is_loaded` and the next function of a chain; see `Script._add_choice`.
MAX_MODULES_PER_FUNCTION = 57

_LUA = files("journal") / "lua"
_CONSTANT = re.compile(r"(?<![\w.])(?:keys|shared)\.\w+")
_COMMENT_LINE = re.compile(r"\n *--.*")
_VARIABLE = re.compile(r"[^\w.](\w+)")


def _literal(value: object) -> str:
    """A string, a number, or a tuple or dict of those, as Lua source."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {_literal(item)}" for name, item in value.items()) + "}"
    if isinstance(value, tuple):
        return "{" + ", ".join(map(_literal, value)) + "}"
    return msgspec.json.encode(value).decode()


def _files_in(folder: str) -> dict[str, str]:
    """The path of each Lua file under a folder of lua/, by the file's name."""
    paths: dict[str, str] = {}
    for entry in sorted((_LUA / folder).iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            paths |= _files_in(f"{folder}/{entry.name}")
        elif entry.name.endswith(".lua"):
            paths[entry.name.removesuffix(".lua")] = f"{folder}/{entry.name}"
    return paths


def _read(path: str) -> str:
    return (_LUA / path).read_text(encoding="utf-8")


def _split_by_modules(paths: dict[str, str], modules: Set[str]) -> list[dict[str, str]]:
    """Splits files into groups, each of which uses few enough modules to be one function."""
    groups: list[dict[str, str]] = [{}]
    used_by_group = set[str]()
    for name, path in paths.items():
        code = _COMMENT_LINE.sub("", "\n" + _read(path))
        used = set(_VARIABLE.findall(code)) & modules
        if f"\nlocal {name} = " in code:  # a module's own table is no outer variable
            used.discard(name)
        if len(used_by_group | used) > MAX_MODULES_PER_FUNCTION:
            groups.append({})
            used_by_group = set()
        groups[-1][name] = path
        used_by_group |= used
    return groups


class Script:
    """The script for one shard's keys: its `source`, and the `sha` by which Redis knows it."""

    def __init__(self, keys: Keys) -> None:
        self._constants: dict[str, object] = {"keys.group": GROUP}
        self._constants |= {f"keys.{name}": key for name, key in vars(keys).items()}
        self._constants |= {f"shared.{name}": value for name, value in SHARED.items()}
        self._starts: list[tuple[int, str]] = []
        # Running work must be able to commit even when Redis is at maxmemory.
        self._lines = ["#!lua flags=allow-oom", "local batch = cmsgpack.unpack(ARGV[1])"]

        modules = _files_in("lib")
        lazy = {name: path for name, path in modules.items() if name not in PRELOADED}
        self._add("lazy.lua")
        self._lines += [f'local {name} = setmetatable({{ "{name}" }}, NOT_LOADED)' for name in lazy]
        for name in PRELOADED:
            self._add(modules[name], f"local {name} = (function()", "end)()")
        self._add_choice("load_module", "name", _split_by_modules(lazy, modules.keys()))
        self._lines.append("local transition")
        transitions = _split_by_modules(_files_in("transitions"), modules.keys())
        self._add_choice("transition", "name, step", transitions)
        self._add("batch.lua")
        self.source = "\n".join(self._lines)
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()

    def _add_choice(self, function: str, parameters: str, groups: list[dict[str, str]]) -> None:
        """Defines a declared function, which runs the file that its parameter `name` chooses.

        Each function is made again for every batch, so one serves a whole group of files. It
        passes any other name on to the function of the next group.
        """
        names = [function, *(f"{function}_{number}" for number in range(1, len(groups)))]
        self._lines += [f"local {name}" for name in names[1:]]
        for name, following, paths in zip_longest(names, names[1:], groups):
            self._lines.append(f"function {name}({parameters})")
            for choice, path in paths.items():
                self._add(path, f'if name == "{choice}" then', "end")
            if following:
                self._lines.append(f"return {following}({parameters})")
            self._lines.append("end")

    def _add(self, path: str, opening: str = "", closing: str = "") -> None:
        text = _CONSTANT.sub(lambda match: _literal(self._constants[match[0]]), _read(path))
        self._lines.append(opening)
        self._starts.append((len(self._lines), path))
        self._lines += text.splitlines()
        self._lines.append(closing)

    def locate(self, message: str) -> str:
        """Rewrite the script's line numbers in an error as files and lines."""

        def place(match: re.Match[str]) -> str:
            line = int(match[1])
            start, path = self._starts[bisect_right(self._starts, (line, "")) - 1]
            return f"{path}:{line - start}"

        return re.sub(r"@?user_script:(\d+)", place, message)


@functools.lru_cache(maxsize=64)
def script_for(tag: str) -> Script:
    """Returns the script of the shard that has this hash tag. Building one takes milliseconds."""
    return Script(Keys(tag))
