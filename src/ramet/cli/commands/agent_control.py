"""`ramet send`, `followup` and `interrupt`. They use the control socket of a running team, or open a stored team."""

import asyncio
import signal
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from ramet.api.stored_team import StoredTeam
from ramet.api.team_lookup import TeamDirectory
from ramet.cli import console, exit_codes, options
from ramet.cli.team_access import run_on_team, run_without_turns
from ramet.cli.team_arguments import add_team_argument
from ramet.control.client import RemoteTeam
from ramet.errors import AgentFailed, Suspended
from ramet.events.projection import TeamView
from ramet.events.types import Event, TurnEnded
from ramet.settings.validation import COMMAND_LINE

if TYPE_CHECKING:
    # The functions for a stored team import it on use: that is slow, and unnecessary for a running team.
    from ramet.api.team import Team


@click.command("send")
@add_team_argument("AGENT", "TEXT")
@options.directory_option
@options.image_option
def send_message(team_directory: TeamDirectory, agent: str, text: str, image_paths: tuple[str, ...]) -> None:
    """Send a message to an agent without waking it.

    The agent reads the message before its next step. If TEXT is -, standard input is sent.
    """
    agent_path = _resolve_agent_path(team_directory, agent)
    message = _read_text_argument(text)
    run_without_turns(team_directory, lambda team: team.tell(agent_path, message, images=image_paths))
    with StoredTeam(team_directory) as stored_team:
        has_active_turn = stored_team.has_active_turn(agent_path)
    if not has_active_turn:
        console.print_lines([f"Queued for {agent_path}, which is idle. `ramet followup` wakes it."])
    elif team_directory.is_live:
        console.print_lines([f"Queued for {agent_path}."])
    else:
        console.print_lines([f"Queued for {agent_path}, which reads it when the team is resumed."])


@click.command("interrupt")
@add_team_argument("AGENT")
@options.directory_option
@click.option("--subtree", is_flag=True, help="Also interrupt the agent's descendants.")
def interrupt_agent(team_directory: TeamDirectory, agent: str, subtree: bool) -> None:
    """End an agent's turn and its commands, and notify its parent."""
    agent_path = _resolve_agent_path(team_directory, agent)

    async def interrupt_turns(team: "Team | RemoteTeam") -> list[str]:
        events: list[Event] = []
        team.subscribe(events.append)
        await team.interrupt(agent_path, subtree=subtree)
        return [event.agent for event in events if isinstance(event, TurnEnded) and event.status == "interrupted"]

    interrupted_paths = run_without_turns(team_directory, interrupt_turns)
    if interrupted_paths:
        console.print_lines(f"Interrupted {path}." for path in interrupted_paths)
    else:
        console.print_lines([f"{agent_path} has no turn to interrupt."])


@click.command("followup")
@add_team_argument("AGENT", "TEXT")
@click.option("--no-wait", is_flag=True, help="If the team is running, return as soon as the task is queued.")
@options.image_option
@options.add_settings_options
def send_followup(
    team_directory: TeamDirectory,
    agent: str,
    text: str,
    image_paths: tuple[str, ...],
    no_wait: bool,
    **settings_options: Any,
) -> int:
    """Send a task to an agent and print its answer.

    A team that is not running is resumed, and runs until it is idle. If TEXT is -, standard input is sent.
    """
    agent_path = _resolve_agent_path(team_directory, agent)
    task = _read_text_argument(text)
    overrides = options.build_overrides(**settings_options)

    async def follow_up_on_running_team(team: RemoteTeam) -> TeamView | signal.Signals | None:
        if overrides:
            raise click.UsageError(f"Team {team.id} is running, so its settings cannot be changed.")
        await team.tell(agent_path, task, wake=True, images=image_paths)
        return None if no_wait else await _wait_until_subtree_idle(team, agent_path)

    outcome = run_on_team(
        team_directory,
        follow_up_on_running_team,
        lambda: _follow_up_on_stored_team(team_directory, overrides, agent_path, task, image_paths),
    )
    if isinstance(outcome, signal.Signals):
        return exit_codes.get_signal_exit_code(outcome)
    if outcome is not None:
        console.print_answer(_get_answer(outcome, agent_path, team_directory.id))
    return exit_codes.SUCCESS


async def _follow_up_on_stored_team(
    team_directory: TeamDirectory,
    overrides: dict[str, object],
    agent_path: str,
    task: str,
    image_paths: tuple[str, ...],
) -> TeamView | signal.Signals:
    """Resume the team with `task`. Returns its final state, or the signal that stopped it."""
    from ramet.api.team import Team
    from ramet.cli.headless import run_headless

    team = Team(resume=team_directory.id, settings=overrides, settings_source=COMMAND_LINE)
    view = TeamView()

    async def send_task() -> None:
        team.subscribe(view.apply_event, after=0)
        await team.tell(agent_path, task, wake=True, images=image_paths)

    with suppress(AgentFailed):  # That error is about the root, not about `agent_path`.
        outcome = await run_headless(team, send_task)
        if isinstance(outcome, signal.Signals):
            return outcome
    return view


async def _wait_until_subtree_idle(team: RemoteTeam, agent_path: str) -> TeamView:
    """Return the team's state once `agent_path` and its descendants are idle, or the team's process has ended."""
    view = TeamView()
    state_changed = asyncio.Event()
    team.subscribe(view.apply_event, after=0)
    team.subscribe(lambda _: state_changed.set())
    close_task = asyncio.create_task(team.wait_until_closed())
    close_task.add_done_callback(lambda _: state_changed.set())
    while not close_task.done() and any(agent.activity not in (None, "suspended") for agent in view.walk(agent_path)):
        state_changed.clear()
        await state_changed.wait()
    close_task.cancel()
    return view


def _get_answer(view: TeamView, agent_path: str, team_id: str) -> str:
    """Raises `Suspended` if the agent's subtree has an unfinished turn, and `AgentFailed` if it has no answer."""
    if any(agent.activity for agent in view.walk(agent_path)):
        raise Suspended(f"The team stopped before {agent_path} finished. Resume with `ramet exec resume {team_id}`.")
    agent = view.agents[agent_path]
    if agent.status != "completed":
        raise AgentFailed(f"{agent_path} failed: {agent.detail}" if agent.detail else f"{agent_path} was interrupted.")
    return agent.detail


def _resolve_agent_path(team_directory: TeamDirectory, agent: str) -> str:
    with StoredTeam(team_directory) as stored_team:
        return stored_team.resolve_agent_path(agent)


def _read_text_argument(text: str) -> str:
    return console.read_stdin() if text == "-" else text
