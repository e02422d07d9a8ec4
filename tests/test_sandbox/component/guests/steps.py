"""An activity that runs whatever Python a test sends it."""

import contextlib
import gzip
import json
import os
import random
import socket
import sys
import time
import uuid
from datetime import datetime

from componentize_py_types import Err
from stele_http import fetch
from wit_world.exports import steps as types
from wit_world.imports import log
from wit_world.imports import wasi_http_outgoing_handler as handler
from wit_world.imports import wasi_http_types as http

READ_EARLY = os.environ.get("READ_EARLY")
if READ_EARLY:  # which is so only where the top level is left to each run
    EARLY_ID = uuid.uuid4().hex
    EARLY_GENERATOR = random.Random()
    EARLY_TIME = time.time()


def run(code):
    exec(code, scope := dict(globals()))
    return json.dumps(scope.get("result"))


def late_rate():
    from pricing.rates import RATE

    return RATE


def run_bare(code):
    run(code)


def run_variant(code):
    run(code)


def run_floats(code):
    return eval(code)


run_order = run_nothing = run_floats


def __getattr__(name):
    return lambda value: value  # every echo-…
