"""Finds the files that declare an app, given the path that a user named."""

from pathlib import Path

from broker.deploy.app.reader import APP_FILES
from broker.deploy.bpmn import planning as bpmn
from broker.deploy.manifest.tables import DeployError
from broker.deploy.realm.evaluation import REALM

MANIFEST = "deployment.toml"


def locate(path: Path) -> tuple[Path | None, Path | None]:
    """Returns the paths of an app's manifest and realm.ts. Either may be None."""
    if path.name in APP_FILES and path.is_file():
        return _if_exists(path.with_name(MANIFEST)), None
    if path.is_dir():
        manifest = _if_exists(path / MANIFEST)
        realm = _if_exists(path / REALM)
        if manifest or realm or locate_module(path) or bpmn.locate_diagrams(path):
            return manifest, realm
        others = ", ".join(sorted(str(other) for other in path.glob("*.toml")))
        advice = f"Name the manifest itself: {others}." if others else "Write one."
        wanted = f"{MANIFEST}, {APP_FILES[0]}, {REALM} or .bpmn file"
        raise DeployError([f"{path} holds no {wanted}. {advice}"])
    if path.suffix.lower() == ".toml":
        return path, None
    if path.name == REALM:
        return None, path
    if bpmn.locate_diagrams(path):
        return None, None
    what = "is not a manifest" if path.exists() else "does not exist"
    raise DeployError(
        [f"{path} {what}. Give a folder, a {APP_FILES[0]}, a .toml or .bpmn file, or a {REALM}."]
    )


def locate_module(path: Path) -> Path | None:
    """Returns an app's stele.app.ts, which is deployed together with its deployment.toml."""
    if not (path.is_dir() or path.name in (MANIFEST, *APP_FILES)):
        return None
    folder = path if path.is_dir() else path.parent
    found = [folder / name for name in APP_FILES if (folder / name).is_file()]
    if len(found) > 1:
        raise DeployError([f"{folder} holds both {' and '.join(APP_FILES)}. Remove one."])
    return found[0] if found else None


def _if_exists(path: Path) -> Path | None:
    return path if path.exists() else None
