"""Waits for conditions and events, and filters events."""

import asyncio


async def wait_until(condition, timeout=50):
    """Poll `condition` and return its first true value. Use it only for effects that set no event in this process."""
    async with asyncio.timeout(timeout):
        while True:
            value = condition()
            if value:
                return value
            await asyncio.sleep(0.01)


async def wait_for_event(team, event_type, agent=None, **fields):
    """Return the team's first matching event, waiting for it if necessary."""
    async for event in team.events(follow=True):
        if filter_events([event], event_type, agent, **fields):
            await asyncio.sleep(0)  # Tasks that awaited the same commit run first.
            return event
    raise AssertionError(f"The team closed with no {event_type.__name__} event that has {fields}")


def filter_events(events, event_type, agent=None, **fields):
    """Return the instances of `event_type` that belong to `agent`, unless it is None, and have the `fields` values."""
    return [
        event
        for event in events
        if isinstance(event, event_type)
        and agent in (None, event.agent)
        and all(getattr(event, name, None) == value for name, value in fields.items())
    ]
