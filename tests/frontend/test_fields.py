"""Every field that a client can send is read, harmless or refused, and never just overlooked."""

import pytest
from google.protobuf.descriptor import FieldDescriptor
from temporalio.api.command.v1 import Command, ProtocolMessageCommandAttributes
from temporalio.api.workflowservice import v1 as api

from tests.frontend.harness import running
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.fields import Fields
from tt_persist._roles.frontend.unserved import Unserved
from tt_persist._runtime.clock import SkippingClock

READ_BY_THE_DISPATCHER = {"namespace", "task_token"}


def faults(descriptor, fields, implied=frozenset()):
    """What is wrong with how `fields` sorts the message: omissions, repeats and unknown names."""
    paths = [*fields.read, *fields.harmless, *fields.refused]
    repeated = [f"{path} is classed twice" for path in set(paths) if paths.count(path) > 1]
    return repeated + _faults(descriptor, paths, implied, "")


def _faults(descriptor, paths, implied, prefix):
    nested = {}
    for path in paths:
        name, _, rest = path.partition(".")
        nested.setdefault(name, []).append(rest)
    found = [
        f"{prefix}{name} is no field" for name in nested if name not in descriptor.fields_by_name
    ]
    for field in descriptor.fields:
        if field.name not in nested:
            found += [] if field.name in implied else [f"{prefix}{field.name} is not classed"]
        elif any(nested[field.name]):
            assert field.type == FieldDescriptor.TYPE_MESSAGE, field.full_name
            found += _faults(field.message_type, nested[field.name], (), f"{prefix}{field.name}.")
    return found


async def test_every_field_of_every_request_is_classed():
    async with running(test_clock=SkippingClock()) as frontend:
        rpcs = frontend.service.dispatcher.rpcs.values()
    served = [rpc for rpc in rpcs if not isinstance(rpc.serve, Unserved)]
    assert len(served) > 70
    found = {
        rpc.name: faults(rpc.request_type.DESCRIPTOR, rpc.fields, READ_BY_THE_DISPATCHER)
        for rpc in served
    }
    assert {name: each for name, each in found.items() if each} == {}


def test_every_field_of_a_command_outside_its_attributes_is_classed():
    attributes = {field.name for field in Command.DESCRIPTOR.oneofs_by_name["attributes"].fields}
    own = Fields(read="command_type user_metadata event_group_markers")
    assert faults(Command.DESCRIPTOR, own, attributes) == []
    assert faults(ProtocolMessageCommandAttributes.DESCRIPTOR, Fields(read="message_id")) == []


def test_an_omission_a_repeat_and_an_unknown_name_are_found():
    fields = Fields(read="execution.workflow_id colour", harmless="colour")
    assert sorted(faults(api.DescribeWorkflowExecutionRequest.DESCRIPTOR, fields)) == [
        "colour is classed twice",
        "colour is no field",
        "execution.run_id is not classed",
        "namespace is not classed",
    ]


def test_an_empty_message_is_refused_unless_that_is_allowed():
    refused = {"input": "arguments", "links": "links"}
    request = api.SignalWorkflowExecutionRequest(input={})
    Fields(refused=refused, allow_empty=True).check(request)
    with pytest.raises(InvalidArgument, match="arguments"):
        Fields(refused=refused).check(request)
    request.links.add()
    with pytest.raises(InvalidArgument, match="links"):
        Fields(refused=refused, allow_empty=True).check(request)


def test_a_field_is_not_refused_for_starting_like_one_that_is():
    fields = Fields(refused={"workflow_id_reuse_policy": "policies"})
    fields.check(api.StartWorkflowExecutionRequest(workflow_id="w"))
    with pytest.raises(InvalidArgument, match="policies"):
        fields.check(api.StartWorkflowExecutionRequest(workflow_id_reuse_policy=1))


def test_a_refused_field_is_named_wherever_it_is_nested():
    fields = Fields(refused={"links.batch_job.job_id": "jobs", "identity": "identities"})
    request = api.SignalWorkflowExecutionRequest(signal_name="go", links=[{"workflow_event": {}}])
    fields.check(request)
    request.links.add().batch_job.job_id = "job"
    with pytest.raises(InvalidArgument, match=r"support jobs, which links\.batch_job\.job_id asks"):
        fields.check(request)
