"""What one side of Nexus's wire format writes, the other reads, and the rest is refused."""

import json
import random
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.api.nexus.v1 import Link, Request

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.failures import CAUSES_PER_FAILURE, chain_of
from tt_persist._api.nexus import failures, timeouts
from tt_persist._api.nexus.content import read_content, write_content
from tt_persist._api.nexus.link_header import read_links, write_links
from tt_persist._cluster import nexus_wire as wire
from tt_persist._cluster.nexus_pb2 import CompleteOperationRequest, NexusOutcome
from tt_persist._outbound.client import HttpReply, check_headers

JSON = {"content-type": "application/json"}
UNKNOWN = b"unknown/nexus-content"
RESULT = Payload(metadata={"encoding": b"json/plain"}, data=b"7")
LINK = Link(url="https://example.com/a?b=c", type="shop.Order")
FAILURE = Failure(
    message="declined",
    stack_trace="at the till",
    application_failure_info={"type": "Card", "details": {"payloads": [RESULT]}},
    cause={"message": "too slow", "timeout_failure_info": {"timeout_type": 1}},
)
CANCELLED = Failure(message="stopped", canceled_failure_info={})
REFUSAL = Failure(
    message="no",
    encoded_attributes=RESULT,
    nexus_handler_failure_info={"type": "CONFLICT", "retry_behavior": 1},
    cause=FAILURE,
)
START = Request(
    header={"Colour": "red"},
    capabilities={"temporal_failure_responses": True},
    start_operation={
        "service": "a/b c",
        "operation": "pay?#é",
        "request_id": "r1",
        "callback": "https://example.com/done?a=1&b=2",
        "callback_header": {"token": "t"},
        "payload": RESULT,
        "links": [LINK, LINK],
    },
)
CANCEL = Request(cancel_operation={"service": "s", "operation": "o", "operation_token": "t"})


@pytest.mark.parametrize(
    "metadata",
    [
        {},
        {"encoding": b"binary/null", "other": b"x"},
        {"encoding": b"binary/plain"},
        {"encoding": b"binary/encrypted", "key": b"\xff"},
        {"encoding": b"json/protobuf", "messageType": b"a.B"},
        {"encoding": b"binary/protobuf", "messageType": b'a"; b\r\n'},
        {"encoding": b"binary/protobuf"},
        {"encoding": UNKNOWN, "type": b"text/plain", "language": b"fr"},
        {"encoding": UNKNOWN, "type": b"a\r\nSet-Cookie: b"},
        {"encoding": UNKNOWN, "length": b"0"},
        {"encoding": UNKNOWN, "a: b": b"\xff"},
        {"encoding": UNKNOWN, "type": b"a" * 9000},
        {"encoding": UNKNOWN} | {f"n{number}": b"" for number in range(200)},
        {"encoding": b"json/protobuf", "messageType": b"a" * 9000},
    ],
)
def test_a_payload_comes_through_and_is_never_more_than_text_in_a_header(metadata):
    payload = Payload(metadata=metadata, data=b"\0data")
    headers, body = write_content(payload)
    check_headers(headers)
    assert len(headers) < 100
    assert len(str(headers)) < 8190
    assert read_content(headers | {"content-length": "5"}, body) == payload


@pytest.mark.parametrize(
    ("content_type", "encoding"),
    [
        ("application/json; charset=utf-8", b"json/plain"),
        ('Application/JSON;Charset="UTF-8"', b"json/plain"),
        ("application/json; charset=utf8; format=protobuf; message-type=a.B", b"json/protobuf"),
        ("application/json; charset=utf-16", UNKNOWN),
    ],
)
def test_json_may_say_that_it_is_utf_8(content_type, encoding):
    assert read_content({"content-type": content_type}, b"{}").metadata["encoding"] == encoding


def test_a_link_is_escaped_or_left_out():
    links = [Link(url="a,b>\r\n", type="t"), Link(url="u", type='"'), Link(type="t"), LINK]
    assert read_links(write_links(links)) == [Link(url="a%2Cb%3E%0D%0A", type="t"), LINK]


