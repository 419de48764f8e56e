"""Workflows that start, signal and close other workflows, most often on other shards."""

from simulation.client import Client
from simulation.flow import Flow, by_kind
from simulation.ledger import Ledger
from simulation.workloads.endings import expect_endings
from simulation.workloads.messages import FINISH


def parent(flow: Flow) -> None:
    awaited, left_behind = f"{flow.workflow_id}/awaited", f"{flow.workflow_id}/left"
    started = [flow.start_child(awaited, "listen"), flow.start_child(left_behind, "idle")]
    if all(started) and flow.signal(awaited, FINISH) and flow.child_completed(awaited):
        flow.complete()


def notify(flow: Flow) -> None:
    sent = [flow.signal(flow.argument, name) for name in "ab"]
    if all(sent) and flow.signal(flow.argument, FINISH):
        flow.complete()


def await_chain(flow: Flow) -> None:
    child_id = f"{flow.workflow_id}/chain"
    if flow.start_child(child_id, "count_down", 1) and flow.child_completed(child_id):
        flow.complete()


def call_off(flow: Flow) -> None:
    child_id = f"{flow.workflow_id}/idle"
    is_asked = flow.start_child(child_id, "idle") and flow.cancel(child_id)
    if is_asked and flow.events["child_workflow_execution_canceled"]:
        flow.complete()


async def children(client: Client, name: str) -> None:
    await client.start(name, "parent")
    expect_endings(client, name, "COMPLETED")
    expect_endings(client, f"{name}/awaited", "COMPLETED")
    expect_endings(client, f"{name}/left", "TERMINATED")


async def continuing_children(client: Client, name: str) -> None:
    await client.start(name, "await_chain")
    expect_endings(client, name, "COMPLETED")
    expect_endings(client, f"{name}/chain", "CONTINUED_AS_NEW", "COMPLETED")


async def cancelled_children(client: Client, name: str) -> None:
    await client.start(name, "call_off")
    expect_endings(client, name, "COMPLETED")
    expect_endings(client, f"{name}/idle", "CANCELED")


async def external_signals(client: Client, name: str) -> None:
    listener = f"{name}/listener"

    def check(ledger: Ledger) -> None:
        events = by_kind(event for run in ledger.runs_of(listener) for event in run.events)
        names = [each.signal_name for _, each in events["workflow_execution_signaled"]]
        assert len(set(names)) == len(names), f"the runs of {listener} have the signals {names}"

    client.final_checks.append(check)
    await client.start(listener, client.random.choice(("listen", "listen_in_turns")))
    await client.start(name, "notify", listener)
    for signal_name in ("a", "b", FINISH):
        client.promise_signal(listener, signal_name)
    expect_endings(client, name, "COMPLETED")


PROGRAMS = (parent, notify, await_chain, call_off)
WORKLOADS = (children, continuing_children, cancelled_children, external_signals)
