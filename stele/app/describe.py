"""Describes an app for a worker."""

import contextlib
import inspect
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from stele.app.app import App
from stele.app.functions import AnyFunction
from stele.app.messages import codec_of
from stele.app.signature import Parameter, Signature
from stele.errors import ValueMismatch
from stele_core.apps.description import AppDescription, FunctionDescription, ParameterDescription

# A result is written as it is read, with no computed fields, so one mode describes both.
_MODE: JsonSchemaMode = "validation"


class _SchemaGenerator(GenerateJsonSchema):
    """Allows any JSON for a type that has a validator and no JSON Schema."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """Marks a Decimal, which could not otherwise be told from `float | str`."""
        return {**super().decimal_schema(schema), "format": "decimal"}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}


def describe(app: App) -> AppDescription:
    """Raises `DeclarationError` if a function has an annotation that cannot be used."""
    functions = [_describe_function(app.functions[name]) for name in sorted(app.functions)]
    return AppDescription(app.name, functions)


def _describe_function(function: AnyFunction) -> FunctionDescription:
    signature = function.signature
    return FunctionDescription(
        name=function.name,
        kind=function.kind,
        is_async=function.is_async,
        options=function.settings,
        params=[_describe_parameter(parameter) for parameter in signature.parameters.values()],
        params_schema=_params_schema(signature),
        result_schema=_SchemaGenerator().generate(signature.result.core_schema, _MODE),
        doc=inspect.getdoc(function.fn) or "",
        module=function.module,
        messages={
            name: _SchemaGenerator().generate(codec_of(cls).core_schema, _MODE)
            for name, cls in function.messages.by_name.items()
        },
    )


def _describe_parameter(parameter: Parameter) -> ParameterDescription:
    default_json = None
    if parameter.has_default:
        with contextlib.suppress(ValueMismatch):
            default_json = parameter.codec.encode(parameter.default).decode()
    return ParameterDescription(parameter.name, parameter.has_default, default_json)


def _params_schema(signature: Signature) -> dict[str, Any]:
    parameters = signature.parameters.values()
    inputs = [(parameter.name, _MODE, parameter.codec.core_schema) for parameter in parameters]
    schemas, definitions = _SchemaGenerator().generate_definitions(inputs)
    schema = {
        "type": "object",
        "properties": {parameter.name: schemas[parameter.name, _MODE] for parameter in parameters},
        "required": [parameter.name for parameter in parameters if not parameter.has_default],
        "additionalProperties": False,
    }
    return {**schema, "$defs": definitions} if definitions else schema