def test_links_are_left_out_before_their_header_is_too_long_to_be_read():
    header = write_links([Link(url="é" * 2000, type="t"), *[LINK] * 1000])
    assert 7000 < len(header["nexus-link"]) < 8190
    assert all(link == LINK for link in read_links(header))


@pytest.mark.parametrize("delay", [{"seconds": 10**15}, {"seconds": -(10**15)}, {"nanos": 10**9}])
def test_a_failure_is_written_even_if_json_has_no_form_for_its_retry_delay(delay):
    failure = Failure(cause={"application_failure_info": {"type": "T", "next_retry_delay": delay}})
    sent = wire.write_completion("url", {}, CompleteOperationRequest(failure=failure))
    read = wire.read_completion(sent.headers, sent.body).failure
    assert read.cause.application_failure_info.type == "T"


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (b"[]", "must be a JSON object"),
        (b'{"cause": {"message": 1}}', '"message" must be a string'),
        (b'{"metadata": {"a": 1}}', '"metadata" must be an object of strings'),
        (b'{"details": NaN}', "NaN is not a finite number"),
        (b'{"details": [' + b"{}," * 50_000 + b"{}]}", "over 50000 values"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_malformed_failure_is_refused_with_the_cause(body, text):
    with pytest.raises(InvalidArgument, match=text):
        wire.read_completion(JSON | {"nexus-operation-state": "failed"}, body)


@pytest.mark.parametrize("details", ["NaN", "[1e999]"])
def test_details_that_json_cannot_hold_are_written_as_text(details):
    outcome = NexusOutcome(failure=REFUSAL, original_failure={"details": details.encode()})
    assert json.loads(wire.write_reply(CANCEL, outcome).body)["details"] == details


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("1500ms", 1.5), ("0.5m", 30), ("1m30s", 90), ("", None), ("-1s", None), ("9" * 999, None)],
)
def test_a_timeout_is_read(text, seconds):
    assert timeouts.read(text) == seconds


def test_a_start_is_read_as_it_was_written():
    sent = wire.write_request("https://example.com/base/?key=k#top", START, 2.5)
    url = urlsplit(sent.url)
    _, base, service, operation = map(unquote, url.path.split("/"))
    query = dict(parse_qsl(url.query))
    read = wire.read_start(service, operation, query, sent.headers, sent.body)
    assert (base, query["key"], wire.read_timeout(sent.headers)) == ("base", "k", 2.5)
    assert (read.start_operation, read.capabilities) == (START.start_operation, START.capabilities)
    assert read.header["colour"] == "red"


def test_a_workflows_header_cannot_replace_one_of_the_protocols():
    request = Request.FromString(START.SerializeToString())
    own = ("Nexus-Request-Id", "Nexus-Callback-Token", "Content-Type", "Request-Timeout")
    request.header.update(dict.fromkeys(own, "forged"))
    assert "forged" not in wire.write_request("https://example.com", request, 1).headers.values()


@pytest.mark.parametrize("name", ["", ".", ".."])
def test_a_name_cannot_lead_out_of_the_endpoints_path(name):
    request = Request(start_operation={"service": name, "operation": "admin"})
    with pytest.raises(InvalidArgument, match="cannot be named"):
        wire.write_request("https://example.com/nexus", request, 1)


@pytest.mark.parametrize(
    ("asked", "outcome"),
    [
        (START, {"response": {"start_operation": variant}})
        for variant in (
            {"sync_success": {"payload": RESULT, "links": [LINK]}},
            {"async_success": {"operation_token": "jeton é", "links": [LINK]}},
            {"failure": FAILURE},
            {"failure": CANCELLED},
        )
    ]
    + [(START, {"failure": REFUSAL}), (CANCEL, {"response": {"cancel_operation": {}}})],
)
def test_a_reply_is_read_as_it_was_written(asked, outcome):
    outcome = NexusOutcome(**outcome)
    assert wire.read_reply(asked, wire.write_reply(asked, outcome)) == outcome


