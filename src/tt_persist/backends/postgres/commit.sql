-- A whole batch of commits: the fence, the checks and the writes, in one statement.
--
-- `commits.py` leaves out each paragraph that begins with the [name] of a set of rows that the
-- batch does not have, and puts in the sets that it has, from `sql/commit_rows.py`. A row of a set
-- is called `w`, and `w.n` is its commit's place in the batch. A stored row is called `t`.
--
-- Stored rows are found by a LATERAL subquery with OFFSET 0, and deleted by their ctid. That keeps
-- the planner to one index look-up for each row, where it might otherwise join whole tables.

-- The fence. A take-over's UPDATE waits for these locks. If it came first, FOR SHARE reads its
-- range ID. $2 is the leases' shard IDs.
WITH fence AS MATERIALIZED (
    SELECT shard_id, range_id FROM tt_shards WHERE shard_id = ANY($2::int4[])
    ORDER BY shard_id FOR SHARE),
{sets},

-- The checks, which must agree with `refusals.decide`. Every write reads `refused` to skip these
-- commits, so the fence is taken before any row is written.
refused (n, reason, run_id) AS MATERIALIZED (
    SELECT n, 'LEASE'::text, ''::bytea FROM leases w
    WHERE (w.shard_id, w.range_id) NOT IN (SELECT shard_id, range_id FROM fence)

    -- [runs] A write must follow the stored version and continue the stored history.
    UNION ALL SELECT n, 'RUN', w.run_id FROM runs w LEFT JOIN LATERAL (
        SELECT version, next_event_id,
            (t.namespace_id, t.kind, t.workflow_id) = (w.namespace_id, w.kind, w.workflow_id) AS own
        FROM tt_runs t WHERE (t.shard_id, t.run_id) = (w.shard_id, w.run_id) OFFSET 0) r ON true
    WHERE coalesce(r.version, 0) <> w.version - 1
        OR r.next_event_id <> w.first_event_id OR NOT r.own

    -- [pointers] The pointer must be where the commit expects, and must leave no open run behind.
    UNION ALL SELECT n, CASE WHEN c.stays_open THEN 'RUNNING' ELSE 'POINTER' END,
        CASE WHEN c.stays_open THEN c.run_id ELSE '' END
    FROM pointers w LEFT JOIN LATERAL (
        SELECT t.run_id, t.run_id <> w.run_id AND CASE
            WHEN t.run_id = w.other_run_id THEN w.other_is_open = 1
            ELSE (SELECT is_open FROM tt_runs r WHERE (r.shard_id, r.run_id) = (t.shard_id, t.run_id))
            END AS stays_open
        FROM tt_current_runs t WHERE (t.shard_id, t.namespace_id, t.kind, t.workflow_id)
            = (w.shard_id, w.namespace_id, w.kind, w.workflow_id) OFFSET 0) c ON true
    WHERE c.stays_open OR coalesce(c.run_id, '') <> w.expected_run_id

    -- [deletes] A delete must name the stored version.
    UNION ALL SELECT n, 'RUN', w.run_id FROM deletes w LEFT JOIN LATERAL (
        SELECT version,
            (t.namespace_id, t.kind, t.workflow_id) = (w.namespace_id, w.kind, w.workflow_id) AS own
        FROM tt_runs t WHERE (t.shard_id, t.run_id) = (w.shard_id, w.run_id) OFFSET 0) r ON true
    WHERE r.version IS DISTINCT FROM w.version OR NOT r.own

    -- [consumed] The request must still wait in the outbox.
    UNION ALL SELECT n, 'REQUEST', '' FROM consumed w
    WHERE (SELECT failure IS NULL FROM tt_outbox t WHERE t.id = w.id) IS NOT TRUE

)
-- The writes. The checks read the statement's snapshot, and another connection with the same lease
-- can change a row after that. So each write whose name ends in `_written` tests the row again as
-- it is when locked, and returns `ok` for it. xmax is 0 in an inserted row: where an update was
-- expected, that means that the stored row was deleted meanwhile.

