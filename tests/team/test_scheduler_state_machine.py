"""Checks the scheduler's invariants under random replies, user actions and crashes.

The state machine acts as the model: every request blocks until a rule answers it. A crash is simulated by copying the
team's files after an arbitrary number of event loop iterations, and opening the copy as the team.
"""

import asyncio
import os
import shutil
import tempfile
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from ramet import Team, TeamView
from ramet.conversation.items import Mail, Reply, ToolResult, Usage, UserMessage
from ramet.events.agent_spec import get_parent_path, is_in_subtree
from ramet.events.types import MessageQueued, MessagesRead, TurnEnded
from ramet.providers.protocol import Completion, ProviderError
from ramet.testing import call

pytestmark = pytest.mark.slow

INDEXES = st.integers(0, 99)
ACTION_NAMES = st.sampled_from(["spawn", "spawn", "send", "followup", "wait", "wait_all", "interrupt", "subtree"])
ACTION_LISTS = st.lists(st.tuples(ACTION_NAMES, INDEXES), min_size=1, max_size=3)
MAX_TEARDOWN_REPLIES = 1000


class ManualProvider:
    """Blocks each request until its future in `pending_replies` is completed."""

    def __init__(self):
        self.pending_replies = {}
        self.requests = []
        self.peak_concurrency = 0

    async def stream(self, request, listener):
        assert request.agent not in self.pending_replies, f"{request.agent} has two concurrent requests"
        reply_future = asyncio.get_running_loop().create_future()
        self.pending_replies[request.agent] = reply_future
        self.requests.append(request)
        self.peak_concurrency = max(self.peak_concurrency, len(self.pending_replies))
        try:
            return Completion(await reply_future, Usage(input_tokens=1))
        finally:
            del self.pending_replies[request.agent]


class SchedulerStateMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.loop = asyncio.new_event_loop()
        self.directory = Path(tempfile.mkdtemp())
        self.counter = count()
        self.exit_stack = AsyncExitStack()
        self.provider = ManualProvider()
        self.published_events = []

    @initialize(max_concurrent=st.integers(1, 4))
    def start_team(self, max_concurrent):
        self.max_concurrent = max_concurrent
        self.open_team(resume=None)
        self.loop.run_until_complete(self.team.start("prompt"))

    @rule(index=INDEXES, actions=ACTION_LISTS)
    def reply_with_calls(self, index, actions):
        self.complete_request(index, Reply(calls=tuple(self.build_call(*action) for action in actions)))

    @rule(index=INDEXES, should_fail=st.sampled_from([False, False, False, True]))
    def reply_with_answer(self, index, should_fail):
        self.complete_request(index, ProviderError("broken") if should_fail else Reply(f"answer{next(self.counter)}"))

    @rule(index=INDEXES, wake=st.booleans())
    def send_user_message(self, index, wake):
        self.loop.run_until_complete(self.team.tell(self.select_agent(index), f"m{next(self.counter)}", wake=wake))

    @precondition(lambda self: len(self.team.view.agents) > 2)
    @rule(index=INDEXES, subtree=st.booleans())
    def interrupt_as_user(self, index, subtree):
        self.loop.run_until_complete(self.team.interrupt(self.select_agent(index), subtree=subtree))

    @rule(index=INDEXES, actions=ACTION_LISTS, iteration_count=st.integers(0, 6))
    def crash_and_resume(self, index, actions, iteration_count):
        self.reply_with_calls(index, actions)
        self.reply_with_answer(index + 1, should_fail=False)
        self.run_loop_iterations(iteration_count)
        home = self.directory / "home"
        snapshot = self.directory / "snapshot"
        events_before_crash = list(self.published_events)
        shutil.copytree(home, snapshot, ignore=shutil.ignore_patterns("*-shm"))
        self.loop.run_until_complete(self.exit_stack.aclose())
        shutil.rmtree(home)
        snapshot.rename(home)
        self.published_events = events_before_crash
        self.open_team(resume="last")
        self.loop.run_until_complete(self.team.start())

    @invariant()
    def check_scheduler_invariants(self):
        self.run_until_quiescent()
        view = TeamView(self.published_events)
        active_paths = {path for path, agent in view.agents.items() if agent.activity}
        self.check_slots(view, active_paths)
        self.check_agent_state()
        self.check_mail(view, active_paths)
        self.check_result_counts()
        self.check_requests()

    def teardown(self):
        try:
            for _ in range(MAX_TEARDOWN_REPLIES):
                if not self.provider.pending_replies:
                    break
                self.reply_with_answer(0, should_fail=False)
                self.check_scheduler_invariants()
            else:
                raise AssertionError(f"The team is still active after {MAX_TEARDOWN_REPLIES} final answers")
        finally:
            self.loop.run_until_complete(self.exit_stack.aclose())
            self.loop.close()
            shutil.rmtree(self.directory)

    def check_slots(self, view, active_paths):
        requesting_paths = set(self.provider.pending_replies)
        assert self.provider.peak_concurrency <= self.max_concurrent
        assert requesting_paths or not active_paths, "Deadlock: turns are active, but no request is pending"
        assert {path for path in active_paths if view.agents[path].activity == "thinking"} == requesting_paths
        if any(view.agents[path].activity == "queued" for path in active_paths):
            assert len(requesting_paths) == self.max_concurrent, "A turn is queued although a slot is free"

    def check_agent_state(self):
        runtime = self.team._runtime
        stored_states = {spec.path: state for _, spec, state in runtime.store.load_agents()}
        for path, agent in runtime.agents.by_path.items():
            active_child_paths = {child.path for child in agent.children if not child.is_subtree_idle}
            assert set(agent.active_child_subtrees) == active_child_paths
            assert stored_states[path] == agent.state, f"A change to the state of {path} was not stored"

    def check_mail(self, view, active_paths):
        queued_events = self.group_queued_events()
        read_seqs = defaultdict(list)
        for event in self.published_events:
            if isinstance(event, MessagesRead):
                read_seqs[event.agent] += event.messages
        for path, agent in view.agents.items():
            read_count = len(read_seqs[path])
            expected_seqs = [event.seq for event in queued_events[path][:read_count]]
            assert read_seqs[path] == expected_seqs, "Mail was not read exactly once and in order"
            interrupt_seq = self.find_last_interrupt_seq(path)
            unread_events = [event for event in queued_events[path][read_count:] if event.seq > interrupt_seq]
            unread_types = {event.item.type for event in unread_events if isinstance(event.item, Mail)}
            has_active_descendant = any(is_in_subtree(other_path, path) for other_path in active_paths - {path})
            assert path in active_paths or "NEW_TASK" not in unread_types, "A task did not wake its recipient"
            if agent.activity == "waiting" and unread_events:
                assert unread_types == {"FINAL_ANSWER"} and has_active_descendant, "Mail did not end a wait"
            if path not in active_paths and not has_active_descendant and agent.status != "interrupted":
                senders = [event.item.sender for event in unread_events if is_result(event.item)]
                for sender in senders:
                    assert has_other_requester(sender, queued_events[sender]), "A result did not wake an idle parent"

    def check_result_counts(self):
        turn_counts = Counter(
            event.agent
            for event in self.published_events
            if isinstance(event, TurnEnded) and event.status != "interrupted" and event.agent != "/root"
        )
        result_counts = Counter(
            event.item.sender
            for recipient, events in self.group_queued_events().items()
            for event in events
            if is_result(event.item) and get_parent_path(event.item.sender) == recipient
        )
        assert result_counts == turn_counts, "A parent did not get exactly one result for each turn"

    def check_requests(self):
        texts = [event.item.text for event in self.published_events if isinstance(event, MessageQueued)]
        message_counts = Counter(text for text in texts if text.startswith("m"))
        assert max(message_counts.values(), default=1) == 1, "A call took effect twice"
        while self.provider.requests:
            request = self.provider.requests.pop()
            pending_call_ids = []
            for item in request.items:
                if isinstance(item, ToolResult):
                    assert item.call_id == pending_call_ids.pop(0)
                    continue
                assert not pending_call_ids, "A call has no result"
                if isinstance(item, Reply):
                    pending_call_ids = [tool_call.id for tool_call in item.calls]
            assert not pending_call_ids and not isinstance(request.items[-1], Reply)

    def group_queued_events(self):
        queued_events = defaultdict(list)
        for event in self.published_events:
            if isinstance(event, MessageQueued):
                queued_events[event.agent].append(event)
        return queued_events

    def find_last_interrupt_seq(self, path):
        """Include descendants: interrupting a subtree also suppresses the wake-ups of its idle agents."""
        for event in reversed(self.published_events):
            if isinstance(event, TurnEnded) and event.status == "interrupted" and is_in_subtree(event.agent, path):
                return event.seq
        return 0

    def open_team(self, resume):
        self.provider = ManualProvider()
        environ = {"PATH": os.environ["PATH"], "RAMET_HOME": str(self.directory / "home"), "HOME": str(self.directory)}
        agent_settings = {"max_concurrent": self.max_concurrent, "max_loaded": 1, "max_depth": 3, "code_mode": False}
        team = Team(
            self.provider, directory=self.directory, environ=environ, settings={"agents": agent_settings}, resume=resume
        )
        self.team = self.loop.run_until_complete(self.exit_stack.enter_async_context(team))
        events = []
        self.team.subscribe(events.append, after=0)
        assert events[: len(self.published_events)] == self.published_events, "A published event was lost"
        self.published_events = events

    def run_loop_iterations(self, iteration_count):
        for _ in range(iteration_count):
            self.loop.call_soon(self.loop.stop)
            self.loop.run_forever()

    def run_until_quiescent(self):
        """Run the loop until 12 consecutive iterations produce no event and no request."""
        while True:
            counts = (len(self.published_events), len(self.provider.requests))
            self.run_loop_iterations(12)
            if counts == (len(self.published_events), len(self.provider.requests)):
                return

    def select_agent(self, index):
        paths = sorted(self.team.view.agents)
        return paths[index % len(paths)]

    def complete_request(self, index, outcome):
        """Complete one of the pending requests, if there is any, with a reply or an exception."""
        futures = [future for _, future in sorted(self.provider.pending_replies.items()) if not future.done()]
        if not futures:
            return
        future = futures[index % len(futures)]
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)

    def build_call(self, action_name, index):
        number = next(self.counter)
        target = self.select_agent(index)
        fork_turns = ["none", "all", "full"][index % 3]
        calls = {
            "spawn": call("spawn_agent", task_name=f"a{number}", message=f"m{number}", fork_turns=fork_turns),
            "send": call("send_message", target=target, message=f"m{number}"),
            "followup": call("followup_task", target=target, message=f"m{number}"),
            "wait": call("wait_agent"),
            "wait_all": call("wait_agent", until="all"),
            "interrupt": call("interrupt_agent", target=target),
            "subtree": call("interrupt_agent", target=target, subtree=True),
        }
        return calls[action_name]


def is_result(item):
    return isinstance(item, Mail) and item.type == "FINAL_ANSWER"


def has_other_requester(path, queued_events):
    """Return whether the user, or an agent other than its parent, has sent the agent at `path` a task."""
    for event in queued_events:
        item = event.item
        if isinstance(item, UserMessage):
            return True
        if isinstance(item, Mail) and item.type == "NEW_TASK" and item.sender != get_parent_path(path):
            return True
    return False


TestScheduler = SchedulerStateMachine.TestCase
TestScheduler.settings = settings(
    max_examples=int(os.environ.get("RAMET_EXAMPLES", "60")),
    stateful_step_count=50,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
