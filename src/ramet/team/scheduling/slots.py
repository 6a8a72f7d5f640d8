"""The team-wide limit on concurrently running turns."""

import asyncio
from collections import deque

SlotRequest = asyncio.Future[None]
"""A position in the queue. When it is done, its owner holds a slot."""


class SlotPool:
    """A FIFO semaphore with two priorities. Requesting a slot does not suspend the caller."""

    def __init__(self, slot_count: int) -> None:
        self._free_count = slot_count
        self._priority_queue: deque[SlotRequest] = deque()
        self._normal_queue: deque[SlotRequest] = deque()

    def request_slot(self, *, has_priority: bool) -> SlotRequest:
        """Return a request that completes when a slot is granted. Pass it to `release_slot` exactly once."""
        request: SlotRequest = asyncio.get_running_loop().create_future()
        if self._free_count:
            self._free_count -= 1
            request.set_result(None)
        elif has_priority:
            self._priority_queue.append(request)
        else:
            self._normal_queue.append(request)
        return request

    def release_slot(self, request: SlotRequest) -> None:
        """Cancel `request` if it is pending. Otherwise grant its slot to the next pending request."""
        if request.cancel():
            return
        for queue in (self._priority_queue, self._normal_queue):
            while queue:
                next_request = queue.popleft()
                if not next_request.done():
                    next_request.set_result(None)
                    return
        self._free_count += 1
