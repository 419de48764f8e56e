"""The builds that have worked on a run: their search attributes, and a reset point for each.

Every SDK names its build, so the usual run must pay little. Its state holds only the latest build,
and what clients see is worked out from that. An entry is stored only for those that came before.
"""

from collections.abc import Sequence

from temporalio.api.enums.v1 import workflow_pb2 as enums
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
from tt_persist.visibility.fields import BINARY_CHECKSUMS, BUILD_IDS, Field

EARLIER_BUILDS = Collection("B", "earlier_builds", EarlierBuilds)
"""One entry under the empty key, which exists if `state.has_earlier_builds`."""

MAX_POINTS = 20
MAX_LIST_BYTES = 2 * KIB
"""The size of a search attribute's JSON, beyond which its oldest builds are dropped."""

_UNVERSIONED = "unversioned"
_PINNED = "pinned:"
_PREFIXES = {False: "unversioned:", True: "versioned:"}


def note_task(run: WorkflowRun, event: HistoryEvent) -> None:
    """Take note of the build that has completed a workflow task, before its commands apply."""
    state, completed = run.state, event.workflow_task_completed_event_attributes
    stamp, deployed_id = completed.worker_version, completed.deployment_version.build_id
    deployed_id = "" if deployed_id == stamp.build_id else deployed_id
    names = (stamp.build_id, stamp.use_versioning, deployed_id, completed.binary_checksum)
    build = state.build
    if names == (build.build_id, build.use_versioning, build.deployed_build_id, build.checksum):
        return
    if build.event_id:
        _store(run, _with_latest(run))
        state.ClearField("build")
    run.visibility_changed = True
    if any(names):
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
    state, build = run.state, run.state.build
    build_ids: list[str] = []
    if state.has_earlier_builds or build.checksum:
        builds = _with_latest(run)
        build_ids += builds.build_ids
        _add_checksums(run, builds.points, attributes)
    elif build.build_id:
        build_ids.append(_PREFIXES[build.use_versioning] + build.build_id)
    behavior, version = run.components.versioning.settled(run) if state.is_versioned else (0, "")
    if behavior == enums.VERSIONING_BEHAVIOR_PINNED:
        first = [_PINNED + version]
    elif build_ids or build.event_id:
        first = [] if behavior else [_UNVERSIONED]
    else:
        return
    if attributes:
        own = _take(attributes, BUILD_IDS)
        known = {_UNVERSIONED, *build_ids}
        build_ids[:0] = [each for each in own if each not in known and not each.startswith(_PINNED)]
    if values := _newest(build_ids, first):
        attributes.append(Attribute(*BUILD_IDS, values))


def _add_checksums(
    run: WorkflowRun, points: Sequence[ResetPointInfo], attributes: list[Attribute]
) -> None:
    # Inherited checksums are listed only once this run has added one, as in Temporal.
    if any(point.binary_checksum and point.run_id == run.run_id for point in points):
        _take(attributes, BINARY_CHECKSUMS)
        checksums = [point.binary_checksum for point in points if point.binary_checksum]
        attributes.append(Attribute(*BINARY_CHECKSUMS, _newest(checksums)))


def _take(attributes: list[Attribute], field: Field) -> tuple[str, ...]:
    """Remove a KeywordList from the attributes, and return its items."""
    for index, (name, _, value) in enumerate(attributes):
        if name == field.name and isinstance(value, tuple):
            del attributes[index]
            return value
    return ()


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
        return run.state.status == enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW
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
