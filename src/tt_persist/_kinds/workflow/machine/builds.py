"""The builds that have worked on a run: their search attributes, and a reset point for each.

Every SDK names its build, so the usual run must pay little. Its state holds only the latest build,
and what clients see is worked out from that. An entry is stored only for those that came before.
"""

from collections.abc import Sequence

from temporalio.api.enums.v1 import WorkflowExecutionStatus
from temporalio.api.history.v1 import HistoryEvent, WorkflowExecutionStartedEventAttributes
from temporalio.api.workflow.v1 import ResetPointInfo, WorkflowExecutionInfo

from tt_persist._api.limits import KIB
from tt_persist._api.search_attributes import decode_attributes, encode_value
from tt_persist._api.times import set_ns, timestamp_ns
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.workflow.builds_pb2 import EarlierBuilds
from tt_persist._kinds.workflow.machine.component import Component
from tt_persist._kinds.workflow.machine.fields import next_run_id_in
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.visibility import Attribute
from tt_persist.visibility.fields import BINARY_CHECKSUMS, BUILD_IDS

EARLIER_BUILDS = Collection("B", "earlier_builds", EarlierBuilds)
"""One entry under the empty key, which exists if `state.has_earlier_builds`."""

MAX_POINTS = 20
MAX_LIST_BYTES = 2 * KIB
"""The size of a search attribute's JSON, beyond which its oldest builds are dropped."""

_UNVERSIONED = "unversioned"
_PREFIXES = {False: "unversioned:", True: "versioned:"}
_CONTINUED = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW


def note_task(run: WorkflowRun, event: HistoryEvent) -> None:
    """Take note of the build that has completed a workflow task, before its commands apply."""
    state, completed = run.state, event.workflow_task_completed_event_attributes
    stamp, checksum = completed.worker_version, completed.binary_checksum
    build_id, deployed_id = stamp.build_id or checksum, completed.deployment_version.build_id
    names = (
        build_id,
        stamp.use_versioning,
        "" if deployed_id == build_id else deployed_id,
        "" if checksum == build_id else checksum,
    )
    build = state.build
    if names == (build.build_id, build.use_versioning, build.deployed_build_id, build.checksum):
        return
    if build.event_id:
        _store(run, _with_latest(run))
        state.ClearField("build")
    run.visibility_changed = True
    if build_id or deployed_id:
        build = state.build
        build.build_id, build.use_versioning, build.deployed_build_id, build.checksum = names
        build.event_id, build.at_ns = event.event_id, timestamp_ns(event.event_time)
        for component in run.components_in_use():
            if component.awaits_other_runs and component.awaits_other_runs(run):
                build.awaited_other_runs = True


def hand_on(run: WorkflowRun, started: WorkflowExecutionStartedEventAttributes) -> None:
    """Put the run's reset points in the Started event of the run that follows it."""
    started.ClearField("prev_auto_reset_points")
    if points := _with_latest(run).points:
        _expire_own(run, points, run.step.now_ns + run.step.namespace.retention_ns)
        started.prev_auto_reset_points.points.extend(points)


def inherit(run: WorkflowRun, event: HistoryEvent) -> None:
    """Take over the reset points in the Started event, but for those whose runs are gone."""
    points = event.workflow_execution_started_event_attributes.prev_auto_reset_points.points
    now_ns = timestamp_ns(event.event_time)
    if kept := [point for point in points if timestamp_ns(point.expire_time) >= now_ns]:
        _store(run, EarlierBuilds(points=kept))


