"""The Redis of one test."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from urllib.parse import quote

from journal.redis.embedded import server_program
from stele_core.errors import SteleError

# Runs Redis until standard input closes, which happens however this process ends. Only Redis keeps
# standard output open, so that closes if Redis fails to start.
_SUPERVISOR = """
"$1" --port 0 --unixsocket "$2/socket" --save "" --dir "$2" &
exec >&- 2>&-
read -r _
kill -9 $!
wait
rm -r "$2"
"""


@contextlib.contextmanager
def throwaway_url() -> Iterator[str]:
    """Start a Redis that saves nothing, opens no port and ends with this process."""
    program = server_program()
    folder = tempfile.mkdtemp(prefix="stele-")
    supervisor = subprocess.Popen(
        ["/bin/sh", "-c", _SUPERVISOR, "sh", program, folder],
        env={"LC_ALL": "C", "PATH": os.defpath},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        line = b""
        for line in supervisor.stdout or ():
            if b"ready to accept connections" in line.lower():
                break
        else:
            cause = line.decode(errors="replace").strip()
            raise SteleError("private_redis", f"A Redis did not start in {folder}: {cause}")
        yield f"unix://{quote(folder)}/socket"
    finally:
        supervisor.communicate(b"\n")  # a forked child may be holding the pipe open
