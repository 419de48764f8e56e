"""An event loop whose clock jumps to the next timer, and whose processes can be frozen."""

import asyncio
import heapq
import itertools
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_MOST_CALLBACKS = 3_000_000
_MOST_CANCELLATIONS = 100


class Process:
    """Owns every callback that is scheduled while one of its callbacks runs.

    A frozen process runs nothing, not even `finally` blocks, so one that is never thawed has been
    killed. Processes therefore share no futures: they reach each other through `run_in`.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.frozen = False
        self.held: list[Callback] = []


class Callback:
    __slots__ = ("args", "context", "function", "process")

    def __init__(
        self, function: Callable[..., object], args: Any, context: Context, process: Process
    ) -> None:
        self.function: Callable[..., object] | None = function
        self.args = args
        self.context = context
        self.process = process

    def cancel(self) -> None:
        self.function = None


class Stalled(Exception):
    """Nothing is left to run, or something runs without end."""


class VirtualLoop(asyncio.AbstractEventLoop):
    """Has no sockets and no threads: an engine that reaches for one fails."""

    def __init__(self) -> None:
        self.now = 1000.0
        self.outside = self.process = Process("outside")
        """Of the clients, the network and the database. It is never frozen."""
        self.errors: list[BaseException] = []
        self._ready: deque[Callback] = deque()
        self._timers: list[tuple[float, int, Callback]] = []
        self._arrivals = itertools.count()
        # Held to the end, or the garbage collector would run a killed process's `finally` blocks.
        self._tasks: dict[asyncio.Task[Any], Process] = {}
        self._frozen: list[Process] = []
        self._empty_context = Context()
        self._ending = False

    def run(self, main: Coroutine[Any, Any, _Result]) -> _Result:
        asyncio._set_running_loop(self)
        try:
            task = self.create_task(main, context=Context())
            self._run_until(task.done)
            return task.result()
        finally:
            self._cancel_everything()
            asyncio._set_running_loop(None)

    def run_in(
        self, process: Process, delay_seconds: float, function: Callable[..., object], *args: Any
    ) -> Callback:
        callback = Callback(function, args, self._empty_context, process)
        heapq.heappush(self._timers, (self.now + delay_seconds, next(self._arrivals), callback))
        return callback

    def freeze(self, process: Process) -> None:
        process.frozen = True
        self._frozen.append(process)

    def thaw(self, process: Process) -> None:
        process.frozen = False
        self._ready.extend(process.held)
        process.held.clear()

    def unnoticed_errors(self) -> list[BaseException]:
        """Of callbacks, and of tasks whose outcome a living process has not asked for."""
        living = (task for task, process in self._tasks.items() if not process.frozen)
        unasked = (task.exception() for task in living if task._log_traceback)
        return [*self.errors, *filter(None, unasked)]

    def _run_until(self, is_done: Callable[[], bool]) -> None:
        ready, timers = self._ready, self._timers
        for _ in range(_MOST_CALLBACKS):
            if ready:
                callback = ready.popleft()
            elif is_done():
                return
            elif timers:
                at, _, callback = heapq.heappop(timers)
                if at > self.now and callback.function is not None:
                    self.now = at
            else:
                raise Stalled("nothing is ready and no timer is set")
            if callback.function is None:
                continue
            process = self.process = callback.process
            if process.frozen:
                process.held.append(callback)
                continue
            try:
                callback.context.run(callback.function, *callback.args)
            except Exception as error:
                self.errors.append(error)
        raise Stalled(f"still busy after {_MOST_CALLBACKS} callbacks")

    def _cancel_everything(self) -> None:
        self._ending = True
        for process in self._frozen:
            self.thaw(process)
        for _ in range(_MOST_CANCELLATIONS):
            self._tasks = {task: at for task, at in self._tasks.items() if not task.done()}
            if not self._tasks:
                break
            for task in self._tasks:
                task.cancel()
            self._run_until(lambda: True)
        self._timers.clear()

    # What asyncio asks of a loop.

    def time(self) -> float:
        return self.now

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Any:
        handle = Callback(
            callback, args, copy_context() if context is None else context, self.process
        )
        self._ready.append(handle)
        return handle

    call_soon_threadsafe = call_soon

    def call_later(
        self, delay: float, callback: Any, *args: Any, context: Context | None = None
    ) -> Any:
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(
        self, when: float, callback: Any, *args: Any, context: Context | None = None
    ) -> Any:
        handle = Callback(
            callback, args, copy_context() if context is None else context, self.process
        )
        heapq.heappush(self._timers, (when, next(self._arrivals), handle))
        return handle

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = asyncio.Task(coro, loop=self, **options)
        self._tasks[task] = self.process
        if self._ending:
            task.cancel()
        return task

    def get_debug(self) -> bool:
        return False

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Only the garbage collector calls this, at no fixed moment: see `unnoticed_errors`."""


def settle(future: asyncio.Future[Any], outcome: Any) -> None:
    """Give the future a result or an exception, unless its waiter has gone."""
    if future.done():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


def at_once(work: Coroutine[Any, Any, _Result]) -> _Result:
    """The result of a call to a store in memory, none of which waits."""
    try:
        work.send(None)
    except StopIteration as finished:
        result: _Result = finished.value
        return result
    raise AssertionError(f"{work} has waited")
