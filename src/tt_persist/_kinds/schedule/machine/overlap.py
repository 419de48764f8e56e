"""The overlap policies, which decide whether a buffered action starts, waits or is skipped."""

from datetime import UTC, datetime

from temporalio.api.enums.v1 import schedule_pb2 as policies

from tt_persist._api.times import SECOND_NS
from tt_persist._kinds.schedule.machine.run import ScheduleRun
from tt_persist._kinds.schedule.schedule_pb2 import BufferedAction, LaunchedAction, ScheduleIntent

MAX_LAUNCHED = 50
"""The maximum number of starts in flight for one schedule. Others wait in the buffer."""

_ALLOW_ALL = policies.SCHEDULE_OVERLAP_POLICY_ALLOW_ALL
_BUFFER_ONE = policies.SCHEDULE_OVERLAP_POLICY_BUFFER_ONE
_BUFFER_ALL = policies.SCHEDULE_OVERLAP_POLICY_BUFFER_ALL
_CANCEL_OTHER = policies.SCHEDULE_OVERLAP_POLICY_CANCEL_OTHER
_TERMINATE_OTHER = policies.SCHEDULE_OVERLAP_POLICY_TERMINATE_OTHER


def drain_buffer(run: ScheduleRun) -> None:
    state, running = run.state, run.exclusive
    chosen: BufferedAction | None = None
    waiting: list[BufferedAction] = []
    has_one_waiting = False
    for action in state.buffer:
        policy = action.overlap_policy or state.policies.overlap_policy
        displaces = policy in (_CANCEL_OTHER, _TERMINATE_OTHER)
        if (
            not action.manual
            and not run.may_act_on_schedule
            and (running is None or policy == _ALLOW_ALL)
        ):
            continue
        if policy == _ALLOW_ALL:
            if len(state.launched) < MAX_LAUNCHED:
                _launch(run, action, exclusive=False)
            else:
                waiting.append(action)
        elif running is None and (chosen is None or displaces):
            state.info.overlap_skipped += chosen is not None
            chosen = action
        elif displaces or policy == _BUFFER_ALL or (policy == _BUFFER_ONE and not has_one_waiting):
            waiting.append(action)
            has_one_waiting = True
            if displaces and running is not None:
                _stop(run, running, terminate=policy == _TERMINATE_OTHER)
        else:
            state.info.overlap_skipped += 1
    if len(waiting) != len(state.buffer):
        del state.buffer[:]
        state.buffer.extend(waiting)
    if chosen is not None:
        if chosen.manual or run.may_act_on_schedule:
            _launch(run, chosen, exclusive=True)
        else:
            drain_buffer(run)


def workflow_id_at(base: str, nominal_ns: int) -> str:
    return f"{base}-{datetime.fromtimestamp(nominal_ns // SECOND_NS, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _launch(run: ScheduleRun, action: BufferedAction, *, exclusive: bool) -> None:
    state = run.state
    if not action.manual and state.switches.limited_actions:
        state.switches.remaining_actions -= 1
        state.revision += 1
    workflow_id = run.definition.action.start_workflow.workflow_id
    if not (exclusive and state.policies.keep_original_workflow_id):
        workflow_id = workflow_id_at(workflow_id, action.nominal_ns)
        if action.earlier_in_second:
            workflow_id += f"-{action.earlier_in_second + 1}"
    launched = state.launched.add(action=action, exclusive=exclusive)
    launched.execution.workflow_id, launched.execution.run_id = workflow_id, run.step.new_id()
    run.intents.append(ScheduleIntent(start=launched.execution))


def _stop(run: ScheduleRun, running: LaunchedAction, *, terminate: bool) -> None:
    """Cancel or terminate the running workflow. One that is still starting is stopped later."""
    if not running.started or running.terminate_sent:
        return
    if terminate:
        running.terminate_sent = True
        run.intents.append(ScheduleIntent(terminate=running.execution))
    elif not running.cancel_sent:
        running.cancel_sent = True
        run.intents.append(ScheduleIntent(cancel=running.execution))
