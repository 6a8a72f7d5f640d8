"""An event loop whose clock jumps to the next timer, so that simulated minutes take no real time."""

import asyncio
import selectors


class _VirtualClockSelector(selectors.DefaultSelector):
    current_time = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "deadlock: every task is blocked and no timer is scheduled"
        self.current_time += timeout
        return []


class _VirtualClockLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock_selector = _VirtualClockSelector()
        super().__init__(self._clock_selector)

    def time(self):
        return self._clock_selector.current_time


def run_with_virtual_clock(coroutine):
    with asyncio.Runner(loop_factory=_VirtualClockLoop) as runner:
        return runner.run(coroutine)


def get_loop_time():
    return asyncio.get_running_loop().time()
