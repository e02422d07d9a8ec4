"""Turns the description of a Python app into a deployment."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from broker.apps.stored_modules import module_digest
from broker.catalog.definitions import CronSchedule, Deployment, Function, Native, Param
from broker.catalog.deployments import load_deployment
from broker.types.names import JSON, JSON_RESULT
from broker.types.schema_text import without_prose
from journal.model.transitions import Rate
from stele_core.apps.description import AppDescription, FunctionDescription


class AppBuild(NamedTuple):
    """One version of an app, ready to be stored."""

    version: str
    deployment: Deployment
    encoded: bytes  # the deployment, as Redis holds it


def build_app(
    description: AppDescription, files_digest: str, workflow_sources: Mapping[str, str]
) -> AppBuild:
    """Build the deployment for an app. `workflow_sources` has the text of modules, by name."""
    app = description.name
    modules = {name: module_digest(app, name, text) for name, text in workflow_sources.items()}
    functions = {function.name: _function(function, modules) for function in description.functions}
    schedules = [
        CronSchedule(
            name=function.name,
            function=function.name,
            cron=function.options.cron,
            timezone=function.options.timezone,
        )
        for function in description.functions
        if function.options.cron
    ]
    return encode_app(
        Deployment(app=app, functions=functions, schedules=schedules, files_digest=files_digest)
    )


def encode_app(deployment: Deployment) -> AppBuild:
    """Encode a deployment, and name it by its digest."""
    encoded = msgspec.json.encode(deployment)  # unsorted, as the order of a model's fields counts
    version = hashlib.sha256(encoded).hexdigest()[:16]
    return AppBuild(version, load_deployment(encoded, version), encoded)


def _function(described: FunctionDescription, module_digests: Mapping[str, str]) -> Function:
    options = described.options
    is_workflow = described.kind == "workflow"
    schemas = [without_prose(described.params_schema), without_prose(described.result_schema)]
    native = Native(
        module=described.module,
        module_digest=module_digests.get(described.module) if is_workflow else None,
        signature=hashlib.sha256(msgspec.json.encode(schemas, order="sorted")).hexdigest()[:12],
        defaults={
            param.name: param.default_json for param in described.params if param.has_default
        },
        params_schema=described.params_schema,
        result_schema=described.result_schema,
        doc=described.doc,
    )
    function = Function(
        name=described.name,
        kind=described.kind,
        params=[Param(name=param.name, type=JSON) for param in described.params],
        returns=JSON_RESULT,
        native=native,
        time_limit_ms=options.timeout_ms,
        at_once=options.concurrency,
        rate=Rate(options.rate.count, options.rate.per_ms) if options.rate else None,
        limit_key=options.limit_key,
        limit_per_shard=options.limit_per_shard,
        retention_ms=options.retention_ms,
        messages=described.messages,
    )
    if is_workflow:
        function.on_cancel = "throw"
    else:
        function.max_retries = options.retries
        function.backoff_ms = options.backoff_ms
        function.max_backoff_ms = options.max_backoff_ms
    return function
