"""Fix many files at once. Each has an agent in its own git worktree, and only work that passes its check is merged.

python examples/fix_files.py "ruff check" src/*.py      # the check is run as: ruff check FILE
"""

import asyncio
import shlex
import sys

from ramet import AgentFailed, Team


async def fix_file(team: Team, checker: str, file: str) -> bool:
    check = f"{checker} {shlex.quote(file)}"
    task = (
        f"Make `{check}` pass by fixing {file}. Keep its behaviour, and do not silence the check. Say what you changed."
    )
    try:
        print(f"fixed {file}: {await team.ask(task, isolation='worktree', check=check)}")
    except AgentFailed as error:
        print(f"failed {file}: {error}")
        return False
    return True


async def main(checker: str, *files: str) -> None:
    async with Team(settings={"agents.max_total": max(200, len(files))}) as team:
        results = await asyncio.gather(*(fix_file(team, checker, file) for file in files))
        print(f"{sum(results)} of {len(files)} fixed. See the changes with: ramet diff {team.id}")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
