"""Failures and links between Nexus's forms and Temporal's."""

import json
from random import Random

import pytest
from temporalio.api.common.v1 import Link
from temporalio.api.failure.v1 import Failure
from temporalio.api.nexus import v1 as nexus

from tests.scenarios import commands as c
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.nexus import failures
from tt_persist._api.nexus.links import from_nexus_links, to_nexus_link

LEVELS = [
    {},
    c.failure(non_retryable=True, details=c.payloads(1)),
    {"canceled_failure_info": {}, "stack_trace": "here", "source": "GoSDK"},
    {"timeout_failure_info": {"timeout_type": 1}, "encoded_attributes": c.payload("hidden")},
    {"nexus_handler_failure_info": {"type": "INTERNAL", "retry_behavior": 2}},
    {"nexus_handler_failure_info": {"retry_behavior": 1}, "encoded_attributes": c.payload("?>~")},
]


@pytest.mark.parametrize("seed", range(20))
def test_a_chain_of_failures_comes_through_json_whole(seed):
    level = failure = Failure()
    for number, fields in enumerate(Random(seed).choices(LEVELS, k=4)):
        level.MergeFrom(Failure(**fields | {"message": f"level {number} é"}))
        level = level.cause
    text = json.dumps(failures.failure_to_json(failures.to_nexus(failure)))
    assert failures.to_temporal(failures.failure_from_json(json.loads(text))) == failure


def test_another_systems_failure_is_kept_for_the_workflow_to_read():
    foreign = {"message": "no", "metadata": {"type": "Overdrawn"}, "details": {"by": 3}}
    failure = failures.to_temporal(failures.failure_from_json(foreign))
    info = failure.application_failure_info
    assert (failure.message, info.type) == ("no", "NexusFailure")
    assert c.values(info.details) == [foreign | {"message": ""}]


@pytest.mark.parametrize("details", [b"", b"7", b"{", b'{"type": 1, "state": [], "source": 1}'])
@pytest.mark.parametrize("failure_type", [failures.HANDLER_ERROR, Failure.DESCRIPTOR.full_name])
def test_details_that_do_not_fit_their_type_are_refused(failure_type, details):
    with pytest.raises(InvalidArgument, match="Malformed failure"):
        failures.to_temporal(nexus.Failure(metadata={"type": failure_type}, details=details))


@pytest.mark.parametrize("name", ["plain", "a/b c?d#e%2F+é"])
@pytest.mark.parametrize("reference", ["event_ref", "request_id_ref"])
def test_a_link_comes_through_its_url_whole(name, reference):
    to = {"event_id": 7} if reference == "event_ref" else {"request_id": name}
    ids = dict.fromkeys(("namespace", "workflow_id", "run_id"), name)
    link = Link(workflow_event=ids | {reference: to | {"event_type": 1}})
    assert from_nexus_links([to_nexus_link(link)]) == [link]


@pytest.mark.parametrize(
    "query",
    [
        "",
        "referenceType=Other&eventType=TimerFired",
        "referenceType=EventReference&eventType=Unheard",
        f"referenceType=EventReference&eventType=TimerFired&eventID={2**70}",
    ],
)
def test_a_link_that_cannot_be_read_is_left_out(query):
    url = f"temporal:///namespaces/n/workflows/w/r/history?{query}"
    assert (
        from_nexus_links([nexus.Link(type=Link.WorkflowEvent.DESCRIPTOR.full_name, url=url)]) == []
    )
