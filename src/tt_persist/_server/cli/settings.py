"""The kinds of flag that `serve` and `server start-dev` share, and their parsing."""

import dataclasses
import difflib
import functools
import re
from collections.abc import Iterable

import click

from tt_persist._api.limits import KIB, MIB, Limits

PORT = click.IntRange(0, 65535)
_AMOUNT = re.compile(r"(\d[\d_]{0,18}) ?(|kib|mib|gib)", re.IGNORECASE | re.ASCII)
_UNITS = {"": 1, "kib": KIB, "mib": MIB, "gib": 1024 * MIB}


def _split_pairs(_context: object, _flag: object, texts: Iterable[str]) -> list[tuple[str, str]]:
    """Split each value of a repeated flag into a name and a value, as a Click callback."""
    pairs = []
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or not name.strip():
            raise click.BadParameter(f"{text!r} is not of the form NAME=VALUE")
        pairs.append((name.strip(), value.strip()))
    return pairs


pairs_option = functools.partial(click.option, multiple=True, callback=_split_pairs)
port_option = functools.partial(click.option, type=PORT, metavar="PORT")
outbound_option = click.option(
    "--allow-outbound",
    multiple=True,
    metavar="SCHEME://HOST[:PORT]",
    envvar="TT_PERSIST_ALLOW_OUTBOUND",
    show_envvar=True,
    help="Let callbacks and Nexus endpoints name this destination, such as "
    "https://*.example.com. Give every process the same list.",
)


def limits_from(pairs: Iterable[tuple[str, str]], flag: str) -> Limits:
    """Build `Limits` from names and amounts such as `4MiB`. Errors name `flag` as their source."""
    names = [limit.name for limit in dataclasses.fields(Limits)]
    amounts = {}
    for typed_name, text in pairs:
        name = typed_name.lower().replace("-", "_")
        if name not in names:
            likely = difflib.get_close_matches(name, names) or names
            message = f"there is no limit {typed_name!r}; try {', '.join(likely)}"
            raise click.BadParameter(message, param_hint=flag)
        match = _AMOUNT.fullmatch(text)
        amount = int(match[1].replace("_", "")) * _UNITS[match[2].lower()] if match else 0
        if not 0 < amount < 2**63:
            message = f"{name} takes a positive whole number, such as 5000 or 4MiB, not {text!r}"
            raise click.BadParameter(message, param_hint=flag)
        amounts[name] = amount
    try:
        return Limits(**amounts)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=flag) from None