@pytest.mark.parametrize(
    "outcome", [{"result": RESULT}, {"failure": FAILURE}, {"cancellation": CANCELLED}]
)
def test_a_completion_is_read_as_it_was_written(outcome):
    event = {
        "namespace": "n",
        "workflow_id": "a/b,c",
        "run_id": "r",
        "event_ref": {"event_type": 1},
    }
    completion = CompleteOperationRequest(
        callback_token="signed",
        operation_token="t",
        start_time={"seconds": 1_700_000_000},
        close_time={"seconds": 1_700_000_001, "nanos": 5},
        links=[{"workflow_event": event}],
        **outcome,
    )
    sent = wire.write_completion("url", {"Temporal-Callback-Token": "signed"}, completion)
    assert wire.read_completion(sent.headers, sent.body) == completion


@pytest.mark.parametrize(
    ("reply", "error_type", "is_retryable"),
    [
        (HttpReply(503, {"content-type": "text/html"}, b"<h1>"), "UNAVAILABLE", True),
        (HttpReply(500, {"nexus-request-retryable": "False"}), "INTERNAL", False),
        (HttpReply(404, JSON, b'{"message": "gone"}'), "NOT_FOUND", False),
        (HttpReply(400, JSON, b"[1]"), "BAD_REQUEST", False),
        (HttpReply(302, {"location": "/elsewhere"}), "", True),
    ],
)
def test_any_refusal_is_judged_by_its_status(reply, error_type, is_retryable):
    failure = wire.read_completion_reply(reply)
    assert failure == wire.read_reply(START, reply).failure
    assert failure.nexus_handler_failure_info.type == error_type
    assert failures.is_retryable(failure) == is_retryable


def test_an_operation_that_failed_is_not_taken_for_a_cancelled_one():
    body = json.dumps(failures.failure_to_json(failures.to_nexus(CANCELLED))).encode()
    reply = HttpReply(424, JSON | {"nexus-operation-state": "failed"}, body)
    failure = wire.read_reply(START, reply).response.start_operation.failure
    assert (failure.HasField("canceled_failure_info"), failure.cause) == (False, CANCELLED)


def test_a_chain_of_causes_is_cut_to_what_can_be_stored():
    body = b'{"message":"m","cause":' * 500 + b"{}" + b"}" * 500
    failure = wire.read_completion_reply(HttpReply(500, JSON, body))
    assert len(chain_of(failure)) == CAUSES_PER_FAILURE + 1


def test_nothing_in_a_message_is_worse_than_malformed():
    chance = random.Random(1)
    kinds = ["nexus.HandlerError", "nexus.OperationError", "temporal.api.failure.v1.Failure", "x"]
    keys = [
        "message",
        "stackTrace",
        "metadata",
        "details",
        "cause",
        "type",
        "state",
        "token",
        "retryableOverride",
    ]
    keys += ["encodedAttributes", "applicationFailureInfo"]
    texts = ["", "running", "failed", "canceled", "succeeded", ";", '"', "<", "é", "9" * 30, *kinds]
    texts += ["Mon, 01 Jan 0001 00:00:00 +2359", "9999-12-31T23:59:59-10:00", "a;b*=c''%ff;b*1=d"]
    names = [f"nexus-operation-{each}" for each in ("state", "start-time", "close-time")]

    def value(depth):
        if depth and chance.random() < 0.6:
            fields = {key: value(depth - 1) for key in chance.sample(keys, 3)}
            return fields | {"metadata": {"type": chance.choice(kinds)}} if depth % 2 else fields
        return chance.choice([*texts, "\ud800", None, True, 1e400, 7, [], [{}]])

    outcomes = set()
    for _ in range(3000):
        headers = JSON | {"nexus-operation-state": "failed"}
        headers[chance.choice([*names, "content-type", "nexus-link", "x", "x"])] = chance.choice(
            texts
        )
        body = json.dumps(value(3)).encode()
        reply = HttpReply(chance.choice([200, 201, 424, 500, 418]), headers, body)
        wire.read_completion_reply(reply)
        for read, arguments in (
            (wire.read_reply, (START, reply)),
            (wire.read_completion, reply[1:]),
        ):
            try:
                outcomes.add(type(read(*arguments)))
            except InvalidArgument as error:
                outcomes.add(type(error))
                error.message.encode()
    assert outcomes == {NexusOutcome, CompleteOperationRequest, InvalidArgument}
