"""A CI job that reviews a pull request: one read-only agent for each changed file, under a budget.

python examples/review_pull_request.py origin/main      # the branch that the pull request targets

Findings are printed as GitHub Actions annotations. The exit code is 1 if one is an error, and 2 if the review is
incomplete. If the job caches RAMET_HOME, a retry repeats no finished review.
"""

import asyncio
import os
import subprocess
import sys
from dataclasses import dataclass
from typing import Literal

from ramet import RametError, Team

BUDGET_TOKENS = int(os.environ.get("REVIEW_BUDGET_TOKENS", "2000000"))


@dataclass
class Finding:
    line: int
    severity: Literal["error", "warning"]
    problem: str


def run_git(*arguments: str) -> str:
    command = ["git", "--literal-pathspecs", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8", errors="replace").stdout


def escape_annotation(text: str, special_characters: str = "") -> str:
    """A model's text and a file's name must not end the annotation, or start another workflow command."""
    for character in f"%\r\n{special_characters}":
        text = text.replace(character, f"%{ord(character):02X}")
    return text


def print_annotations(file: str, findings: list[Finding]) -> None:
    for finding in findings:
        location = f"file={escape_annotation(file, ':,')},line={finding.line}"
        print(f"::{finding.severity} {location}::{escape_annotation(finding.problem)}", flush=True)


async def review_pull_request(target_branch: str) -> list[Finding]:
    base_commit = run_git("merge-base", "--end-of-options", target_branch, "HEAD").strip()
    head_commit = run_git("rev-parse", "HEAD").strip()
    files = run_git("diff", "--name-only", "--diff-filter=d", "-z", base_commit, head_commit).split("\0")[:-1]

    def build_prompt(file: str) -> str:
        diff = run_git("diff", "--no-ext-diff", base_commit, head_commit, "--", file)
        return f"Review this change to {file}. Read the code around it, and report only real problems.\n\n{diff}"

    settings = {
        "sandbox_mode": "read-only",
        "agents.budget_tokens": BUDGET_TOKENS,
        "agents.max_total": max(200, len(files)),
    }
    async with Team(id=f"review-{base_commit[:12]}-{head_commit[:12]}", settings=settings) as team:
        findings_by_file = await team.map(
            build_prompt, files, output_type=list[Finding], key=str, on_result=print_annotations, agent_type="explorer"
        )
    print(f"Reviewed {len(files)} files with {team.usage.total_tokens:,} tokens.")
    return [finding for findings in findings_by_file for finding in findings]


def main(target_branch: str) -> int:
    try:
        findings = asyncio.run(review_pull_request(target_branch))
    except (RametError, subprocess.CalledProcessError) as error:
        print(f"::error::The review is incomplete. {escape_annotation(str(error))}")
        return 2
    return 1 if any(finding.severity == "error" for finding in findings) else 0


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1]))
