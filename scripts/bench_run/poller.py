"""The external worker of the workload `python`. Its argument is the server's address."""

import sys

from stele.external import Worker

CONCURRENCY = 64

if __name__ == "__main__":
    worker = Worker(sys.argv[1], concurrency=CONCURRENCY)
    worker.topic("add")(lambda task: {"sum": task.variables["a"] + task.variables["b"]})
    worker.run()
