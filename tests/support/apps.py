"""Short ways to write an app."""

import json
from datetime import UTC, datetime

API = "t:app/api"


def activity(name, code, params="", returns="result<json, string>", **keys):
    """`code` is a module, or just the function. `params` reads "a: u32; b: string"."""
    return _entry("activity_js", name, params, returns, content=_module(code), **keys)


def workflow(name, code, params="", returns="result<json, string>", **keys):
    """Its code has the app's functions as `api` and their extensions as `ext`."""
    imports = f'import * as api from "{API}"; import * as ext from "t:app-obelisk-ext/api";\n'
    return _entry("workflow_js", name, params, returns, content=imports + _module(code), **keys)


def stub(name, params="", returns="result<json, string>"):
    return _entry("activity_stub", name, params, returns)


def write_app(folder, *entries, files=None):
    folder.mkdir(parents=True, exist_ok=True)
    manifest = {"deployment.toml": "\n".join(entries)} if entries else {}
    for name, text in (manifest | (files or {})).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def _module(code):
    return code if "export " in code else f"export default {code}"


def _entry(table, name, params, returns, **keys):
    pairs = [param.split(":", 1) for param in params.split(";") if param]
    keys = {
        "ffqn": name if "/" in name else f"{API}.{name}",
        "params": [{"name": label.strip(), "type": type} for label, type in pairs],
        "return_type": returns,
        **keys,
    }
    return entry(table, **keys)


def entry(table, **keys):
    return f"[[{table}]]\n" + "".join(f"{key} = {_toml(value)}\n" for key, value in keys.items())


def _toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)


def ms(count):
    return {"milliseconds": count}


ADD = activity("add", "(a, b) => a + b", "a: s32; b: s32", "result<s32, string>")
HANG = activity("hang", "() => new Promise((done) => setTimeout(done, 1e6))")
ASK = stub("ask")


def realm(code, about="", **handlers):
    """The files of a realm. Each handler's fields are a dict, or JavaScript; its namespace is `ns`."""
    members = "".join(
        f"{json.dumps(verb)}: {{ namespace: 'ns', ...{item if isinstance(item, str) else json.dumps(item)} }},\n"
        for verb, item in handlers.items()
    )
    definition = f"{{ name: 'depot', version: '1', handlers: {{\n{members}}}, {about} }}"
    return {"realm.ts": f"export default {definition}", "wasm/handlers.ts": code}


TWO_APPROVALS = workflow(
    "flow",
    """() => {
      const set = obelisk.createJoinSet({ name: "approval" });
      return [1, 2].map(() => { ext.askSubmit(set); return ext.askAwaitNext(set) }) }""",
)


START = datetime(2040, 1, 1, tzinfo=UTC)
