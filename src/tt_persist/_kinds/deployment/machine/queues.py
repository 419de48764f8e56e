"""What a deployment tells its task queues, and what it needs to hear from them.

A change marks the queues that it concerns as stale. Each is then sent all that it must know of the
deployment, under a sequence number, so that late and repeated messages do no harm.
"""

from collections.abc import Iterable, Sequence

from google.protobuf.empty_pb2 import Empty

from tt_persist._cluster.matching_pb2 import DescribeVersionResponse, QueueDeployment
from tt_persist._kinds.deployment.deployment_pb2 import DeploymentIntent, StaleQueue
from tt_persist._kinds.deployment.machine.run import STALE_QUEUES, VERSIONS, DeploymentRun, Queue

SYNC = DeploymentIntent(sync_queues=Empty())


class ReportsNeeded(Exception):
    """Raised by a transition, so that its handler asks these queues and applies it again.

    Unlike the question of `Step.ask`, this one is for another role, and so the lock is given up.
    """

    def __init__(self, build_id: str, queues: Sequence[Queue]) -> None:
        self.build_id, self.queues = build_id, queues


class Reports:
    """What task queues have said of a deployment's versions in the course of one request."""

    def __init__(self, deployment_name: str) -> None:
        self._deployment_name = deployment_name
        self._reports: dict[tuple[str, Queue], DescribeVersionResponse] = {}

    def add(self, build_id: str, queue: Queue, report: DescribeVersionResponse) -> None:
        self._reports[build_id, queue] = report

    def of(self, build_id: str, queues: Sequence[Queue]) -> list[DescribeVersionResponse]:
        if unasked := [queue for queue in queues if (build_id, queue) not in self._reports]:
            raise ReportsNeeded(build_id, unasked)
        return [self._reports[build_id, queue] for queue in queues]

    def has_any_pollers(self, build_id: str, queues: Sequence[Queue]) -> bool:
        return any(report.pollers for report in self.of(build_id, queues))

    def is_any_in_use(self, build_id: str, queues: Sequence[Queue]) -> bool:
        """Say whether a queue has work for the version, and has not gone to another deployment."""
        return any(
            report.current_version.deployment_name == self._deployment_name
            and (report.stats.approximate_backlog_count or report.stats.tasks_add_rate)
            for report in self.of(build_id, queues)
        )


def announce(run: DeploymentRun, queues: Iterable[Queue]) -> None:
    """Have a change shown in lists, and told to these queues."""
    run.visibility_changed = True
    # By following the clock, it also exceeds those of a deleted deployment of the same name.
    sequence = run.state.sequence = max(run.state.sequence + 1, run.step.now_ns)
    stale_queues = STALE_QUEUES.of(run)
    for queue in queues:
        stale = stale_queues.get(queue.key) or StaleQueue(first_sequence=sequence)
        stale.queue.name, stale.queue.type = queue
        stale.last_sequence = sequence
        stale_queues.put(queue.key, stale)
    if stale_queues and SYNC not in run.intents:
        run.intents.append(SYNC)


def stale(run: DeploymentRun) -> list[Queue]:
    return [Queue.of(each.queue) for _, each in STALE_QUEUES.of(run).items()]


def are_stale(run: DeploymentRun, build_id: str) -> bool:
    """Say whether any of the version's queues has yet to confirm a change."""
    return any(queue.key in STALE_QUEUES.of(run) for queue in run.queues_of([build_id]))


def have_confirmed(run: DeploymentRun, sequence: int) -> bool:
    """Say whether every change up to this one is in force."""
    return all(each.first_sequence > sequence for _, each in STALE_QUEUES.of(run).items())


def views(run: DeploymentRun, queues: Iterable[Queue]) -> dict[Queue, QueueDeployment]:
    """Return what each of the queues must know of the deployment."""
    state = run.state
    found = {
        queue: QueueDeployment(name=run.name, sequence=state.sequence, routing_config=state.routing)
        for queue in queues
    }
    for build_id, version in VERSIONS.of(run).items():
        for queue in map(Queue.of, version.queues):
            if queue in found:
                found[queue].versions[build_id] = version.summary.status
    return found


def confirm(run: DeploymentRun, queues: Iterable[Queue], sequence: int) -> None:
    """Note that the queues have stored their views of this sequence number."""
    stale_queues = STALE_QUEUES.of(run)
    for queue in queues:
        if (stale := stale_queues.edit(queue.key)) is None:
            continue
        if stale.last_sequence <= sequence:
            stale_queues.remove(queue.key)
        else:
            stale.first_sequence = max(stale.first_sequence, sequence + 1)
