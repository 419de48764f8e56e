"""Links to a workflow's events, which Nexus carries as `temporal://` URLs."""

import contextlib
import re
from collections.abc import Iterable
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from temporalio.api.common.v1 import Link
from temporalio.api.enums.v1 import EventType
from temporalio.api.nexus import v1 as nexus

from tt_persist._api.text import camel_case

_TYPE = Link.WorkflowEvent.DESCRIPTOR.full_name
_PATH = re.compile("/namespaces/([^/]+)/workflows/([^/]+)/([^/]+)/history")
_SHORT_NAMES = {value: camel_case(name, "EVENT_TYPE_") for name, value in EventType.items()}
_EVENT_TYPES = dict(EventType.items()) | {name: value for value, name in _SHORT_NAMES.items()}


def to_nexus_link(link: Link) -> nexus.Link:
    """Convert a link that has a `workflow_event`."""
    event, query = link.workflow_event, {}
    if event.HasField("event_ref"):
        if event.event_ref.event_id > 0:
            query["eventID"] = str(event.event_ref.event_id)
        query["eventType"] = _SHORT_NAMES[event.event_ref.event_type]
        query["referenceType"] = "EventReference"
    elif event.HasField("request_id_ref"):
        query["eventType"] = _SHORT_NAMES[event.request_id_ref.event_type]
        query["referenceType"] = "RequestIdReference"
        query["requestID"] = event.request_id_ref.request_id
    names = (event.namespace, event.workflow_id, event.run_id)
    namespace, workflow_id, run_id = (quote(name, safe="$&+:=@") for name in names)
    path = f"/namespaces/{namespace}/workflows/{workflow_id}/{run_id}/history"
    return nexus.Link(type=_TYPE, url=f"temporal://{path}?{urlencode(query)}".removesuffix("?"))


def from_nexus_links(links: Iterable[nexus.Link]) -> list[Link]:
    """Convert the links to workflows' events. No work depends on a link, so the rest are left."""
    converted = []
    for link in links:
        with contextlib.suppress(ValueError, KeyError):
            if link.type == _TYPE:
                converted.append(Link(workflow_event=_parse(link.url)))
    return converted


def _parse(url: str) -> Link.WorkflowEvent:
    parts = urlsplit(url)
    if parts.scheme != "temporal" or not (path := _PATH.fullmatch(parts.path)):
        raise ValueError(url)
    namespace, workflow_id, run_id = map(unquote, path.groups())
    event = Link.WorkflowEvent(namespace=namespace, workflow_id=workflow_id, run_id=run_id)
    query = dict(parse_qsl(parts.query))
    event_type = _EVENT_TYPES[query["eventType"]]
    match query["referenceType"]:
        case "EventReference":
            event.event_ref.event_type = event_type
            event.event_ref.event_id = int(query.get("eventID", 0))
        case "RequestIdReference":
            event.request_id_ref.event_type = event_type
            event.request_id_ref.request_id = query.get("requestID", "")
        case _:
            raise ValueError(url)
    return event
