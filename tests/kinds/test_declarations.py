"""Collecting the RPCs that a module declares."""

import sys

from temporalio.api.workflowservice import v1 as api

from tt_persist._kinds.base.rpcs import Call, Permission, Rpc, declared_in, serves
from tt_persist._kinds.workflow.api import starts
from tt_persist._kinds.workflow.api.starts import START_WORKFLOW


@serves(Permission.READER)
async def list_workers(call: Call, request: api.ListWorkersRequest) -> api.ListWorkersResponse:
    return api.ListWorkersResponse()


def test_a_module_does_not_declare_an_rpc_that_it_imports():
    assert declared_in(Rpc, sys.modules[__name__]) == [list_workers]
    assert START_WORKFLOW in declared_in(Rpc, starts)
