"""The npm packages of tests/package.json, installed once for all tests."""

import fcntl
import functools
import shutil
import subprocess
from pathlib import Path

MANIFEST = Path(__file__).parents[1] / "package.json"
CACHE = Path(__file__).parents[2] / ".npm-packages"


@functools.cache
def node_modules():
    """The folder of the packages, which are installed first if the list has changed."""
    CACHE.mkdir(exist_ok=True)
    installed = CACHE / "installed.json"
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests may run in several processes
        if not installed.exists() or installed.read_bytes() != MANIFEST.read_bytes():
            shutil.copy(MANIFEST, CACHE)
            options = ["--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts"]
            subprocess.run(["npm", "install", "--prefer-offline", *options], cwd=CACHE, check=True)
            shutil.copy(MANIFEST, installed)
    return CACHE / "node_modules"


def add_packages(folder):
    """Give an app's folder all the packages, and return the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "node_modules").exists():
        (folder / "node_modules").symlink_to(node_modules())
    return folder


if __name__ == "__main__":
    node_modules()
