"""What clients do in a run. To add some, write a module like these and list it in `_MODULES`.

A module's `WORKLOADS` are async functions of a `Client` and a name that is theirs alone, to be
used as a workflow ID. They draw from `client.random`, assert on what they are answered, and leave
`client.promise`s and `client.final_checks` for the end. Its `PROGRAMS` are the workflows that the
worker runs, each under its function's name. Every workflow must end.
"""

from collections.abc import Callable, Coroutine
from typing import Any

from simulation.client import Client
from simulation.flow import Program
from simulation.workloads import (
    batches,
    callbacks,
    control,
    deploys,
    families,
    feeds,
    jobs,
    messages,
    operations,
    schedules,
    steps,
    stream_faults,
    tenants,
)

Workload = Callable[[Client, str], Coroutine[Any, Any, None]]

_MODULES = (
    steps,
    messages,
    families,
    control,
    schedules,
    batches,
    feeds,
    stream_faults,
    tenants,
    deploys,
    callbacks,
    operations,
    jobs,
)

WORKLOADS: dict[str, Workload] = {
    workload.__name__: workload for module in _MODULES for workload in module.WORKLOADS
}
PROGRAMS: dict[str, Program] = {
    program.__name__: program for module in _MODULES for program in module.PROGRAMS
}
