"""Programs that use the Python API as a user would: on asyncio's default event loop, with no tuning.

python programs.py FUNCTION SIZE
"""

import asyncio
import sys
import time
from dataclasses import dataclass

from ramet import Mail, Team


@dataclass
class Verdict:
    clean: bool


def look_up(number: int, seconds: float = 0) -> int:
    """Look a number up."""
    time.sleep(seconds)
    return number


async def run_prompt(team: Team, _size: int) -> None:
    assert await team.run("Go.") == "done"


async def read_all_events(team: Team, child_count: int) -> None:
    await team.start("Go.")
    event_count = 0
    async for _ in team.events():
        event_count += 1
    assert event_count > child_count
    assert len(team.view.agents) == child_count + 1


async def map_inputs(team: Team, input_count: int) -> None:
    verdicts = await team.map("Review file {}.".format, range(input_count), output_type=Verdict)
    assert verdicts == [Verdict(True)] * input_count


async def act_as_root(team: Team, child_count: int) -> None:
    for index in range(child_count):
        await team.spawn_agent(f"w{index}", "Work.")
    answer_count = 0
    while answer_count < child_count:
        await team.wait_agent()
        await team.list_agents()
        answer_count += sum(isinstance(item, Mail) for item in await team.read_mail())


async def ask_sequentially(team: Team, task_count: int) -> None:
    for _ in range(task_count):
        assert await team.ask("Work.") == "ok"


async def main(function_name: str, size: str) -> None:
    async with Team(tools=[look_up]) as team:
        await globals()[function_name](team, int(size))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
