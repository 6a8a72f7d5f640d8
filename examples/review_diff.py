"""Review a diff from several angles at once, and have each finding checked before it is shown.

python examples/review_diff.py [REVISION]       # by default, what is not yet committed
"""

import asyncio
import subprocess
import sys
from dataclasses import dataclass
from typing import Literal

from ramet import Team

ANGLES = (
    "correctness: wrong results, missed edge cases, races",
    "security: injection, leaked secrets, missing checks",
    "tests: changed behaviour that no test would notice breaking",
)


@dataclass
class Finding:
    file: str
    line: int
    severity: Literal["high", "medium", "low"]
    problem: str


@dataclass
class Verdict:
    is_real: bool
    reason: str


async def review_diff(team: Team, diff: str) -> list[Finding]:
    """Explorers are read-only, so a review changes nothing."""
    findings_by_angle = await team.map(
        lambda angle: f"Review this diff for {angle}. Read the code around it. Report only real problems.\n\n{diff}",
        ANGLES,
        output_type=list[Finding],
        agent_type="explorer",
    )
    findings = [finding for angle_findings in findings_by_angle for finding in angle_findings]
    verdicts = await team.map(
        lambda finding: f"A reviewer claims of {finding.file}:{finding.line}: {finding.problem}\nIs it true?",
        findings,
        output_type=Verdict,
        agent_type="explorer",
    )
    confirmed = [finding for finding, verdict in zip(findings, verdicts, strict=True) if verdict.is_real]
    return sorted(confirmed, key=lambda finding: ("high", "medium", "low").index(finding.severity))


async def main(revision: str = "HEAD") -> None:
    diff = subprocess.run(["git", "diff", revision, "--"], check=True, capture_output=True, text=True).stdout
    if not diff:
        sys.exit("There is nothing to review.")
    async with Team() as team:
        for finding in await review_diff(team, diff):
            print(f"{finding.file}:{finding.line}: {finding.severity}: {finding.problem}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
