"""What a check has seen so far. It is kept on disk, since no table finds a run's tasks."""

import hashlib

from tt_persist.backends.sqlite.scratch import DiskSet

STORED = "stored"
HAS_VISIBILITY_TASK = "has a visibility task"
FOREIGN = "is another engine's"


class Evidence:
    """A set of facts, each a text about the run, stream, namespace or task queue with an ID."""

    def __init__(self) -> None:
        self._facts = DiskSet()

    def note(self, run_id: str, fact: str) -> None:
        self._facts.update([_digest(run_id, fact)])

    def has(self, run_id: str, fact: str) -> bool:
        return _digest(run_id, fact) in self._facts

    def close(self) -> None:
        self._facts.close()


def timer_fact(fire_at_ns: int, task_id: int) -> str:
    return f"timer {fire_at_ns} {task_id}"


def foreign_id_fact(workflow_id: bytes) -> str:
    return f"has another engine's workflow ID {workflow_id!r}"


def _digest(run_id: str, fact: str) -> bytes:
    return hashlib.blake2b(f"{run_id} {fact}".encode(), digest_size=16).digest()
