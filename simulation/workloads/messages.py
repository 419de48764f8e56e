"""Signals, updates and queries."""

import asyncio
from typing import Any

from simulation.client import NAMESPACE, Client
from simulation.flow import Flow
from simulation.worker import REJECTED_UPDATE
from simulation.workloads.endings import expect_endings
from tests.scenarios.commands import values

FINISH = "finish"


def listen(flow: Flow) -> None:
    if FINISH in flow.signals:
        flow.complete()


def listen_in_turns(flow: Flow) -> None:
    if FINISH in flow.signals:
        flow.complete()
    elif len(flow.signals) >= 2:
        flow.continue_as_new("")


async def _send_signals(client: Client, name: str, sender: str) -> None:
    for number in range(client.random.randint(1, 3)):
        await client.dawdle()
        await client.signal(name, f"{sender}{number}")


async def signals(client: Client, name: str) -> None:
    await client.start(name, client.random.choice(("listen", "listen_in_turns")))
    await asyncio.gather(*(_send_signals(client, name, sender) for sender in "ab"))
    await client.signal(name, FINISH)


async def signals_with_start(client: Client, name: str) -> None:
    program = client.random.choice(("listen", "listen_in_turns"))

    async def send(signal_name: str) -> None:
        fields = client.start_fields(name, program, "")
        reply = await client.call(
            "SignalWithStartWorkflowExecution", signal_name=signal_name, **fields
        )
        client.promise_signal(name, signal_name, reply.run_id)

    await asyncio.gather(send("a"), send("b"))
    await client.signal(name, FINISH)
    if program == "listen":
        expect_endings(client, name, "COMPLETED")


async def updates(client: Client, name: str) -> None:
    async def send(update_id: str) -> None:
        await client.dawdle()
        fields = _update_fields(name, update_id)
        reply = await client.call_when_ready("UpdateWorkflowExecution", **fields)
        _expect_outcome(client, name, update_id, reply)

    await client.start(name, "listen")
    await asyncio.gather(*map(send, ("u1", "u1", "u2", REJECTED_UPDATE)), client.signal(name, "a"))
    await client.signal(name, FINISH)
    expect_endings(client, name, "COMPLETED")


async def updates_with_start(client: Client, name: str) -> None:
    async def send(update_id: str) -> None:
        starting = client.start_fields(name, "listen", "") | {
            "namespace": NAMESPACE,
            "workflow_id_conflict_policy": "WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING",
        }
        updating = _update_fields(name, update_id) | {"namespace": NAMESPACE}
        operations = [{"start_workflow": starting}, {"update_workflow": updating}]
        reply = await client.call_when_ready("ExecuteMultiOperation", operations=operations)
        _expect_outcome(client, name, update_id, reply.responses[1].update_workflow)

    await asyncio.gather(send("u1"), send("u2"))
    await client.signal(name, FINISH)
    expect_endings(client, name, "COMPLETED")


def _update_fields(name: str, update_id: str) -> dict[str, Any]:
    return {
        "workflow_execution": {"workflow_id": name},
        "request": {"meta": {"update_id": update_id}, "input": {"name": "u"}},
    }


def _expect_outcome(client: Client, name: str, update_id: str, reply: Any) -> None:
    if update_id == REJECTED_UPDATE:
        assert reply.outcome.HasField("failure"), f"a rejection was answered {reply}"
        return
    assert values(reply.outcome.success) == [update_id], f"{update_id} was answered {reply}"
    client.promise(
        f"the update {update_id}",
        name,
        "workflow_execution_update_completed",
        lambda completed: completed.meta.update_id == update_id,
    )


async def queries(client: Client, name: str) -> None:
    await client.start(name, "listen")
    sent = []
    for signal_name in ("a", "b", FINISH):
        await client.signal(name, signal_name)
        sent.append(signal_name)
        await client.dawdle()
        reply = await client.call_when_ready(
            "QueryWorkflow", execution={"workflow_id": name}, query={"query_type": "signals"}
        )
        (seen,) = values(reply.query_result)
        assert seen == sent, f"after the signals {sent} a query saw {seen}"


PROGRAMS = (listen, listen_in_turns)
WORKLOADS = (signals, signals_with_start, updates, updates_with_start, queries)
