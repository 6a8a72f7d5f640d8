"""A team in a program of your own, with its own tools: answer a question from a SQLite database.

python examples/ask_database.py shop.db "Which products sell best, and which customers are inactive?"
"""

import asyncio
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ramet import Team, read_only
from ramet.events.calls import describe
from ramet.events.types import ToolStarted


@dataclass
class Report:
    answer: str
    queries: list[str]
    """The SQL that supports the answer."""


async def main(database: str, question: str) -> None:
    @read_only
    def run_query(sql: str, limit: int = 50) -> list[dict[str, object]]:
        """Run one SELECT on the SQLite database. Its tables are described in sqlite_schema."""
        with closing(sqlite3.connect(f"{Path(database).resolve().as_uri()}?mode=ro", uri=True)) as connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # Forbids ATTACH, which could open other files.
            connection.row_factory = sqlite3.Row
            return [dict(row) for row in connection.execute(sql).fetchmany(limit)]

    def print_tool_call(event: object) -> None:
        if isinstance(event, ToolStarted):
            print(event.agent, describe(event.call), file=sys.stderr)

    async with Team(tools=[run_query], settings={"sandbox_mode": "read-only"}) as team:
        team.subscribe(print_tool_call)
        prompt = f"Answer from the database, with a sub-agent for each independent part of the question: {question}"
        report = await team.run(prompt, output_type=Report)
    print(report.answer, *report.queries, sep="\n")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