-- [runs]
, runs_written AS (
    INSERT INTO tt_runs AS t (shard_id, namespace_id, kind, workflow_id, run_id,
        version, next_event_id, checksum, state, is_open)
    SELECT shard_id, namespace_id, kind, workflow_id, run_id,
        version, next_event_id, checksum, state, is_open = 1
    FROM runs WHERE n <> ALL (ARRAY(SELECT n FROM refused))
    ON CONFLICT (shard_id, run_id) DO UPDATE SET
        version = excluded.version, next_event_id = excluded.next_event_id,
        is_open = excluded.is_open, checksum = excluded.checksum, state = excluded.state
    WHERE t.version = excluded.version - 1
    RETURNING (t.xmax = 0) = (t.version = 1) AS ok)

-- [pointers]
, pointers_written AS (
    INSERT INTO tt_current_runs AS t (shard_id, namespace_id, kind, workflow_id, run_id)
    SELECT shard_id, namespace_id, kind, workflow_id, run_id
    FROM pointers WHERE n <> ALL (ARRAY(SELECT n FROM refused))
    ON CONFLICT (shard_id, namespace_id, kind, workflow_id) DO UPDATE SET run_id = excluded.run_id
    WHERE (t.shard_id, t.run_id, excluded.run_id)
        IN (SELECT shard_id, expected_run_id, run_id FROM pointers)
    RETURNING (t.xmax = 0) = ((t.shard_id, t.run_id) IN (
        SELECT shard_id, run_id FROM pointers
        WHERE expected_run_id = '' AND n <> ALL (ARRAY(SELECT n FROM refused)))) AS ok)

-- [events]
, events_added AS (
    INSERT INTO tt_events (shard_id, run_id, first_event_id, next_event_id, checksum, data)
    SELECT shard_id, run_id, first_event_id, next_event_id, checksum, data
    FROM events WHERE n <> ALL (ARRAY(SELECT n FROM refused)))

-- [entries]
, entries_set AS (
    INSERT INTO tt_entries (shard_id, run_id, name, checksum, data)
    SELECT shard_id, run_id, name, checksum, data
    FROM entries WHERE n <> ALL (ARRAY(SELECT n FROM refused))
    ON CONFLICT (shard_id, run_id, name)
    DO UPDATE SET checksum = excluded.checksum, data = excluded.data)

-- [removed_entries]
, entries_removed AS (
    DELETE FROM tt_entries WHERE ctid = ANY (ARRAY(
        SELECT found.ctid FROM removed_entries w, LATERAL (SELECT t.ctid FROM tt_entries t
            WHERE (t.shard_id, t.run_id, t.name) = (w.shard_id, w.run_id, w.name) OFFSET 0) found
        WHERE n <> ALL (ARRAY(SELECT n FROM refused)))))

-- [tasks]
, tasks_added AS (
    INSERT INTO tt_queue_tasks (shard_id, queue, task_id, namespace_id, kind, workflow_id, run_id, data)
    SELECT shard_id, queue, task_id, namespace_id, kind, workflow_id, run_id, data
    FROM tasks WHERE n <> ALL (ARRAY(SELECT n FROM refused)))

-- [timers]
, timers_added AS (
    INSERT INTO tt_timers (shard_id, fire_at_ns, task_id, namespace_id, kind, workflow_id, run_id)
    SELECT shard_id, fire_at_ns, task_id, namespace_id, kind, workflow_id, run_id
    FROM timers WHERE n <> ALL (ARRAY(SELECT n FROM refused)))

-- [spent_timers]
, timers_removed AS (
    DELETE FROM tt_timers WHERE ctid = ANY (ARRAY(
        SELECT found.ctid FROM spent_timers w, LATERAL (SELECT t.ctid FROM tt_timers t
            WHERE (t.shard_id, t.fire_at_ns, t.task_id) = (w.shard_id, w.fire_at_ns, w.task_id)
            OFFSET 0) found
        WHERE n <> ALL (ARRAY(SELECT n FROM refused)))))

-- [deletes] A run goes with its entries, its events, and the pointer unless the commit moves that.
, deletes_written AS (
    DELETE FROM tt_runs WHERE ctid = ANY (ARRAY(
        SELECT found.ctid FROM deletes w, LATERAL (SELECT t.ctid FROM tt_runs t
            WHERE (t.shard_id, t.run_id) = (w.shard_id, w.run_id) OFFSET 0) found
        WHERE n <> ALL (ARRAY(SELECT n FROM refused))))
    RETURNING (shard_id, run_id, version) IN (
        SELECT shard_id, run_id, version FROM deletes
        WHERE n <> ALL (ARRAY(SELECT n FROM refused))) AS ok)
