"""The entry point of `python -m workers`."""

import sys
from pathlib import Path

# `-m` puts the current folder first, where the user may have a broker.py or a journal.py.
if Path.cwd().resolve() != Path(__file__).resolve().parent.parent:
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path.cwd().resolve()]

from workers.command import worker

if __name__ == "__main__":
    worker(prog_name="python -m workers")
