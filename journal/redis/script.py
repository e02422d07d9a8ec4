"""Joins the files of lua/ into the one script that runs every transition."""

import hashlib
import re
from bisect import bisect_right
from importlib.resources import files

import msgspec

from journal.model import defaults
from journal.model.keys import GROUP, Keys

# Each is bound to its name, and may use those before it.
LIBRARY = (
    "base/digits",
    "base/clock",
    "base/write_buffer",
    "base/counters",
    "base/settings",
    "base/memory",
    "executions/status_index",
    "executions/metrics",
    "executions/executions",
    "base/notifications",
    "base/follow_ups",
    "timers/timers",
    "queues/permits",
    "queues/partitions",
    "queues/flow_control",
    "executions/faults",
    "base/catalog",
    "queues/queues",
    "queues/leases",
    "requests/request_index",
    "requests/replies",
    "requests/rejections",
    "requests/waiters",
    "executions/trees",
    "stubs/answers",
    "executions/completion",
    "timers/delays",
    "executions/cancellation",
    "executions/tree_limits",
    "executions/approvals",
    "stubs/stubs",
    "executions/creation",
    "executions/reopening",
    "queues/locks",
)
_LUA = files("journal") / "lua"


class Script:
    """The script's source and digest, and a map from its lines back to their files."""

    def __init__(self, keys: Keys) -> None:
        named = {**vars(keys), "group": GROUP}
        table = ", ".join(
            f"{name} = {msgspec.json.encode(key).decode()}" for name, key in named.items()
        )
        # Running work must be able to commit even when Redis is at maxmemory.
        self._lines = ["#!lua flags=allow-oom", f"local keys = {{ {table} }}"]
        numbers = ", ".join(f"{name} = {value}" for name, value in defaults.BY_NAME.items())
        self._lines.append(f"local defaults = {{ {numbers} }}")
        self._lines.append("local batch = cmsgpack.unpack(ARGV[1])")
        self._starts: list[tuple[int, str]] = []
        for path in LIBRARY:
            name = path.rpartition("/")[2]
            self._add(f"lib/{path}.lua", f"local {name} = (function()", "end)()")
        # One function, as each that the script defines is made again on every call.
        self._lines.append("local function transition(name, step)")
        names = (file.name.removesuffix(".lua") for file in (_LUA / "transitions").iterdir())
        for name in sorted(names):
            self._add(f"transitions/{name}.lua", f'if name == "{name}" then', "end")
        self._lines.append("end")
        self._add("batch.lua", "", "")
        self.source = "\n".join(self._lines)
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()

    def _add(self, path: str, opening: str, closing: str) -> None:
        self._lines.append(opening)
        self._starts.append((len(self._lines), path))
        self._lines += (_LUA / path).read_text(encoding="utf-8").splitlines()
        self._lines.append(closing)

    def locate(self, message: str) -> str:
        """Rewrite the script's line numbers in an error as files and lines."""

        def place(match: re.Match[str]) -> str:
            line = int(match[1])
            start, path = self._starts[bisect_right(self._starts, (line, "")) - 1]
            return f"{path}:{line - start}"

        return re.sub(r"@?user_script:(\d+)", place, message)
