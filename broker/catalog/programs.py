"""Loads a function's stored code as a program that the sandbox can run."""

from broker.catalog.definitions import Function
from broker.catalog.deployments import DeploymentStore
from broker.catalog.registry import Registry
from sandbox.component.program import ComponentProgram
from sandbox.js import source_maps
from sandbox.js.program import Program


async def load_program(registry: Registry, function: Function) -> Program | ComponentProgram:
    """Build the program that runs a function. A component's bytes are read only on demand."""
    if (code := function.code) is None or code.component is None:
        return await load_javascript(registry, function)
    return ComponentProgram(
        runtime="workflow" if function.kind == "workflow" else "activity",
        export=function.name,
        digest=code.component.digest,
        read=lambda: _read_component(registry.deployments, code.files, function.version),
        memory_limit=registry.catalog.settings.memory_limit,
        value_limit=registry.catalog.settings.value_limit,
        interfaces=code.interfaces,
        with_json=code.component.with_json,
        muted=code.component.muted,
    )


async def load_javascript(registry: Registry, function: Function) -> Program:
    """Build the program of a JavaScript function, with all its files."""
    assert function.code is not None and function.kind not in ("stub", "external")
    code = function.code
    if function.process:
        (graph,) = await registry.deployments.sources(function.version, [code.files[code.entry]])
        return Program.of_process(graph.decode(), registry.catalog.settings.memory_for("workflow"))
    sources = await registry.deployments.sources(function.version, list(code.files.values()))
    files = {path: source.decode() for path, source in zip(code.files, sources, strict=True)}
    maps = {
        path.removesuffix(source_maps.SUFFIX): files.pop(path)
        for path in code.files
        if path.endswith(source_maps.SUFFIX)
    }
    limit = registry.catalog.settings.memory_for(function.kind)
    program = Program(function.kind, code.entry, files, limit, code.interfaces)
    program.source_maps = maps
    if declared := function.declared:
        program.is_app = True
        settings = {
            "app": function.app,
            "exported": declared.export,
            "variables": declared.app_variables,
            "standIns": declared.app_variables if declared.needs_variables else [],
        }
        program.wrap_app_entry("bind", settings)
    elif function.handler:
        program.wrap_entry("bind", function.name.partition(".")[2], function.handler.class_name)
    elif function.kind == "webhook":
        program.wrap_entry("serve")
    else:
        program.ignores_result = function.returns.of[0] is None
    return program


def varying_variables(function: Function) -> list[str]:
    """Return the names in a function's `process.env` whose values differ from run to run."""
    routes = [] if function.declared else function.routes  # which gets them as an argument
    segments = [segment for route in routes for segment in route.path.split("/")]
    route_params = [segment[1:] for segment in segments if segment.startswith(":")]
    return ["STELE_EXECUTION_ID", "STELE_ATTEMPT", *route_params]


async def _read_component(store: DeploymentStore, digests: dict[str, str], version: str) -> bytes:
    """Read one piece in each round trip, so that other work can reach Redis between them."""
    pieces: list[bytes] = []
    for number in range(len(digests)):
        pieces += await store.sources(version, [digests[str(number)]])
    return b"".join(pieces)
