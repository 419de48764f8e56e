"""A poll that a worker repeats is parsed and checked once, but each call of it is judged."""

import dataclasses
import functools

import pytest
from grpc import StatusCode

from tests.frontend.harness import DEFAULT, running
from tests.frontend.signing import KEY, as_caller, public_pem
from tt_persist import Access
from tt_persist._roles.frontend import service
from tt_persist.namespaces import NamespaceState

QUEUE = {"task_queue": {"name": "q"}}

pytestmark = pytest.mark.parametrize("rpc", ["PollWorkflowTaskQueue", "PollActivityTaskQueue"])


async def test_only_the_same_small_poll_is_shared(frontend, rpc):
    first = await frontend.forwarded(rpc, **QUEUE)
    assert (await frontend.forwarded(rpc, **QUEUE, identity="other")).identity == "other"
    assert await frontend.forwarded(rpc, **QUEUE) is first
    large = {**QUEUE, "worker_instance_key": "k" * 1024}
    assert await frontend.forwarded(rpc, **large) is not await frontend.forwarded(rpc, **large)


async def test_the_polls_that_are_kept_are_bounded(frontend, rpc, monkeypatch):
    monkeypatch.setattr(service, "_REMEMBERED_REQUESTS", 2)
    first = await frontend.forwarded(rpc, **QUEUE)
    for identity in "ab":
        await frontend.forwarded(rpc, **QUEUE, identity=identity)
    again = await frontend.forwarded(rpc, **QUEUE)
    assert again == first
    assert again is not first


async def test_a_bad_poll_is_refused_each_time(frontend, rpc):
    for _ in range(2):
        assert "missing task queue" in (await frontend.refusal(rpc, task_queue={})).details()


async def test_a_repeat_needs_a_deadline_of_its_own(frontend, rpc):
    await frontend.call(rpc, **QUEUE)
    assert "not set" in (await frontend.refusal(rpc, **QUEUE, timeout=None)).details()
    assert "too short" in (await frontend.refusal(rpc, **QUEUE, timeout=1.9)).details()


async def test_a_repeat_needs_its_namespace_to_be_there_still(frontend, rpc):
    await frontend.call(rpc, **QUEUE)
    deleted = functools.partial(dataclasses.replace, state=NamespaceState.DELETED)
    await frontend.registry.update(DEFAULT.id, deleted)
    assert "invalid state: Deleted" in (await frontend.refusal(rpc, **QUEUE)).details()


async def test_a_repeat_needs_the_permission_of_its_own_caller(tmp_path, rpc):
    (keys := tmp_path / "keys.pem").write_bytes(public_pem(KEY))
    async with running(access=Access(jwt_keys=str(keys))) as frontend:
        await frontend.call(rpc, **QUEUE, **as_caller("default:write"))
        error = await frontend.refusal(rpc, **QUEUE, **as_caller("default:read"))
        assert error.code() == StatusCode.PERMISSION_DENIED
        assert (await frontend.refusal(rpc, **QUEUE)).code() == StatusCode.UNAUTHENTICATED
