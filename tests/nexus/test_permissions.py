"""Who may call which endpoint."""

import grpc
import pytest
from temporalio.api.workflowservice.v1 import WorkflowServiceStub
from temporalio.client import Client
from temporalio.service import RPCError

from tests.frontend.signing import KEY, as_caller, public_pem, signed
from tests.scenarios.by_hand import start_call
from tests.scenarios.operations import operate, operation, worker_spec
from tests.scenarios.stage import NAMESPACE, OTHER_NAMESPACE, Connection, Stage
from tt_persist import Access, Server

OWN = f"{NAMESPACE}:write"
CASES = [
    ("ours", [], True),
    ("theirs", [], False),
    ("theirs", ["theirs:call"], True),
    ("theirs", [f"{OTHER_NAMESPACE}:write"], True),
    ("theirs", ["temporal-system:write"], True),
    ("theirs", [f"{OTHER_NAMESPACE}:read", "ours:call", "theirs:admin", ":write"], False),
    ("outside", [f"{OTHER_NAMESPACE}:admin"], False),
    ("outside", ["outside:call"], True),
    ("not-made-yet", [], False),
]


async def _stage(address, stub, *permissions):
    client = await Client.connect(address, api_key=signed(*permissions), tls=False)
    return Stage("caller", Connection(client, stub))


async def test_a_caller_needs_the_endpoint_or_its_namespace(tmp_path, subtests):
    (keys := tmp_path / "keys.pem").write_bytes(public_pem(KEY))
    options = {"namespaces": [NAMESPACE, OTHER_NAMESPACE], "access": Access(jwt_keys=str(keys))}
    async with (
        Server("memory://", **options) as server,
        grpc.aio.insecure_channel(server.address) as channel,
    ):
        stub = WorkflowServiceStub(channel)
        stage = await _stage(server.address, stub, "temporal-system:admin")
        outside = {"name": "outside", "target": {"external": {"url": "http://127.0.0.1:1"}}}
        for spec in (
            worker_spec("ours", "q"),
            worker_spec("theirs", "q", OTHER_NAMESPACE),
            outside,
        ):
            await operate(stage, "create", spec=spec)
        tenant = await _stage(server.address, stub, f"{NAMESPACE}:admin", "ours:call")
        with pytest.raises(RPCError, match="temporal-system:admin"):
            await operate(tenant, "create", spec=worker_spec("mine", "q"))

        for number, (endpoint, permissions, is_allowed) in enumerate(CASES):
            caller, name = as_caller(OWN, *permissions), f"w{number}"
            await start_call(stage, workflow_id=name, **caller)
            task = await stage.call("PollWorkflowTaskQueue", task_queue={"name": name}, **caller)
            completion = stage.call(
                "RespondWorkflowTaskCompleted",
                task_token=task.task_token,
                commands=[operation("ours"), operation(endpoint)],
                **caller,
            )
            with subtests.test(f"{endpoint} with {permissions}"):
                if is_allowed:
                    await completion
                else:
                    await completion.refused("PERMISSION_DENIED", f"{endpoint}:call")
