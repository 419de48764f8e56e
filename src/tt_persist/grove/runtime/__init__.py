"""The library that generated workers import.

Generated files outlive releases, so these names are public. Applications seldom need more than the
`MODULE` of a generated file, which is a `Module`.
"""

from tt_persist.grove.runtime._activities import Activity
from tt_persist.grove.runtime._flow import Flow, Signal, Workflow
from tt_persist.grove.runtime._modules import Module
from tt_persist.grove.runtime._wire import NO_PAYLOAD, DateTime, Decimal, Empty, Int, Maybe

__all__ = [
    "NO_PAYLOAD",
    "Activity",
    "DateTime",
    "Decimal",
    "Empty",
    "Flow",
    "Int",
    "Maybe",
    "Module",
    "Signal",
    "Workflow",
]
