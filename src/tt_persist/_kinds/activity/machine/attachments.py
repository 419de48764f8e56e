"""What later starts attach to an open standalone activity: their request IDs and their links."""

from temporalio.api.common.v1 import Link
from temporalio.api.workflowservice.v1 import StartActivityExecutionRequest

from tt_persist._api.errors import FailedPrecondition
from tt_persist._kinds.activity.activity_pb2 import Attachment
from tt_persist._kinds.activity.machine.run import ActivityRun
from tt_persist._kinds.base.entries import Collection

ATTACHMENTS = Collection("a", "attachments", Attachment)
"""The attachments by request ID, so that a start which is repeated adds nothing."""

MAX_ATTACHMENTS = 2000


def attach(run: ActivityRun, request: StartActivityExecutionRequest) -> None:
    """Keep what the start's `on_conflict_options` ask for."""
    options, attachments = request.on_conflict_options, ATTACHMENTS.of(run)
    links = request.links if options.attach_links else ()
    if request.request_id in attachments or not (options.attach_request_id or links):
        return
    if (count := len(attachments)) >= MAX_ATTACHMENTS:
        raise FailedPrecondition(
            f"The activity has reached its limit of {MAX_ATTACHMENTS:,} attached starts."
        )
    attachment = Attachment(position=count, has_request_id=options.attach_request_id, links=links)
    attachments.put(request.request_id, attachment)
    if attachments.size_bytes() > (limit := run.step.limits.payload_bytes):
        raise FailedPrecondition(
            f"The activity has reached its limit of {limit:,} bytes of attached links."
        )


def has_request_id(run: ActivityRun, request_id: str) -> bool:
    attachment = ATTACHMENTS.of(run).get(request_id)
    return attachment is not None and attachment.has_request_id


def request_ids(run: ActivityRun) -> list[str]:
    return [request_id for request_id, each in _oldest_first(run) if each.has_request_id]


def links(run: ActivityRun) -> list[Link]:
    return [link for _, each in _oldest_first(run) for link in each.links]


def _oldest_first(run: ActivityRun) -> list[tuple[str, Attachment]]:
    return sorted(ATTACHMENTS.of(run).items(), key=lambda item: item[1].position)
