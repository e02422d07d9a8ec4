"""Links the JavaScript modules that a manifest's entries name."""

from msgspec import Struct

from broker.catalog.definitions import Code, Function
from broker.deploy.javascript.linker import Linker, add_sources, interfaces_of
from broker.deploy.javascript.sources import LinkError, Sources
from broker.deploy.manifest import access
from broker.deploy.manifest.reader import Manifest
from sandbox.loader import Sandbox


class Linked(Struct):
    """The code of a manifest's entries, and what is doubtful in it."""

    sources: dict[str, bytes] = {}  # by digest
    warnings: list[str] = []
    broken: list[str] = []  # those warnings that say that every call of a function will fail


async def link_entries(
    manifest: Manifest,
    callable_functions: dict[str, Function],
    sandbox: Sandbox,
    problems: list[str],
) -> Linked:
    """Gives each entry's function its code, or adds to `problems` why it cannot have any."""
    await sandbox.warm()
    files = Sources(manifest.folder)
    available = interfaces_of(callable_functions.values())
    linked = Linked()
    codes: dict[tuple[str, str | None], Code] = {}  # by kind and path
    for entry in manifest.entries:
        function = entry.function
        linked.warnings += [f"{entry.place}: {text}" for text in access.find_warnings(function)]
        if function.kind in ("stub", "external"):
            continue
        if entry.path and (code := codes.get((function.kind, entry.path))):
            function.code = code
            continue
        try:
            path = entry.path or files.add_inline(function.name, entry.content or "")
            linker = Linker(function.kind, path, f"{entry.place}: location", files, available)
            has_default_export = await linker.link(sandbox)
        except LinkError as error:
            problems.append(str(error))
            continue
        program = linker.program
        if not has_default_export:
            warning = (
                f"{manifest.folder / program.entry} has no default export, so every call of "
                f"{function.name} will fail. Add `export default function`."
            )
            linked.warnings.append(warning)
            linked.broken.append(warning)
        digests = add_sources(program, linked.sources)
        function.code = Code(
            entry=program.entry, files=digests, interfaces=dict(program.interfaces)
        )
        codes[function.kind, entry.path] = function.code
    return linked
