"""What a transition is told about the world."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from tt_persist._api.errors import namespace_not_found
from tt_persist._api.limits import Limits
from tt_persist.namespaces import Namespace


class EventNeeded(Exception):
    """Asks the engine to load events, and to apply the transition again from the start."""

    def __init__(self, *event_ids: int) -> None:
        self.event_ids = event_ids


class NamespaceNeeded(Exception):
    """Asks the engine to look up a namespace, and to apply the transition again."""

    def __init__(self, name: str) -> None:
        self.name = name


class AnswerNeeded(Exception):
    """Asks the run's kind to find something out, and the engine to apply the transition again."""

    def __init__(self, question: Hashable) -> None:
        self.question = question


class Step:
    __slots__ = ("answers", "limits", "namespace", "new_id", "now_ns", "other_namespaces")

    def __init__(
        self, now_ns: int, namespace: Namespace, limits: Limits, new_id: Callable[[], str]
    ) -> None:
        self.now_ns = now_ns
        self.namespace = namespace
        self.limits = limits
        self.new_id = new_id
        self.answers: Mapping[Hashable, object] | None = None
        self.other_namespaces: dict[str, Namespace | None] = {}

    def ask(self, question: Hashable) -> Any:
        """The transition must ask the same when it is applied again."""
        if self.answers is None or question not in self.answers:
            raise AnswerNeeded(question)
        return self.answers[question]

    def namespace_named(self, name: str) -> Namespace:
        """An empty name means the run's own namespace."""
        if not name or name == self.namespace.name:
            return self.namespace
        if name not in self.other_namespaces:
            raise NamespaceNeeded(name)
        found = self.other_namespaces[name]
        if found is None:
            raise namespace_not_found(name)
        return found