def add_attributes(run: WorkflowRun, attributes: list[Attribute]) -> None:
    """Add `BuildIds` and `BinaryChecksums` to the search attributes that the workflow has set."""
    state = run.state
    build, build_ids = state.build, []
    if state.has_earlier_builds or build.checksum:
        builds = _with_latest(run)
        build_ids += builds.build_ids
        checksums = [point.binary_checksum for point in builds.points if point.binary_checksum]
        # Inherited checksums are listed only once this run has added one, as in Temporal.
        if any(point.binary_checksum and point.run_id == run.run_id for point in builds.points):
            attributes[:] = [each for each in attributes if each.name != BINARY_CHECKSUMS.name]
            attributes.append(Attribute(*BINARY_CHECKSUMS, _newest(checksums)))
    elif build.build_id:
        build_ids.append(_PREFIXES[build.use_versioning] + build.build_id)
    if not build_ids:
        return
    for index, (name, _, own) in enumerate(attributes):
        if name == BUILD_IDS.name and isinstance(own, tuple):
            build_ids[:0] = [each for each in own if each not in (_UNVERSIONED, *build_ids)]
            del attributes[index]
            break
    attributes.append(Attribute(*BUILD_IDS, _newest(build_ids, first=[_UNVERSIONED])))


def show_attributes(info: WorkflowExecutionInfo, attributes: Sequence[Attribute]) -> None:
    """Give those two attributes their payloads, which are never stored."""
    for name, type_, value in attributes:
        if (name, type_) in (BUILD_IDS, BINARY_CHECKSUMS):
            info.search_attributes.indexed_fields[name].CopyFrom(encode_value(value, type_))


def describe(run: WorkflowRun, info: WorkflowExecutionInfo) -> None:
    """Add the search attributes, the reset points and the last worker's version stamp."""
    state, attributes = run.state, decode_attributes(info.search_attributes, run.step.namespace)
    add_attributes(run, attributes)
    show_attributes(info, attributes)
    if state.build.build_id:
        stamp = info.most_recent_worker_version_stamp
        stamp.build_id, stamp.use_versioning = state.build.build_id, state.build.use_versioning
    if points := _with_latest(run).points:
        if _has_successor(run):
            _expire_own(run, points, state.retained_until_ns)
        info.auto_reset_points.points.extend(points)


def _has_successor(run: WorkflowRun) -> bool:
    if run.is_open or not run.state.may_restart:
        return run.state.status == _CONTINUED
    return bool(next_run_id_in(run.events.get(run.events.next_id - 1)))


def _expire_own(run: WorkflowRun, points: Sequence[ResetPointInfo], at_ns: int) -> None:
    for point in points:
        if point.run_id == run.run_id:
            set_ns(point.expire_time, at_ns)


def _store(run: WorkflowRun, earlier: EarlierBuilds) -> None:
    EARLIER_BUILDS.of(run).put("", earlier)
    run.state.has_earlier_builds = True


def _with_latest(run: WorkflowRun) -> EarlierBuilds:
    """Return a copy of the earlier builds, with the latest added unless it is among them."""
    builds, build = EarlierBuilds(), run.state.build
    if run.state.has_earlier_builds and (earlier := EARLIER_BUILDS.of(run).get("")):
        builds.CopyFrom(earlier)
    if not build.event_id:
        return builds
    listed = _PREFIXES[build.use_versioning] + build.build_id
    if build.build_id and listed not in builds.build_ids:
        builds.build_ids[:] = _newest([*builds.build_ids, listed])
    names = (build.deployed_build_id or build.build_id, build.checksum)
    if names not in [(point.build_id, point.binary_checksum) for point in builds.points]:
        point = builds.points.add(run_id=run.run_id, resettable=not build.awaited_other_runs)
        point.build_id, point.binary_checksum = names
        point.first_workflow_task_completed_id = build.event_id
        set_ns(point.create_time, build.at_ns)
        del builds.points[:-MAX_POINTS]
    return builds


def _newest(values: list[str], first: Sequence[str] = ()) -> tuple[str, ...]:
    """Return `first`, and then as many of the last values as fit in a search attribute."""
    kept, room_bytes = [], MAX_LIST_BYTES - 1 - len("".join(first).encode()) - 3 * len(first)
    for value in reversed(values):
        room_bytes -= len(value.encode()) + 3  # Its quotes, and a comma or a bracket.
        if room_bytes < 0:
            break
        kept.append(value)
    return (*first, *reversed(kept))


COMPONENT = Component(collections=[EARLIER_BUILDS])
