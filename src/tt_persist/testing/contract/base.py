"""What every class of the contract suite shares: its base, and the checks of refusals."""

import dataclasses
import enum
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

import pytest
import pytest_asyncio

from tt_persist.errors import InvalidRequest, StoreError
from tt_persist.stores import Stores

_Error = TypeVar("_Error", bound=StoreError)
_OPAQUE = ("Field", "And")
"""The parts of a query that only `parse_query` makes."""


class StoreContract:
    """The base of the suite. A subclass named `Test...` supplies `open_stores` or `stores`."""

    pytestmark = pytest.mark.asyncio

    def open_stores(self) -> AbstractAsyncContextManager[Stores]:
        """Open stores on an empty database, with at least two shards."""
        raise NotImplementedError("override open_stores(), or the fixture `stores`")

    @pytest_asyncio.fixture
    async def stores(self) -> AsyncIterator[Stores]:
        async with self.open_stores() as stores:
            yield stores


async def raises(error_type: type[_Error], call: Awaitable[object]) -> _Error:
    with pytest.raises(error_type) as raised:
        await call
    return raised.value


async def refuses_wrong_types(
    method: Callable[..., Awaitable[Any]], *arguments: Any, **options: Any
) -> None:
    """Call `method` with each value in turn, however deep, replaced by one of another type.

    Each such call must raise `InvalidRequest`. Last, the call as given must succeed.
    """
    calls = [(wrong, options) for wrong in _with_one_wrong(arguments)]
    for name, value in options.items():
        calls += [(list(arguments), {**options, name: wrong}) for wrong in _lookalikes(value)]
    for wrong_arguments, wrong_options in calls:
        try:
            await method(*wrong_arguments, **wrong_options)
        except InvalidRequest:
            continue
        pytest.fail(f"{method.__name__} accepted {wrong_arguments} {wrong_options}")
    await method(*arguments, **options)


def _with_one_wrong(values: Any) -> Iterator[list[Any]]:
    for place, value in enumerate(values):
        for wrong in _lookalikes(value):
            yield [*values[:place], wrong, *values[place + 1 :]]


def _lookalikes(value: Any) -> Iterator[Any]:
    """Yield values that resemble this one, and that some backend might take for it."""
    yield object()
    if type(value).__name__ in _OPAQUE:
        return
    match value:
        case bool():
            yield from (2, "yes")
        case enum.IntEnum():
            yield from (float(value), -1, 1 << 15, value.name)
        case int():
            yield from (float(value), value + 0.5, str(value))
        case float():
            yield from (str(value), float("nan"), float("inf"))
        case str():
            yield from (value.encode(), uuid.UUID(int=10), 0, [value])
        case bytes():
            yield from (value.hex(), bytearray(value))
        case list():
            yield iter(value)
            yield from _with_one_wrong(value)
        case dict():
            for key, item in value.items():
                yield {1: item}
                yield from ({key: wrong} for wrong in _lookalikes(item))
        case tuple() if hasattr(value, "_make"):
            yield tuple(value)
            yield from map(value._make, _with_one_wrong(value))
        case tuple():
            yield from map(tuple, _with_one_wrong(value))
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, type):
            for name in (field.name for field in dataclasses.fields(value)):
                for wrong in _lookalikes(getattr(value, name)):
                    yield dataclasses.replace(value, **{name: wrong})
