"""Temporal's dynamic config keys, read as the settings that they stand for here."""

import dataclasses
import json
import logging

import click

from tt_persist._api.limits import Limits
from tt_persist._runtime.durations import UNITS_NS, DurationFormat
from tt_persist._server.cli.settings import (
    limits_from,
)

logger = logging.getLogger(__name__)

_DURATION = DurationFormat(number=r"\d{1,18}(?:\.\d+)?")
_PARTITION_KEYS = ("matching.numtaskqueuereadpartitions", "matching.numtaskqueuewritepartitions")
_ADDRESS_KEYS = ("component.callbacks.allowedaddresses", "callback.allowedaddresses")
# SDKs put these on every command line, and what they ask for always holds here.
_ALWAYS_SO = {
    ("frontend.enableserverversioncheck", "false"),
    ("frontend.enableupdateworkflowexecution", "true"),
    ("frontend.enableupdateworkflowexecutionasyncaccepted", "true"),
}


def read_dynamic_config(pairs: list[tuple[str, str]]) -> tuple[Limits, int, list[str]]:
    """Return the limits, the partition count and the allowed destinations. Keys ignore case."""
    limit_names = {
        limit.metadata["temporal_key"].lower(): limit.name
        for limit in dataclasses.fields(Limits)
        if "temporal_key" in limit.metadata
    }
    limits, partition_counts, destinations, unused = [], [], [], []
    for key, value in pairs:
        if name := limit_names.get(key.lower()):
            limits.append((name, _in_milliseconds(key, value) if name.endswith("_ms") else value))
        elif key.lower() in _PARTITION_KEYS:
            if not value.isdecimal():
                message = f"{key} takes a whole number, not {value!r}"
                raise click.BadParameter(message, param_hint="--dynamic-config-value")
            partition_counts.append(int(value))
        elif key.lower() in _ADDRESS_KEYS:
            destinations += _destinations(key, value)
        elif (key.lower(), value) not in _ALWAYS_SO:
            unused.append(key)
    if unused:
        logger.warning("Dynamic config keys are unused here", extra={"keys": unused})
    partitions = max(partition_counts, default=1)
    return limits_from(limits, "--dynamic-config-value"), partitions, destinations


def _destinations(key: str, value: str) -> list[str]:
    """Convert Temporal's rules for callback addresses to the entries of an allow list."""
    entries = []
    try:
        for rule in json.loads(value):
            address = "*:*" if rule["Pattern"] == "*" else rule["Pattern"]
            schemes = ("https", "http") if rule.get("AllowInsecure") is True else ("https",)
            entries += [f"{scheme}://{address}" for scheme in schemes]
    except (ValueError, TypeError, KeyError):
        message = f'{key} takes a list like [{{"Pattern": "localhost:*", "AllowInsecure": true}}]'
        raise click.BadParameter(message, param_hint="--dynamic-config-value") from None
    return entries


def _in_milliseconds(key: str, value: str) -> str:
    """Convert a duration, which Temporal's command line takes as a JSON string."""
    if (duration_ns := _DURATION.parse_ns(value.strip('"'))) is None:
        message = f'{key} takes a duration, such as "30s", not {value!r}'
        raise click.BadParameter(message, param_hint="--dynamic-config-value")
    return str(max(1, duration_ns // UNITS_NS["ms"]))
