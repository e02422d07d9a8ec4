"""A workflow that runs whatever Python a test sends it."""

import json
import os
import random
import time
import uuid
from datetime import UTC, datetime, timedelta

from componentize_py_types import Ok, Some
from stele_workflow import Cancelled, Err, call, join_set, now, sleep, when
from wit_world.imports import (
    api,
    api_ext,
    api_schedule,
    api_stub,
    execution,
    flow,
    flow_ext,
    log,
    steps,
    steps_ext,
)
from wit_world.imports import time as wit_time
from wit_world.imports import workflow_support as support


def case(attempt, *params):
    """The name of the error's case."""
    try:
        attempt(*params)
    except Err as error:
        return type(error.value).__name__.rpartition("_")[2]


def error_of(attempt, *params):
    """The value of the error that it raises."""
    try:
        attempt(*params)
    except Err as error:
        return error.value


def function(name):
    return execution.Function(*name.rsplit(".", 1))


def run(code):
    exec(code, scope := dict(globals()))
    return json.dumps(scope.get("result"))


def __getattr__(name):
    return getattr(steps, name)  # every echo-…
