"""The checks of an `UpdateTaskQueueConfig` request, and the change that it makes."""

from temporalio.api.enums.v1 import task_queue_pb2 as enums
from temporalio.api.taskqueue.v1 import RateLimitConfig, TaskQueueConfig
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.checks import check_fairness_key
from tt_persist._api.errors import InvalidArgument, Unimplemented
from tt_persist._api.newer_fields import newer_fields
from tt_persist._api.times import set_ns
from tt_persist.tasks import TaskType

WEIGHT_OVERRIDES = 1000
SERVED_TYPES = frozenset[int](TaskType)


def check_config_update(request: api.UpdateTaskQueueConfigRequest, text_bytes: int) -> None:
    if newer_fields(request).update_queue_concurrency_limit.HasField("concurrency_limit"):
        raise Unimplemented("Task queue concurrency limits are not supported.")
    task_type = request.task_queue_type
    if task_type not in SERVED_TYPES:
        raise InvalidArgument("The task queue type must be workflow, activity or Nexus.")
    if task_type == enums.TASK_QUEUE_TYPE_NEXUS and (
        request.set_fairness_weight_overrides
        or request.update_fairness_key_rate_limit_default.HasField("rate_limit")
    ):
        raise InvalidArgument("Nexus tasks have no fairness keys. Limit the queue as a whole.")
    for update, name, label in (
        (request.update_queue_rate_limit, "rate limit", "UpdateQueueRateLimit"),
        (
            request.update_fairness_key_rate_limit_default,
            "fairness key rate limit",
            "UpdateFairnessKeyRateLimitDefault",
        ),
    ):
        if update.HasField("rate_limit") and task_type == enums.TASK_QUEUE_TYPE_WORKFLOW:
            raise InvalidArgument(f"Setting {name} on workflow task queues is not allowed.")
        if not update.rate_limit.requests_per_second >= 0:
            raise InvalidArgument(f"RequestsPerSecond for {label} rate limit must be non-negative.")
        if len(update.reason.encode()) > text_bytes:
            raise InvalidArgument(f"The reason is longer than {text_bytes} bytes.")
    _check_weights(request)


def is_change(request: api.UpdateTaskQueueConfigRequest) -> bool:
    return bool(
        request.HasField("update_queue_rate_limit")
        or request.HasField("update_fairness_key_rate_limit_default")
        or request.set_fairness_weight_overrides
        or request.unset_fairness_weight_overrides
    )


def change_config(
    config: TaskQueueConfig, request: api.UpdateTaskQueueConfigRequest, now_ns: int
) -> None:
    def replace(
        limit: RateLimitConfig, update: api.UpdateTaskQueueConfigRequest.RateLimitUpdate
    ) -> None:
        limit.Clear()
        if update.HasField("rate_limit"):
            limit.rate_limit.CopyFrom(update.rate_limit)
        limit.metadata.reason = update.reason
        limit.metadata.update_identity = request.identity
        set_ns(limit.metadata.update_time, now_ns)

    if request.HasField("update_queue_rate_limit"):
        replace(config.queue_rate_limit, request.update_queue_rate_limit)
    if request.HasField("update_fairness_key_rate_limit_default"):
        update = request.update_fairness_key_rate_limit_default
        replace(config.fairness_keys_rate_limit_default, update)
    overrides = config.fairness_weight_overrides
    for key in request.unset_fairness_weight_overrides:
        overrides.pop(key, None)
    overrides.update(request.set_fairness_weight_overrides)
    if len(overrides) > WEIGHT_OVERRIDES:
        raise InvalidArgument(
            "fairness weight overrides update rejected: exceeding maximum key size"
        )


def _check_weights(request: api.UpdateTaskQueueConfigRequest) -> None:
    weights, unset = request.set_fairness_weight_overrides, request.unset_fairness_weight_overrides
    if (count := len(weights) + len(unset)) > WEIGHT_OVERRIDES:
        raise InvalidArgument(
            "too many fairness weight overrides in request: "
            f"got {count}, maximum {WEIGHT_OVERRIDES}"
        )
    for key in (*weights, *unset):
        if not key:
            raise InvalidArgument("fairness weight override key must not be empty")
        check_fairness_key(key)
        if key in weights and not weights[key] > 0:
            raise InvalidArgument(
                f'invalid fairness weight weight for key "{key}": must be greater than zero'
            )
    for key in unset:
        if key in weights:
            raise InvalidArgument(
                f'fairness weight override key "{key}" present in both set and unset lists'
            )
