"""The OpenAPI document, from the tables of routes and the stream service's descriptors."""

import importlib.metadata
import re
from collections.abc import Iterator
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from temporalio.api.enums.v1 import ExecutionType

from tt_persist._api.fields import is_repeated
from tt_persist._api.streams import STREAM_SERVICE
from tt_persist._cluster.nexus_wire import COMPLETION_PATH
from tt_persist._roles.frontend.http.endpoints import ENDPOINTS, Endpoint

_Json = dict[str, Any]
_ADDRESS_FIELDS = ("namespace", "execution", "workflow_id", "channel", "stream")
_SCALARS: dict[int, _Json] = {
    FieldDescriptor.TYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.TYPE_STRING: {"type": "string"},
    FieldDescriptor.TYPE_BYTES: {"type": "string", "contentEncoding": "base64"},
    FieldDescriptor.TYPE_INT32: {"type": "integer", "format": "int32"},
    FieldDescriptor.TYPE_INT64: {"type": ["string", "integer"], "format": "int64"},
}
_WELL_KNOWN: dict[str, _Json] = {
    "google.protobuf.Duration": {"type": "string", "examples": ["3600s"]},
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
}
_ERROR = {
    "type": "object",
    "properties": {"code": {"type": "string"}, "message": {"type": "string"}},
}

_NEXUS_SERVICES = {
    "AtEndpoint": "/nexus/endpoints/{id}/services",
    "AtTaskQueue": "/namespaces/{namespace}/task-queues/{task_queue}/nexus-services",
}
_NEXUS_CALLBACKS = {"": COMPLETION_PATH, "InNamespace": "/namespaces/{namespace}" + COMPLETION_PATH}


def document() -> _Json:
    paths: dict[str, _Json] = {}
    schemas: _Json = {"Error": _ERROR}
    for endpoint in ENDPOINTS:
        paths.setdefault(endpoint.path, {})[endpoint.verb.lower()] = _operation(endpoint, schemas)
    paths |= {path: {"post": operation} for path, operation in _nexus_operations()}
    bearer = {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}
    version = importlib.metadata.version("tt-persist")
    return {
        "openapi": "3.1.0",
        "info": {"title": "tt-persist streams, channels and Nexus", "version": version},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"bearer": bearer}},
        "security": [{}, {"bearer": []}],
    }


def _operation(endpoint: Endpoint, schemas: _Json) -> _Json:
    method = STREAM_SERVICE.methods_by_name[endpoint.rpc]
    owner = ExecutionType.Name(endpoint.owner_type).removeprefix("EXECUTION_TYPE_").title()
    name = "FollowStream" if endpoint.follows else endpoint.rpc
    parameters = _path_parameters(endpoint.path)
    if "{workflow_id}" in endpoint.path:
        owner = f"Workflow{owner}"
    if endpoint.owner_type:
        parameters.append(_parameter("runId", "query"))
    success = _content("application/json", _reference(method.output_type, schemas))
    if endpoint.follows:
        parameters += [_parameter(each, "query") for each in ("offset", "lastN", "tail")]
        parameters.append(_parameter("Last-Event-ID", "header"))
        success = _content("text/event-stream", {"type": "string"})
    failure = _content("application/json", {"$ref": "#/components/schemas/Error"})
    operation: _Json = {
        "operationId": f"{name}Of{owner}" if endpoint.owner_type else name,
        "parameters": parameters,
        "responses": {
            "200": {"description": "Success", **success},
            "default": {"description": "A refusal, with its gRPC status code", **failure},
        },
    }
    if endpoint.verb in ("POST", "PUT"):
        body = _object(method.input_type, schemas, _ADDRESS_FIELDS)
        operation["requestBody"] = _content("application/json", body)
    return operation


def _nexus_operations() -> Iterator[tuple[str, _Json]]:
    for where, prefix in _NEXUS_SERVICES.items():
        yield _nexus_operation(
            f"StartOperation{where}",
            path := prefix + "/{service}/{operation}",
            {"200": "The result", "201": "The operation's token", "424": "The operation's failure"},
            query=["callback"],
            headers=["Nexus-Request-Id", "Nexus-Link", "Request-Timeout", "Operation-Timeout"],
        )
        yield _nexus_operation(
            f"CancelOperation{where}",
            f"{path}/cancel",
            {"202": "The handler has taken the cancellation"},
            query=["token"],
            headers=["Nexus-Operation-Token", "Request-Timeout"],
            has_body=False,
        )
    for where, path in _NEXUS_CALLBACKS.items():
        yield _nexus_operation(
            f"CompleteOperation{where}",
            path,
            {"200": "The outcome is recorded"},
            query=[],
            headers=["Temporal-Callback-Token", "Nexus-Operation-State", "Nexus-Operation-Token"],
        )


def _nexus_operation(
    name: str,
    path: str,
    responses: dict[str, str],
    *,
    query: list[str],
    headers: list[str],
    has_body: bool = True,
) -> tuple[str, _Json]:
    responses = responses | {"default": "A refusal, as a Nexus failure"}
    operation: _Json = {
        "operationId": name,
        "parameters": [
            *_path_parameters(path),
            *(_parameter(each, "query") for each in query),
            *(_parameter(each, "header") for each in headers),
        ],
        "responses": {status: {"description": text} for status, text in responses.items()},
    }
    if has_body:
        operation["requestBody"] = {"content": {"application/json": {}, "*/*": {}}}
    return path, operation


def _path_parameters(path: str) -> list[_Json]:
    return [_parameter(name, "path") for name in re.findall(r"{(\w+)}", path)]


def _parameter(name: str, place: str) -> _Json:
    return {"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}}


def _content(media_type: str, schema: _Json) -> _Json:
    return {"content": {media_type: {"schema": schema}}}


def _reference(message: Descriptor, schemas: _Json) -> _Json:
    if message.full_name in _WELL_KNOWN:
        return _WELL_KNOWN[message.full_name]
    if message.name not in schemas:
        schemas[message.name] = _object(message, schemas)
    return {"$ref": f"#/components/schemas/{message.name}"}


def _object(message: Descriptor, schemas: _Json, left_out: tuple[str, ...] = ()) -> _Json:
    fields = (field for field in message.fields if field.name not in left_out)
    properties = {field.json_name: _field(field, schemas) for field in fields}
    return {"type": "object", "properties": properties}


def _field(field: Any, schemas: _Json) -> _Json:
    if (message := field.message_type) is not None:
        if message.GetOptions().map_entry:
            value = _field(message.fields_by_name["value"], schemas)
            return {"type": "object", "additionalProperties": value}
        schema = _reference(message, schemas)
    elif field.enum_type is not None:
        schema = {"type": "string", "enum": list(field.enum_type.values_by_name)}
    else:
        schema = _SCALARS[field.type]
    return {"type": "array", "items": schema} if is_repeated(field) else schema
