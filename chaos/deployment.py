"""What faults are done to."""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from chaos.hosts import Host
from tt_persist._runtime.background import uninterrupted

_Result = TypeVar("_Result")


class Deployment:
    """Whatever `start` makes is put on `cleanup`, even if it then fails."""

    title: str
    url: str
    frontend: Host

    def __init__(self, logs: Path, chance: random.Random) -> None:
        self.logs = logs
        self.chance = chance
        self.hosts: list[Host] = []
        self.cleanup = contextlib.AsyncExitStack()

    async def start(self) -> None:
        raise NotImplementedError

    async def settled(self) -> None:
        """Return once every host has its share of the work again."""

    def add_host(self, name: str, *flags: str, listens: bool = True) -> Host:
        host = Host(name, self.logs, *flags, listens=listens)
        self.cleanup.callback(host.close)
        self.hosts.append(host)
        return host


Strike = Callable[[], Awaitable[None]]
"""Returns at a moment when workflows are in flight. A fault awaits it just before it lands."""

Fault = Callable[[Any, Strike], Awaitable[str]]
"""Breaks a deployment, waits for proof of the damage, mends it, and returns the proof."""


async def off_loop(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Run in a thread, to its end: cleaning up must not race with a program that is starting."""
    return await uninterrupted(asyncio.to_thread(function, *arguments))
