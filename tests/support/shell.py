"""The real commands, in processes of their own."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent


class Shell:
    """A user's terminal, in one folder."""

    def __init__(self, folder, url=None, bin=BIN):
        self.folder, self.bin = folder, bin
        self.env = {
            name: value for name, value in os.environ.items() if not name.startswith("STELE_")
        }
        self.env["PATH"] = f"{bin}{os.pathsep}{self.env['PATH']}"
        if url:
            self.env["STELE_REDIS_URL"] = url
        self._started = []

    def run(self, *command, status=0):
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=100
        )
        # An indented one is that of the user's function, which `-f` prints.
        assert "Traceback" not in done.stderr.replace("\n    Traceback", ""), done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def stele(self, *arguments, status=0):
        return self.run(self.bin / "stele", *arguments, status=status)

    def json(self, *arguments, status=0):
        return json.loads(self.stele(*arguments, "--json", status=status).stdout)

    def spawn(self, *command, **env):
        process = subprocess.Popen(
            command,
            cwd=self.folder,
            env=self.env | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._started.append(process)
        return process

    def worker(self, *arguments, **env):
        return self.ready(self.spawn(self.bin / "python", "-m", "workers", *arguments, **env))

    def ready(self, process):
        said = []
        for line in process.stderr:
            if '"Ready"' in line:
                return process
            said.append(line)
        raise AssertionError("".join(said))

    def close(self):
        for process in (each for each in self._started if each.poll() is None):
            process.terminate()
            try:
                process.communicate(timeout=3)
            except subprocess.TimeoutExpired:
                process.kill()
                process.communicate()
        if (self.folder / ".stele/url").exists():  # the last command to leave stops its Redis
            subprocess.run(
                [self.bin / "stele", "functions"],
                cwd=self.folder,
                env=self.env,
                capture_output=True,
            )
