"""The Redis of one test."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from urllib.parse import quote

from journal.redis.embedded import server_program
from stele_core.errors import SteleError

# Its input ends when its owner does, however that comes about. So does its output with Redis.
_MINDER = """
"$1" --port 0 --unixsocket "$2/socket" --save "" --dir "$2" &
exec >&- 2>&-
read -r _
kill -9 $!
wait
rm -r "$2"
"""


@contextlib.contextmanager
def throwaway_url() -> Iterator[str]:
    """A Redis that stores nothing, opens no port, and never outlives this process."""
    program, folder = server_program(), tempfile.mkdtemp(prefix="stele-")
    minder = subprocess.Popen(
        ["/bin/sh", "-c", _MINDER, "sh", program, folder],
        env={"LC_ALL": "C", "PATH": os.defpath},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        said = b""
        for said in minder.stdout or ():
            if b"ready to accept connections" in said.lower():
                break
        else:
            cause = said.decode(errors="replace").strip()
            raise SteleError("private_redis", f"A Redis did not start in {folder}: {cause}")
        yield f"unix://{quote(folder)}/socket"
    finally:
        minder.communicate(b"\n")  # a forked child may be holding the pipe open
