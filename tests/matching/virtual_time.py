"""An event loop whose clock jumps to the next timer, so that a minute's wait costs nothing."""

import asyncio
import functools
import selectors


class _Selector(selectors.DefaultSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "deadlock: nothing is ready and no timer is set"
        self.now += timeout
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _Selector()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now


class LoopClock:
    def now_ns(self):
        return int(asyncio.get_running_loop().time() * 1e9)


def in_virtual_time(test):
    """Runs an async test that does no I/O. It fails if the loop reports an error."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        errors = []
        with asyncio.Runner(loop_factory=_Loop) as runner:
            runner.get_loop().set_exception_handler(lambda _, context: errors.append(context))
            runner.run(test(*args, **kwargs))
        assert not errors

    return run
