"""What a role is given at its start, instead of reaching for the world itself."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from tt_persist._api.limits import Limits
from tt_persist._cluster.calls import Caller
from tt_persist._outbound.client import Outbound
from tt_persist._runtime.clock import Clock
from tt_persist._runtime.gate import Gate

_StateT = TypeVar("_StateT")


@dataclass(slots=True)
class HttpUrls:
    """The base URLs at which others reach the cluster's HTTP port. Either may be empty."""

    public: str = ""
    """The one that the operator gave."""
    local: str = ""
    """This process's own, once it listens. It is good only on this machine."""


@dataclass(slots=True, kw_only=True)
class Dependencies:
    """The dependencies that every role has. Each role's subclass adds the stores it may reach."""

    history: Caller
    matching: Caller
    clock: Clock
    limits: Limits
    new_id: Callable[[], str]
    gate: Gate = field(default_factory=Gate)
    outbound: Outbound = field(default_factory=Outbound)
    http_urls: HttpUrls = field(default_factory=HttpUrls)
    _host_state: dict[Any, Any] = field(default_factory=dict, init=False)

    def per_host(self, make: Callable[[Self], _StateT]) -> _StateT:
        """Return the one object, such as a cache or a budget, that `make` builds for this host."""
        if make not in self._host_state:
            self._host_state[make] = make(self)
        state: _StateT = self._host_state[make]
        return state
