"""The polls that a partition lends to other Matching hosts, so that History can reserve them there.

History reserves only pollers of its own process. So a partition that has pollers to spare sends one
to each host from which a task has just come, where it waits in an `Outpost`. The partition keeps
the only backlog, and recalls its polls as soon as anything waits for one.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tt_persist._api.errors import ServiceError
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import LendPollRequest, RecallPollRequest
from tt_persist._cluster.routing import Routing
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.outcomes import response_in
from tt_persist._roles.matching.pollers import Poller
from tt_persist._roles.matching.starts import START_SECONDS
from tt_persist._runtime.deadlines import deadline
from tt_persist.tasks import TaskType

LOAN_SECONDS = 1.0
"""How long a poll waits away from its partition. It bounds the harm of a recall that is lost."""
_MAX_WANTED = 128
_RETURN_CHECK_SECONDS = 0.005


class Loans:
    """One partition's lent polls, and the hosts that want more. `on_end` follows a recalled one."""

    def __init__(
        self,
        deps: MatchingDependencies,
        target: Target,
        task_type: TaskType,
        on_end: Callable[[], None],
    ) -> None:
        self._deps, self._target, self._task_type, self._on_end = deps, target, task_type, on_end
        self.wanted_at: deque[str] = deque(maxlen=_MAX_WANTED)
        """A host for each task that has used a poller up, and whose successor should find one."""
        self.away: dict[str, str] = {}
        """The host of each loan that has not been recalled, by the loan's ID, oldest first."""
        self._recalled: set[str] = set()

    async def lend(self, poller: Poller, routing: Routing | None) -> Any:
        """Let the poll wait at a host that wants one. Return the response that it gets, or None."""
        host, loan_id = self.wanted_at.popleft(), self._deps.new_id()
        now = asyncio.get_running_loop().time()
        request = LendPollRequest(
            task_type=self._task_type,  # type: ignore[arg-type]
            loan_id=loan_id,
            start=poller.start_request(request_id=""),
            wait_seconds=min(LOAN_SECONDS, poller.expires_at - now),
        )
        if routing is not None:
            request.is_routed, request.routing = True, routing.encoded
        self.away[loan_id] = host
        outer = deadline.set(min(now + LOAN_SECONDS + START_SECONDS, deadline.get() or math.inf))
        try:
            outcome = await self._deps.matching.call_host(
                host, matching.LEND_POLL, self._target, request
            )
        except ServiceError:
            self.wanted_at = deque((each for each in self.wanted_at if each != host), _MAX_WANTED)
            return None
        finally:
            deadline.reset(outer)
            if self.away.pop(loan_id, None) is None:
                self._recalled.remove(loan_id)
                # By then this poll has taken what waited for it, unless it has got another task.
                asyncio.get_running_loop().call_soon(self._on_end)
        if (response := response_in(outcome)) is not None:
            poller.work = outcome.start
            self.wanted_at.append(host)
        return response

    def recall(self, count: float = math.inf) -> None:
        """Have this many polls on their way back. The newest are the likeliest to be waiting."""
        while self.away and len(self._recalled) < count:
            loan_id, host = self.away.popitem()
            self._recalled.add(loan_id)
            self._deps.jobs.start(self._recall(loan_id, host))

    async def returned(self) -> None:
        """Wait for the polls that have been recalled, but no longer than a loan lasts."""
        recalled, now = self._recalled.copy(), asyncio.get_running_loop().time
        ends_at = now() + LOAN_SECONDS
        while not recalled.isdisjoint(self._recalled) and now() < ends_at:
            await asyncio.sleep(_RETURN_CHECK_SECONDS)

    async def _recall(self, loan_id: str, host: str) -> None:
        deadline.set(asyncio.get_running_loop().time() + LOAN_SECONDS)
        request = RecallPollRequest(loan_id=loan_id)
        with suppress(ServiceError):
            await self._deps.matching.call_host(host, matching.RECALL_POLL, self._target, request)
