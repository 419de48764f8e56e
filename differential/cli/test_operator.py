"""Temporal's own command line, used on namespaces, search attributes and Nexus endpoints."""

import re

from differential.cli.support import QUEUE, TAB


async def test_namespaces(temporal):
    await temporal.text("operator namespace create -n bar --retention 48h --email a@example.com")
    await temporal.text("operator namespace update -n bar --description drinks --data floor=1")
    bar = await temporal.json("operator namespace describe -n bar")
    info = bar["namespaceInfo"]
    assert (info["description"], info["data"]) == ("drinks", {"floor": "1"})
    assert bar["config"]["workflowExecutionRetentionTtl"] == "172800s"

    async def names():
        listed = await temporal.json("operator namespace list")
        return sorted(row["namespaceInfo"]["name"] for row in listed)

    assert await names() == ["bar", "default"]
    await temporal.text("operator namespace delete -n bar --yes")
    assert await names() == ["default"]
    assert "SERVING" in await temporal.text("operator cluster health")
    assert "sqlite" in await temporal.text("operator cluster describe")


async def test_search_attributes(temporal):
    await temporal.text(
        "operator search-attribute create --name waiter --type Keyword --name seats --type Int"
    )
    assert re.search(r"seats +Int", await temporal.text("operator search-attribute list"))
    await temporal.text(
        'workflow start -w tab --search-attribute waiter="ann" --search-attribute seats=4', *TAB
    )
    await temporal.open_tabs("other")
    await temporal.counted("", 2)
    (found,) = await temporal.json("workflow list --query", "waiter = 'ann' AND seats > 3")
    assert found["execution"]["workflowId"] == "tab"

    await temporal.text("operator search-attribute remove --name seats --yes")
    refusal = await temporal.text("workflow list --query", "seats > 3", status=1)
    assert "'seats' is not a valid search attribute" in refusal


async def test_a_nexus_endpoint_is_created_changed_and_deleted(temporal):
    endpoint, name = "operator nexus endpoint", "--name=bar"
    target = ("--target-namespace=default", f"--target-task-queue={QUEUE}")
    await temporal.text(f"{endpoint} create", name, *target, "--description=Pours drinks")
    assert "already registered" in await temporal.text(
        f"{endpoint} create", name, *target, status=1
    )
    assert "Pours drinks" in await temporal.text(f"{endpoint} get", name)
    await temporal.text(f"{endpoint} update", name, "--target-task-queue=cellar")
    [listed] = await temporal.json(f"{endpoint} list")
    assert listed["spec"]["target"]["worker"] == {"namespace": "default", "taskQueue": "cellar"}
    await temporal.text(f"{endpoint} delete", name)
    assert "not found" in await temporal.text(f"{endpoint} get", name, status=1)
