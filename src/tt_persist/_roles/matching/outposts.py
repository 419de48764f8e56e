"""The polls that other hosts' partitions have lent to this host. `loans` is the other side."""

import asyncio

from google.protobuf.empty_pb2 import Empty

from tt_persist._api.versions import version_id
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import (
    LendPollRequest,
    PollOutcome,
    RecallPollRequest,
    VersionDirective,
)
from tt_persist._cluster.partitions import home_of
from tt_persist._cluster.routing import Routing
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.matcher import Matcher
from tt_persist._roles.matching.outcomes import outcome_of
from tt_persist._roles.matching.pollers import Poller
from tt_persist.tasks import TaskType


class Outpost(Matcher):
    """The place where one partition's lent polls wait. Only a reservation gives them a task."""

    poll_count = 0


class Outposts:
    """A host's outposts, each of which lasts as long as it has polls."""

    def __init__(self, deps: MatchingDependencies) -> None:
        self._deps = deps
        self.by_partition: dict[tuple[Target, int, bool], Outpost] = {}
        """The outposts by partition, task type, and whether the queue is a sticky one."""
        self.of_versions: dict[tuple[Target, int], dict[Outpost, None]] = {}
        """Those among them that are of versions' queues, by their partition and task type."""
        self._by_loan: dict[str, tuple[Outpost, Poller]] = {}
        self._stopped = False

    async def host_poll(self, target: Target, request: LendPollRequest) -> PollOutcome:
        if self._stopped or request.loan_id in self._by_loan:
            return PollOutcome()
        start, expires_at = request.start, asyncio.get_running_loop().time() + request.wait_seconds
        poller = Poller(start.identity, start.sticky_queue, start.build_id, expires_at)
        task_type = TaskType(request.task_type)
        key = (target, task_type, bool(poller.sticky_queue))
        if (outpost := self.by_partition.get(key)) is None:
            outpost = self.by_partition[key] = Outpost(self._deps, target, task_type)
            outpost.is_sticky = bool(poller.sticky_queue)
        if request.is_routed:
            poller.version = start.version if start.version.build_id else None
            outpost.routing = Routing.decode(request.routing)
            outpost.version = version_id(start.version)
            if not outpost.is_sticky:
                self.of_versions.setdefault((home_of(target), task_type), {})[outpost] = None
        self._by_loan[request.loan_id] = outpost, poller
        outpost.poll_count += 1
        try:
            response = await outpost.wait(poller)
        finally:
            del self._by_loan[request.loan_id]
            outpost.pollers.waiting.pop(poller, None)
            outpost.poll_count -= 1
            if not outpost.poll_count:
                self.by_partition.pop(key).close()
                if outpost.routing is not None and not outpost.is_sticky:
                    self._forget_version(outpost)
        return outcome_of(poller, response)

    def serving(
        self, partition: tuple[Target, int], workflow_id: str, directive: VersionDirective
    ) -> Outpost | None:
        """Return the outpost of the version to which a routed partition would send a task."""
        outposts = self.of_versions.get(partition, ())
        return next((each for each in outposts if each.serves(workflow_id, directive)), None)

    def _forget_version(self, outpost: Outpost) -> None:
        key = (home_of(outpost.target), outpost.task_type)
        del self.of_versions[key][outpost]
        if not self.of_versions[key]:
            del self.of_versions[key]

    async def recall(self, target: Target, request: RecallPollRequest) -> Empty:
        if (found := self._by_loan.get(request.loan_id)) is not None:
            outpost, poller = found
            outpost.pollers.end(poller)
        return Empty()

    def stop(self) -> None:
        """Send every poll back, and take no more."""
        self._stopped = True
        for outpost in self.by_partition.values():
            outpost.close()