, entries_deleted AS (
    DELETE FROM tt_entries WHERE ctid = ANY (ARRAY(
        SELECT found.ctid FROM deletes w, LATERAL (SELECT t.ctid FROM tt_entries t
            WHERE (t.shard_id, t.run_id) = (w.shard_id, w.run_id) OFFSET 0) found
        WHERE n <> ALL (ARRAY(SELECT n FROM refused)))))
, events_deleted AS (
    DELETE FROM tt_events WHERE ctid = ANY (ARRAY(
        SELECT found.ctid FROM deletes w, LATERAL (SELECT t.ctid FROM tt_events t
            WHERE (t.shard_id, t.run_id) = (w.shard_id, w.run_id) OFFSET 0) found
        WHERE n <> ALL (ARRAY(SELECT n FROM refused)))))
, pointers_deleted AS (
    DELETE FROM tt_current_runs WHERE ctid = ANY (ARRAY(
        SELECT found.ctid FROM deletes w, LATERAL (SELECT t.ctid FROM tt_current_runs t
            WHERE (t.shard_id, t.namespace_id, t.kind, t.workflow_id, t.run_id)
                = (w.shard_id, w.namespace_id, w.kind, w.workflow_id, w.run_id) OFFSET 0) found
        WHERE n <> ALL (ARRAY(SELECT n FROM refused)) AND w.keeps_pointer = 0))
    -- This tests the row as it is when locked, in case the pointer has moved meanwhile.
    AND ((shard_id, run_id) IN (SELECT shard_id, run_id FROM deletes)) IS TRUE)

-- [consumed]
, consumed_written AS (
    DELETE FROM tt_outbox WHERE ctid = ANY (ARRAY(
        SELECT found.ctid FROM consumed w, LATERAL (
            SELECT t.ctid FROM tt_outbox t WHERE t.id = w.id OFFSET 0) found
        WHERE n <> ALL (ARRAY(SELECT n FROM refused))))
    RETURNING failure IS NULL AS ok)

-- [stream_batches]
, records_added AS (
    INSERT INTO tt_stream_records
        (shard_id, stream_uid, namespace_id, workflow_id, from_offset, to_offset, checksum, data)
    SELECT shard_id, stream_uid, namespace_id, workflow_id, from_offset, to_offset, checksum, data
    FROM stream_batches WHERE n <> ALL (ARRAY(SELECT n FROM refused)))

-- [stream_cuts]
, records_removed AS (
    DELETE FROM tt_stream_records WHERE ctid = ANY (ARRAY(
        SELECT found.ctid FROM stream_cuts w, LATERAL (SELECT t.ctid FROM tt_stream_records t
            WHERE (t.shard_id, t.stream_uid) = (w.shard_id, w.stream_uid)
                AND t.to_offset <= w.keep_from OFFSET 0) found
        WHERE n <> ALL (ARRAY(SELECT n FROM refused)))))

-- The result is the refusals. The second half adds no row: it divides by zero unless every accepted
-- row was written as checked, which is how plain SQL can undo its own statement. The statement is
-- then tried again, and the checks see the change.
SELECT * FROM refused UNION ALL SELECT 0, '', '' WHERE 0 = 1 / (true

    -- [runs]
    AND (SELECT count(*) FROM runs_written WHERE ok)
        = (SELECT count(*) FROM runs WHERE n <> ALL (ARRAY(SELECT n FROM refused)))

    -- [pointers]
    AND (SELECT count(*) FROM pointers_written WHERE ok)
        = (SELECT count(*) FROM pointers WHERE n <> ALL (ARRAY(SELECT n FROM refused)))

    -- [deletes]
    AND (SELECT count(*) FROM deletes_written WHERE ok)
        = (SELECT count(*) FROM deletes WHERE n <> ALL (ARRAY(SELECT n FROM refused)))

    -- [consumed]
    AND (SELECT count(*) FROM consumed_written WHERE ok)
        = (SELECT count(*) FROM consumed WHERE n <> ALL (ARRAY(SELECT n FROM refused)))

)::int
