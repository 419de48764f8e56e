"""Reservations, with which History starts a task in the commit that schedules it.

History asks the Matching hosts of its own process for a poller. That is a plain function call,
which never waits, so it is safe under a run's lock. Without a poller, the task takes the usual way
through a transfer task.
"""

from typing import Protocol

from google.protobuf.message import Message

from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import StartTaskRequest, VersionDirective


class Reservation(Protocol):
    """A waiting poller that Matching has set aside for one task. Exactly one method must end it."""

    start: StartTaskRequest
    """The request that starts a task for this poller. History fills in its `task`."""

    def deliver(self, response: Message) -> None:
        """Answer the poll, now that the start is durable. If it has gone, return the task."""

    def cancel(self) -> None:
        """Let the poller go on waiting, because the task has certainly not been started."""

    def abandon(self) -> None:
        """Let the poller go on waiting, and return the task in case it has been started."""


class Reserver(Protocol):
    """A Matching host, as History in the same process sees it."""

    address: str

    def reserve(
        self,
        queue: Target,
        task_type: int,
        priority: int,
        *,
        sticky: bool,
        workflow_id: str,
        directive: VersionDirective,
    ) -> Reservation | None:
        """Set a poller aside, if one waits here to which a new task may go at once.

        The workflow ID and the directive, which is empty if unversioned, choose the version.
        """
