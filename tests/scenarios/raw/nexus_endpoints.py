"""The operator's RPCs for Nexus endpoints."""

import uuid

from temporalio.api.operatorservice.v1 import DeleteNamespaceRequest

from tests.scenarios import commands as c
from tests.scenarios.by_hand import raw_scenario
from tests.scenarios.operations import endpoint_name, handler, operate, worker_spec
from tests.scenarios.stage import OTHER_NAMESPACE
from tests.scenarios.stock import rpc_error

UNKNOWN_ID = str(uuid.UUID(int=7))


def _url_spec(name, url):
    return {"name": name, "target": {"external": {"url": url}}}


async def _refused(stage, code, verb, **fields):
    with rpc_error(stage, code):
        await operate(stage, verb, **fields)


@raw_scenario
async def an_endpoints_life(stage):
    name = endpoint_name(stage)
    spec = worker_spec(name, "orders", OTHER_NAMESPACE, description=c.payload("Sells things"))
    created = stage.note("created", await operate(stage, "create", spec=spec)).endpoint
    assert (created.version, created.HasField("last_modified_time")) == (1, False)
    assert (await operate(stage, "get", id=created.id)).endpoint == created
    assert list((await operate(stage, "list", name=name)).endpoints) == [created]
    await _refused(stage, "ALREADY_EXISTS", "create", spec=spec)

    renamed = _url_spec(f"{name}-2", "https://example.com/nexus")
    updated = (await operate(stage, "update", id=created.id, version=1, spec=renamed)).endpoint
    updated.ClearField("created_time")  # Temporal loses it.
    assert stage.note("updated", updated).version == 2
    await _refused(stage, "FAILED_PRECONDITION", "update", id=created.id, version=1, spec=spec)
    assert not (await operate(stage, "list", name=name)).endpoints

    await operate(stage, "delete", id=created.id, version=2)
    await _refused(stage, "NOT_FOUND", "get", id=created.id)
    await _refused(stage, "NOT_FOUND", "delete", id=created.id, version=2)
    await _refused(stage, "NOT_FOUND", "update", id=created.id, version=2, spec=spec)


@raw_scenario
async def endpoints_are_listed_in_pages(stage):
    made = {(await handler(stage, suffix=str(number))).name for number in range(5)}
    names, token = [], b""
    while True:
        page = await operate(stage, "list", page_size=2, next_page_token=token)
        assert len(page.endpoints) <= 2
        names += [each.spec.name for each in page.endpoints]
        if not (token := page.next_page_token):
            break
    assert stage.note("listed", sorted(name for name in names if name in made)) == sorted(made)


@raw_scenario
async def bad_endpoints(stage):
    for spec in (
        {},
        worker_spec("x" * 201, "orders"),
        worker_spec("under_score", "orders"),
        worker_spec("line\n", "orders"),
        worker_spec("shop", ""),
        worker_spec("shop", "/_sys/orders"),
        worker_spec("shop", "orders", ""),
        worker_spec("shop", "orders", description=c.payload("x" * 20_000)),
        _url_spec("shop", ""),
        _url_spec("shop", "ftp://example.com"),
        _url_spec("shop", "https://example.com/" + "x" * 4096),
    ):
        await _refused(stage, "INVALID_ARGUMENT", "create", spec=spec)
    await _refused(stage, "FAILED_PRECONDITION", "create", spec=worker_spec("shop", "q", "absent"))
    await _refused(stage, "INVALID_ARGUMENT", "get")
    await _refused(stage, "INVALID_ARGUMENT", "delete", id=UNKNOWN_ID)
    await _refused(stage, "INVALID_ARGUMENT", "list", page_size=-1)
    await _refused(stage, "INVALID_ARGUMENT", "list", page_size=1001)


@raw_scenario
async def a_namespace_that_an_endpoint_names_is_not_deleted(stage):
    namespace, day = endpoint_name(stage), c.duration(86_400)
    await stage.call(
        "RegisterNamespace", namespace=namespace, workflow_execution_retention_period=day
    )
    await stage.call("DescribeNamespace", namespace=namespace).unrecorded
    await handler(stage, namespace)
    with rpc_error(stage, "FAILED_PRECONDITION"):
        await stage.client.operator_service.delete_namespace(
            DeleteNamespaceRequest(namespace=namespace)
        )
