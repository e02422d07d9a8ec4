"""Generates TypeScript declarations for an app. The fixed parts are in typescript/."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path

from broker.catalog.definitions import Function
from broker.deploy.component.builder import ComponentBuilder
from broker.deploy.generated_files import MARK, Status, nothing_written, write_generated
from broker.deploy.javascript.linker import interfaces_of
from broker.deploy.locating import locate, locate_module
from broker.deploy.manifest.reader import read_manifest
from broker.deploy.manifest.tables import DeployError
from broker.deploy.realm import output
from broker.deploy.realm.evaluation import read_realm
from broker.types.names import Type, camel, snake
from sandbox.js.program import BUILT_IN
from sandbox.loader import Sandbox
from stele_core import ascii_json

FILE = "stele.d.ts"
REALM_FILE = ".embabel/realm.d.ts"

_SCALARS = {"bool": "boolean", "string": "string", "char": "string", "json": "any"}
_SCALARS |= dict.fromkeys(("u64", "s64"), "number | bigint")
_RESERVED = re.compile(
    "break|case|catch|class|const|continue|debugger|default|delete|do|else|enum|export|extends|"
    "false|finally|for|function|if|import|in|instanceof|new|null|return|super|switch|this|throw|"
    "true|try|typeof|var|void|while|with"
)


def write(path: Path, others: Sequence[Path] = (), *, force: bool = False) -> dict[Path, Status]:
    """Writes an app's declaration files. Without `force`, it replaces only generated files."""
    try:
        texts = _files(path, others)
    except DeployError as error:
        raise nothing_written(error) from None
    return write_generated(texts, force=force)


def declarations(functions: Iterable[Function]) -> str:
    """Returns the text of stele.d.ts for these functions."""
    functions = sorted(functions, key=lambda function: function.name)
    has_webhooks = any(function.kind == "webhook" for function in functions)
    signatures = "".join(
        _signature(function) for function in functions if function.kind != "webhook"
    )
    parts = [
        f"{MARK}generate types`. Do not edit.\n",
        f"declare namespace Stele {{\n  interface Functions {{\n{signatures}  }}\n}}\n",
    ]
    for specifier, bindings in interfaces_of(functions).items():
        members = {
            export: f"Stele.{style.title().replace('_', '')}<{ascii_json.dumps(target)}>"
            for export, (style, target) in bindings.items()
        }
        parts.append(_module(specifier, members))
    for runtime, modules in BUILT_IN.items():
        for specifier, (holder, exports) in modules.items():
            api = f"Stele.{runtime.title()}{holder.title()}"
            members = {export: f'{api}["{export}"]' for export in exports.split(", ")}
            parts.append(_module(specifier, members))
    global_api = "Stele.WorkflowApi & Stele.WebhookApi" if has_webhooks else "Stele.WorkflowApi"
    parts.append(f"declare const obelisk: {global_api};\n")
    parts += map(fixed_part, ("api.d.ts", "web.d.ts", "streams.d.ts"))
    return "\n".join(parts)


def fixed_part(file_name: str) -> str:
    """Returns the text of a file in typescript/."""
    return (files("broker.deploy.javascript") / "typescript" / file_name).read_text("utf-8")


def _files(path: Path, others: Sequence[Path]) -> dict[Path, str]:
    folder = path if path.is_dir() else path.parent
    functions = {function.name: function for app in (*others, path) for function in _functions(app)}
    manifest, realm = locate(path)
    module = locate_module(path)
    if module and not (manifest or realm):
        text = f"{MARK}generate types`. Do not edit.\n\n" + fixed_part("process.d.ts")
    else:
        text = declarations(functions.values())
    if module:
        text += "\n" + fixed_part("app.d.ts")
    texts = {folder / FILE: text}
    if realm:
        built = asyncio.run(read_realm(realm, Sandbox()))
        texts[folder / REALM_FILE] = output.declarations(built)
    return texts


def _functions(app: Path) -> list[Function]:
    if (path := locate(app)[0]) is None:
        return []
    manifest = read_manifest(path)
    return [entry.function for entry in (*manifest.entries, *ComponentBuilder(manifest).entries)]


def _module(specifier: str, members: dict[str, str]) -> str:
    lines = [f"declare module {ascii_json.dumps(specifier)} {{"]
    for name, type in members.items():
        # Exported under an alias, as a function may be named by a reserved word.
        lines.append(f"  const ${name}: {type};")
        if name.endswith("Error") and type.endswith(f'["{name}"]'):
            lines.append(f"  type ${name} = Stele.{name};")
        lines.append(f"  export {{ ${name} as {name} }};")
    return "\n".join([*lines, "}\n"])


def _signature(function: Function) -> str:
    ok, err = function.returns.of
    members = {
        "params": _params(function, sent=False),
        "args": _params(function, sent=True),
        "ok": _type(ok, True),
        "err": _type(err, True),
        "returns": _type(ok, False, sent=True) if ok else "unknown",
        "answer": _type(function.returns, False, sent=True),
    }
    body = "".join(f"      {name}: {type};\n" for name, type in members.items())
    return f"    {ascii_json.dumps(function.name)}: {{\n{body}    }};\n"


def _params(function: Function, *, sent: bool) -> str:
    params = (
        f"{_label(param.name)}: {_type(param.type, False, sent=sent)}" for param in function.params
    )
    return f"[{', '.join(params)}]"


def _label(name: str) -> str:
    label = re.sub(r"^(?=\d|$)|\W", "_", camel(name), flags=re.ASCII)
    return f"{label}_" if _RESERVED.fullmatch(label) else label


def _type(type: Type | None, complete: bool, *, sent: bool = False) -> str:
    """Returns the TypeScript type for a WIT type.

    With `complete`, records have every field, as in results. With `sent`, the type also admits the
    looser forms that a guest may send.
    """
    if type is None:
        return "null"
    inner = [_type(member, complete, sent=sent) for member in type.of]
    names = [ascii_json.dumps(snake(name)) for name in type.names]
    match type.kind:
        case "list" if sent and type.of == (Type("u8"),):
            return "Array<number> | Uint8Array"
        case "list":
            return f"Array<{inner[0]}>"
        case "tuple":
            return f"[{', '.join(inner)}]"
        case "option":
            return f"{inner[0]} | null"
        case "enum":
            return " | ".join(names)
        case "flags":
            return f"Array<{' | '.join(names)}>"
        case "result":
            return f"{{ ok: {inner[0]} }} | {{ err: {inner[1]} }}"
        case "variant":
            cases = zip(names, type.of, inner, strict=True)
            return " | ".join(
                f"{{ {name}: {payload} }}" if of else name for name, of, payload in cases
            )
        case "record":
            marks = ["?" if of and of.kind == "option" and not complete else "" for of in type.of]
            fields = zip(names, marks, inner, strict=True)
            return f"{{ {'; '.join(f'{name}{mark}: {member}' for name, mark, member in fields)} }}"
    return _SCALARS.get(type.kind, "number")
