"""Handler classes that have yet to become declarations."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf.message_factory import GetMessageClass

from tt_persist._api.fields import Fields
from tt_persist._kinds.base.rpcs import WORKFLOW_SERVICE, Call, Permission, Rpc, Scope

_T = TypeVar("_T")


def route(name: str, permission: Permission, **options: Any) -> Callable[[_T], _T]:
    def mark(handler: _T) -> _T:
        vars(handler).setdefault("routes", []).append((name, permission, options))
        return handler

    return mark


def legacy_rpcs(*classes: Any) -> list[Rpc[Any, Any]]:
    return [
        _rpc(cls, function, name, permission, **options)
        for cls in classes
        for _, function in inspect.getmembers(cls, inspect.isfunction)
        for name, permission, options in getattr(function, "routes", [])
    ]


def _rpc(
    cls: Any,
    function: Any,
    name: str,
    permission: Permission,
    service: Any = WORKFLOW_SERVICE,
    wants_headers: bool = False,
    **options: Any,
) -> Rpc[Any, Any]:
    def serve(call: Call, request: Any) -> Any:
        this = call.deps.per_host(cls)
        if options.get("scope", Scope.NAMESPACE) is not Scope.NAMESPACE:
            return function(this, request)
        if options.get("token_type"):
            return function(this, call.namespace, call.token, request)
        if wants_headers and call.context:
            headers = dict(call.context.invocation_metadata() or ())
            return function(this, call.namespace, request, headers)
        return function(this, call.namespace, request)

    method = service.methods_by_name[name]
    return Rpc(
        GetMessageClass(method.input_type),
        GetMessageClass(method.output_type),
        name=name,
        public_service=service,
        permission=permission,
        fields=Fields("*"),
        serve=serve,
        **options,
    )
