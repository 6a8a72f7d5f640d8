"""A bounded cache of the agents' transcript blocks, which loads a transcript when it is first displayed."""

import asyncio
from array import array
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ramet.events.agent_spec import ROOT
from ramet.events.types import Event
from ramet.tui.rendering.blocks import TranscriptBlocks

_MAX_CACHED_TRANSCRIPTS = 32
_SYNCHRONOUS_EVENT_COUNT = 150
_EVENTS_PER_ITERATION = 10


class _BackgroundLoad(NamedTuple):
    agent_path: str
    task: asyncio.Task[None]


class TranscriptCache:
    """Pass it every event of one team. The root's transcript is always cached.

    `get_event` reads a stored event by its seq. `on_load` is called when a background load has finished.
    """

    def __init__(self, get_event: Callable[[int], Event], on_load: Callable[[], None]) -> None:
        self._get_event = get_event
        self._on_load = on_load
        self._transcripts = {ROOT: TranscriptBlocks()}
        self._event_seqs = defaultdict[str, "array[int]"](lambda: array("q"))
        """By agent path. The events table has no index on the agent."""
        self._background_load: _BackgroundLoad | None = None

    def apply_event(self, event: Event) -> None:
        self._event_seqs[event.agent].append(event.seq)
        if event.agent in self._transcripts:
            self._transcripts[event.agent].apply_event(event)

    def get_transcript(self, agent_path: str) -> TranscriptBlocks:
        """On a cache miss for a long transcript, return only its end, and load the rest in the background."""
        if agent_path not in self._transcripts:
            self._cancel_background_load()
            if len(self._transcripts) >= _MAX_CACHED_TRANSCRIPTS:
                oldest_path = next(path for path in self._transcripts if path != ROOT)
                del self._transcripts[oldest_path]
            seqs = self._event_seqs[agent_path]
            self._transcripts[agent_path] = TranscriptBlocks(map(self._get_event, seqs[-_SYNCHRONOUS_EVENT_COUNT:]))
            if len(seqs) > _SYNCHRONOUS_EVENT_COUNT:
                task = asyncio.create_task(self._load_transcript(agent_path))
                self._background_load = _BackgroundLoad(agent_path, task)
        return self._transcripts[agent_path]

    def close(self) -> None:
        """Stop reading stored events, because the database is about to close. Cached transcripts stay available."""
        self._cancel_background_load()
        self._event_seqs.clear()

    async def _load_transcript(self, agent_path: str) -> None:
        transcript = TranscriptBlocks()
        for index, seq in enumerate(self._event_seqs[agent_path]):  # This includes seqs appended during the load.
            transcript.apply_event(self._get_event(seq))
            if index % _EVENTS_PER_ITERATION == 0:
                await asyncio.sleep(0)
        self._transcripts[agent_path] = transcript
        self._background_load = None
        self._on_load()

    def _cancel_background_load(self) -> None:
        """Also evict the partial transcript, so that the next access loads it again."""
        if self._background_load is not None:
            self._background_load.task.cancel()
            del self._transcripts[self._background_load.agent_path]
            self._background_load = None
