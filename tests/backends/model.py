"""The contracts restated as plainly as possible, sharing no code with any backend."""

import copy

from tt_persist.errors import AlreadyRunning, OwnershipLost, VersionConflict
from tt_persist.execution import CurrentRun, Queue, StoredRun


class ShardModel:
    def __init__(self):
        self.lease = None
        self.runs, self.histories, self.pointers = {}, {}, {}
        self.tasks, self.timers = [], []

    def after(self, commit):
        """The shard with the commit applied, or the refusal as (error type, detail)."""
        if commit.lease.range_id != self.lease.range_id:
            return OwnershipLost, self.lease.owner
        new, conflict = copy.deepcopy(self), False
        for write in commit.runs:
            old = self.runs.get(write.run_id, StoredRun(commit.key, "", 0, False, 1, b"", {}))
            history = self.histories.get(write.run_id, []) + list(write.events)
            event_ids = [n for first, end, _ in history for n in range(first, end)]
            conflict |= (old.key, old.version + 1) != (commit.key, write.version)
            conflict |= event_ids != list(range(1, write.next_event_id))
            entries = {
                k: v for k, v in (old.entries | dict(write.entries)).items() if v is not None
            }
            new.runs[write.run_id] = StoredRun(commit.key, *write[:5], entries)
            new.histories[write.run_id] = history
        if commit.delete:
            old = new.runs.pop(commit.delete.run_id, None)
            conflict |= not old or (old.key, old.version) != (commit.key, commit.delete.version)
            new.histories.pop(commit.delete.run_id, None)
            new.pointers = {key: run for key, run in new.pointers.items() if run in new.runs}
        if commit.pointer:
            left = self.pointers.get(commit.key)
            if left != commit.pointer.run_id and left in new.runs and new.runs[left].is_open:
                return AlreadyRunning, left
            conflict |= left != commit.pointer.expected_run_id
            new.pointers[commit.key] = commit.pointer.run_id
        new.tasks += commit.tasks
        new.timers = [t for t in [*new.timers, *commit.timers] if t[:2] not in commit.spent_timers]
        return (VersionConflict, None) if conflict else new

    def contents(self):
        """In the shape of `shard_contents`."""
        contents = {queue: sorted(t for t in self.tasks if t.queue == queue) for queue in Queue}
        contents["timers"] = sorted(self.timers)
        for run_id, run in self.runs.items():
            current = self.pointers.get(run.key)
            contents[run.key] = current and CurrentRun(current, self.runs[current].is_open)
            contents[run_id] = (run, self.histories[run_id])
        return contents


def refusal_of(error):
    """A store's outcome, as the model states it."""
    if isinstance(error, OwnershipLost):
        return OwnershipLost, error.owner
    if isinstance(error, AlreadyRunning):
        return AlreadyRunning, error.run_id
    return (VersionConflict, None) if isinstance(error, VersionConflict) else error
