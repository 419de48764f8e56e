"""Limits on payloads, histories and pending work. Defaults are Temporal's where it has one."""

from dataclasses import dataclass, field, fields

KIB = 1024
MIB = 1024 * KIB

_INT32 = 2**31 - 1
# A store takes 256 MiB in one write, which can hold a payload, a memo and a copy of each.
_LARGEST_PART_OF_A_WRITE = 64 * MIB
_MAXIMUMS = {
    # A store takes keys of 2,000 bytes, and some keys are an ID with a prefix or a suffix.
    "id_bytes": 1900,
    "payload_bytes": _LARGEST_PART_OF_A_WRITE,
    "memo_bytes": _LARGEST_PART_OF_A_WRITE,
    "search_attributes_bytes": _LARGEST_PART_OF_A_WRITE,
    "event_batch_bytes": _LARGEST_PART_OF_A_WRITE,
    "buffered_events_bytes": _LARGEST_PART_OF_A_WRITE,
    "stream_record_bytes": _LARGEST_PART_OF_A_WRITE,
    "stream_batch_bytes": _LARGEST_PART_OF_A_WRITE,
    "stream_reset_bytes": 2 * _LARGEST_PART_OF_A_WRITE,
    # These are sent in 32-bit fields.
    "history_page_events": _INT32,
    "visibility_page_size": _INT32,
    "stream_batch_records": _INT32,
    "channel_notifications": _INT32,
    # HTTP/2 announces twice their sum in 32 bits.
    "requests_in_flight": 1_000_000_000,
    "long_polls_in_flight": 1_000_000_000,
    # A century, so that a start time fits in 64 bits.
    "shortest_run_ms": 100 * 365 * 86_400_000,
}


def _limit(default: int, temporal_key: str) -> int:
    """A limit that Temporal's dynamic configuration key also sets."""
    return field(default=default, metadata={"temporal_key": temporal_key})


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    id_bytes: int = _limit(1000, "limit.maxIDLength")
    payload_bytes: int = _limit(2 * MIB, "limit.blobSize.error")
    memo_bytes: int = _limit(2 * MIB, "limit.memoSize.error")
    search_attribute_keys: int = _limit(100, "frontend.searchAttributesNumberOfKeysLimit")
    search_attribute_value_bytes: int = _limit(2 * KIB, "frontend.searchAttributesSizeOfValueLimit")
    search_attributes_bytes: int = _limit(40 * KIB, "frontend.searchAttributesTotalSizeLimit")

    event_batch_bytes: int = _limit(4 * MIB, "system.transactionSizeLimit")
    history_events: int = _limit(51_200, "limit.historyCount.error")
    history_bytes: int = _limit(50 * MIB, "limit.historySize.error")
    suggest_continue_events: int = _limit(4096, "limit.historyCount.suggestContinueAsNew")
    suggest_continue_bytes: int = _limit(4 * MIB, "limit.historySize.suggestContinueAsNew")
    state_bytes: int = _limit(8 * MIB, "limit.mutableStateSize.error")
    retry_failure_bytes: int = _limit(4 * KIB, "limit.mutableStateActivityFailureSize.error")
    buffered_events: int = _limit(100, "history.maximumBufferedEventsBatch")
    buffered_events_bytes: int = _limit(2 * MIB, "history.maximumBufferedEventsSizeInBytes")
    history_page_events: int = _limit(256, "frontend.historyMaxPageSize")
    visibility_page_size: int = _limit(1000, "frontend.visibilityMaxPageSize")

    pending_activities: int = _limit(2000, "limit.numPendingActivities.error")
    pending_children: int = _limit(2000, "limit.numPendingChildExecutions.error")
    pending_signals: int = _limit(2000, "limit.numPendingSignals.error")
    pending_cancels: int = _limit(2000, "limit.numPendingCancelRequests.error")
    signals_per_run: int = _limit(10_000, "history.maximumSignalsPerExecution")
    buffered_queries: int = _limit(100, "history.MaxBufferedQueryCount")
    updates_in_flight: int = _limit(10, "history.maxInFlightUpdates")
    updates_in_flight_bytes: int = _limit(20 * MIB, "history.maxInFlightUpdatePayloads")
    updates_per_run: int = _limit(2000, "history.maxTotalUpdates")

    stream_record_bytes: int = MIB
    stream_batch_records: int = 1000
    stream_batch_bytes: int = 2 * MIB
    stream_metadata_bytes: int = 2 * KIB
    """Of a record or a notification."""
    streams_per_run: int = 100
    stream_subscriptions_per_run: int = 100
    stream_producers: int = 20_000
    """Remembered by a stream that stands alone, or by all the streams of a run."""
    stream_reset_bytes: int = 128 * MIB
    """Of the consumed records that a reset copies to the new run."""
    channel_listeners: int = 1000
    channel_notifications: int = 1000
    """Retained, per channel."""
    channel_subscriptions_per_run: int = 32
    """A run may also have as many linked channels."""

    shortest_run_ms: int = 1000
    """A run that lived less delays its successor by the rest, which slows a runaway loop."""
    task_heartbeats_ms: int = 30 * 60 * 1000
    """How long workflow tasks may follow each other with no command, as heartbeats."""
    requests_in_flight: int = 10_000
    """Per frontend, long polls apart."""
    long_polls_in_flight: int = 50_000
    """Per frontend."""
    requests_in_flight_bytes: int = 128 * MIB
    long_polls_in_flight_bytes: int = 128 * MIB
    """Both per frontend. The last quarter of each is kept for requests of up to 16 KiB."""
    pollers_per_queue: int = 5000
    requests_per_workflow: int = 2000
    """Waiting for one workflow's lock."""
    cached_workflows: int = 20_000
    """Per History host."""
    cache_bytes: int = 32 * MIB
    """Of the runs that no call is using, per History host."""
    waited_runs_bytes: int = 128 * MIB
    """Of the runs that updates, queries and readers of streams wait on, per History host."""
    waiting_queries_bytes: int = 64 * MIB
    """Of the queries that wait for a worker, with their histories, per Matching host."""

    def __post_init__(self) -> None:
        """Raise `ValueError` for a limit that would admit what the server cannot store or send."""
        for name in (limit.name for limit in fields(self)):
            amount, maximum = getattr(self, name), _MAXIMUMS.get(name, 2**63 - 1)
            if not isinstance(amount, int) or amount < 0:
                raise ValueError(f"{name} takes a whole number that is not negative: {amount!r}")
            if amount > maximum:
                raise ValueError(
                    f"{name} can be at most {maximum:,}, not {amount:,}: "
                    "the server could not store or send more"
                )
