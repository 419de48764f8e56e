"""What a transition is told about the world."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tt_persist._api.errors import namespace_not_found
from tt_persist._api.limits import Limits
from tt_persist.namespaces import Namespace


class EventNeeded(Exception):
    """Raised by a transition, so that the engine loads these events and applies it again."""

    def __init__(self, *event_ids: int) -> None:
        self.event_ids = event_ids


class NamespaceNeeded(Exception):
    """Raised by a transition, so that the engine looks up a namespace and applies it again."""

    def __init__(self, name: str) -> None:
        self.name = name


class AnswerNeeded(Exception):
    """Raised by a transition, so that the engine calls the kind's `answer` and applies it again."""

    def __init__(self, question: Hashable) -> None:
        self.question = question


@dataclass(slots=True)
class Step:
    """The inputs of one transition: the time, the namespace, the limits and a source of IDs.

    A transition does no I/O. If it needs something that is not in memory, it raises one of the
    exceptions above, and is rolled back and repeated once the engine has fetched that.
    """

    now_ns: int
    namespace: Namespace
    limits: Limits
    new_id: Callable[[], str]
    answers: Mapping[Hashable, object] | None = None
    other_namespaces: dict[str, Namespace | None] = field(default_factory=dict)

    def ask(self, question: Hashable) -> Any:
        """Return the kind's answer to a question. A repeated transition must ask the same one."""
        if self.answers is None or question not in self.answers:
            raise AnswerNeeded(question)
        return self.answers[question]

    def namespace_named(self, name: str) -> Namespace:
        """Return the namespace of this name. An empty name means the run's own."""
        if not name or name == self.namespace.name:
            return self.namespace
        if name not in self.other_namespaces:
            raise NamespaceNeeded(name)
        if (found := self.other_namespaces[name]) is None:
            raise namespace_not_found(name)
        return found
