"""Collecting the RPCs that a module declares."""

import sys

import pytest
from temporalio.api.workflowservice import v1 as api

from tt_persist._kinds.base.rpcs import Call, Permission, Rpc, declared_in, serves
from tt_persist._kinds.workflow.api import starts
from tt_persist._kinds.workflow.api.starts import START_WORKFLOW
from tt_persist._roles.frontend.unserved import with_refusals


@serves(Permission.READER)
async def list_workers(call: Call, request: api.ListWorkersRequest) -> api.ListWorkersResponse:
    return api.ListWorkersResponse()


def test_an_rpc_that_two_modules_hold_is_named_with_the_likely_cause():
    here = declared_in(Rpc, sys.modules[__name__])
    assert here == [START_WORKFLOW, list_workers]
    with pytest.raises(AssertionError, match=r"StartWorkflowExecution.*imported by name"):
        with_refusals([*here, *declared_in(Rpc, starts)])
