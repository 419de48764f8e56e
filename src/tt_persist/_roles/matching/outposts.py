"""The polls that other hosts' partitions have lent to this host. `loans` is the other side."""

import asyncio

from google.protobuf.empty_pb2 import Empty

from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import LendPollRequest, PollOutcome, RecallPollRequest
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
        return outcome_of(poller, response)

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
