"""Generates a typed HTTP client for a stele.app.ts. The fixed part is typescript/client.ts."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from broker.catalog.definitions import Function
from broker.deploy.app.reader import APP_FILES, default_name, read_app
from broker.deploy.generated_files import MARK, Status, nothing_written, write_generated
from broker.deploy.javascript.schema_types import SchemaTypes
from broker.deploy.javascript.typings import fixed_part
from broker.deploy.locating import locate_module
from broker.deploy.manifest.tables import DeployError
from sandbox.loader import Sandbox
from stele_core import ascii_json
from stele_core.errors import SteleError

FILE = "stele.client.ts"


def write(
    path: Path, app: str | None = None, out: Path | None = None, *, force: bool = False
) -> dict[Path, Status]:
    """Writes an app's client. Without `force`, it replaces only a generated file."""
    try:
        module = locate_module(path)
        if module is None:
            raise DeployError([f"There is no {APP_FILES[0]} at {path}. Give one, or its folder."])
        app = default_name(module.parent) if app is None else app
        read = asyncio.run(read_app(module, app, Sandbox()))
    except DeployError as error:
        raise nothing_written(error) from None
    out = out or module.parent
    file = out / FILE if out.is_dir() else out
    if file.suffix not in (".ts", ".mts", ".cts"):
        raise SteleError("invalid_request", f"The client is TypeScript, so end {file} with .ts.")
    text = source(app, (entry.function for entry in read.entries))
    return write_generated({file: text}, force=force)


def source(app: str, functions: Iterable[Function]) -> str:
    """Returns the text of the client for an app's functions."""
    by_name = {
        function.name.removeprefix(f"{app}."): function
        for function in functions
        if function.kind != "webhook"
    }
    names = sorted(by_name)
    types = SchemaTypes()
    signatures = "".join(_signature(name, by_name[name], types) for name in names)
    aliases = "".join(f"type {name} = {type};\n" for name, type in types.aliases.items())
    parts = [
        f"{MARK}generate client`. Do not edit.\n",
        f"export interface Functions {{\n{signatures}}}\n{aliases}",
        f"const APP = {ascii_json.dumps(app)};",
        f"const NAMES: string[] = {ascii_json.dumps(names)};\n",
        fixed_part("client.ts"),
    ]
    return "\n".join(parts)


def _signature(name: str, function: Function, types: SchemaTypes) -> str:
    assert function.declared
    input_schema = function.declared.input_schema
    messages = (
        f"{ascii_json.dumps(message)}: {types.translate(schema)}"
        for message, schema in function.messages.items()
    )
    or_undefined = " | undefined" if "default" in input_schema else ""
    members = {
        "input": types.translate(input_schema) + or_undefined,
        "result": types.translate(function.declared.output_schema),
        "messages": f"{{ {'; '.join(messages)} }}" if function.messages else "{}",
    }
    body = "".join(f"    {member}: {type};\n" for member, type in members.items())
    return f"  {ascii_json.dumps(name)}: {{\n{body}  }};\n"
