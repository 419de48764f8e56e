"""Work that runs to its end, because a cancellation of its caller takes effect only then.

In general such work needs a task of its own: a timeout inside it works by cancelling the current
task, and must get through. Work that is known to set none can run in its caller's task, which saves
the new task and three turns of the event loop.
"""

import asyncio
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any, TypeVar

_Work = Coroutine[Any, Any, None]
_Method = TypeVar("_Method", bound=Callable[..., _Work])

# An attribute on the method would not do: `functools.wraps` copies it to a wrapper.
_WITHOUT_TIMEOUT: set[object] = set()


def sets_no_timeout(method: _Method) -> _Method:
    """Declare that this method never cancels its task. No override or wrapper inherits that."""
    _WITHOUT_TIMEOUT.add(method)
    return method


def uninterrupted_for(method: Callable[..., _Work]) -> Callable[[_Work], Awaitable[None]]:
    """Return the cheapest form of `uninterrupted` for work that waits only for this method."""
    is_declared = isinstance(method, types.MethodType) and method.__func__ in _WITHOUT_TIMEOUT
    return _in_callers_task if is_declared else uninterrupted


def uninterrupted(work: _Work) -> Awaitable[None]:
    """Run any work to its end, in a task of its own."""
    return _in_callers_task(_in_own_task(work))


async def _in_own_task(work: _Work) -> None:
    await asyncio.create_task(work)


@types.coroutine
def _in_callers_task(work: _Work) -> Generator[object, None, None]:
    cancelled_with: tuple[object, ...] | None = None
    has_waited = False
    try:
        # As a task would, this gets each future that the work awaits, or None for a bare turn.
        for future in work.__await__():
            has_waited = True
            try:
                yield None if future is None else _Uncancellable(future)
            except asyncio.CancelledError as cancellation:
                cancelled_with = cancellation.args
            except Exception:
                continue  # It is the future's error, which the work now takes from the future.
            finally:
                # An error's traceback holds this frame, and the cycle would keep the request alive.
                del future
    except Exception:
        if cancelled_with is None:
            raise
    if cancelled_with is not None:
        raise asyncio.CancelledError(*cancelled_with)
    if not has_waited:
        yield None  # Or a caller that repeats such work would keep the event loop to itself.


class _Uncancellable:
    """What a task waits on in place of a future: see `asyncio.isfuture`.

    asyncio holds back the cancellation of a task whose future refuses it, until that is done.
    """

    __slots__ = ("_asyncio_future_blocking", "add_done_callback", "get_loop")

    def __init__(self, future: asyncio.Future[Any]) -> None:
        self.add_done_callback, self.get_loop = future.add_done_callback, future.get_loop
        # `await` sets this flag on the future, and the task clears it on what it is given.
        self._asyncio_future_blocking, future._asyncio_future_blocking = True, False

    def cancel(self, msg: object = None) -> bool:
        return False
