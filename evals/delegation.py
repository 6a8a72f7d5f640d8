"""Runs ten small delegation tasks on a real model, with ramet's own prompts and tools, and checks each result by code.

    python -m evals.delegation                      # the embedded model
    python -m evals.delegation -m anthropic:MODEL --seed 2

A task passes if the root spawned two or three children, each child called a tool and answered, and the root's answer
or the resulting files are correct. The seed determines the contents of the files, so no answer can be guessed.
"""

import asyncio
import os
import re
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import click

from ramet import RametError, Team
from ramet.cli.progress import ProgressPrinter
from ramet.providers.local import model_defaults
from ramet.providers.local.server_manager import LocalServerManager
from ramet.settings.search_paths import get_ramet_home

WORDS = ["amber", "basil", "cedar", "delta", "ember", "fjord", "grove", "heron", "indigo", "jasper", "kelp", "lunar"]

ResultCheck = Callable[[str, Path], bool]
"""Takes the root's answer and the project directory, and returns whether the result is correct."""


@dataclass
class Task:
    prompt: str
    files: dict[str, str]
    is_correct: ResultCheck


def make_answer_check(*expected_values: object) -> ResultCheck:
    """Return a check that the answer contains each of `expected_values` as a complete word or number."""
    patterns = [rf"(?<![\w.]){re.escape(str(value))}(?!\w|\.\d)" for value in expected_values]
    return lambda answer, _: all(re.search(pattern, answer, re.IGNORECASE) for pattern in patterns)


def generate_lines(line_count: int, rng: Random) -> str:
    return "".join(f"{rng.choice(WORDS)}\n" for _ in range(line_count))


def create_total_lines_task(rng: Random) -> Task:
    line_counts = rng.sample(range(11, 60), 2)
    files = {"a.txt": generate_lines(line_counts[0], rng), "b.txt": generate_lines(line_counts[1], rng)}
    prompt = "Use two sub-agents: one counts the lines of a.txt, the other the lines of b.txt. Tell me the total."
    return Task(prompt, files, make_answer_check(sum(line_counts)))


def create_secret_words_task(rng: Random) -> Task:
    words = rng.sample(WORDS, 3)
    files = {f"{name}.txt": f"{word}\n" for name, word in zip(("one", "two", "three"), words, strict=True)}
    prompt = "The files one.txt, two.txt and three.txt each hold one word. Have a sub-agent read each. List the words."
    return Task(prompt, files, make_answer_check(*words))


def create_versions_task(rng: Random) -> Task:
    versions = [f"{rng.randint(2, 9)}.{rng.randint(10, 40)}.{rng.randint(1, 9)}" for _ in range(2)]
    files = {"api/VERSION": f"{versions[0]}\n", "web/VERSION": f"{versions[1]}\n"}
    prompt = "Delegate to two agents: find the version in api/VERSION and the version in web/VERSION. Report both."
    return Task(prompt, files, make_answer_check(*versions))


def create_error_counts_task(rng: Random) -> Task:
    error_counts = rng.sample(range(11, 30), 2)
    logs = ["ERROR disk full\nINFO ok\n" * error_count + "INFO done\n" * 7 for error_count in error_counts]
    prompt = "How many lines contain ERROR in app.log, and how many in db.log? Give each log to its own sub-agent."
    return Task(prompt, {"app.log": logs[0], "db.log": logs[1]}, make_answer_check(*error_counts))


def create_script_outputs_task(rng: Random) -> Task:
    factors = rng.sample(range(23, 90), 2)
    files = {"first.sh": f"echo $(({factors[0]} * 7))\n", "second.sh": f"echo $(({factors[1]} * 13))\n"}
    prompt = "Spawn two sub-agents. One runs `sh first.sh`, the other runs `sh second.sh`. What does each script print?"
    return Task(prompt, files, make_answer_check(factors[0] * 7, factors[1] * 13))


def create_ports_task(rng: Random) -> Task:
    ports = dict(zip(("dev", "test", "prod"), rng.sample(range(3000, 9000), 3), strict=True))
    files = {f"{name}.ini": f"[server]\nhost = localhost\nport = {port}\n" for name, port in ports.items()}
    prompt = "Which port is set in each of dev.ini, test.ini and prod.ini? Use one sub-agent per file."
    return Task(prompt, files, make_answer_check(*ports.values()))


def create_write_files_task(rng: Random) -> Task:
    left_word, right_word = rng.sample(WORDS, 2)
    prompt = (
        f"With two sub-agents, create left.txt containing the word {left_word} "
        f"and right.txt containing the word {right_word}."
    )

    def has_expected_files(_answer: str, directory: Path) -> bool:
        expected_words = {directory / "left.txt": left_word, directory / "right.txt": right_word}
        return all(path.is_file() and path.read_text().strip() == word for path, word in expected_words.items())

    return Task(prompt, {}, has_expected_files)


def create_file_sizes_task(rng: Random) -> Task:
    sizes = rng.sample(range(120, 900), 2)
    prompt = "I need the sizes in bytes of logo.svg and icon.svg. Ask a separate sub-agent for each one."
    return Task(prompt, {"logo.svg": "x" * sizes[0], "icon.svg": "y" * sizes[1]}, make_answer_check(*sizes))


def create_last_lines_task(rng: Random) -> Task:
    last_lines = [f"{word}{rng.randint(10, 99)}" for word in rng.sample(WORDS, 2)]
    files = {
        "north.txt": f"{generate_lines(6, rng)}{last_lines[0]}\n",
        "south.txt": f"{generate_lines(8, rng)}{last_lines[1]}\n",
    }
    prompt = "Have two sub-agents fetch the last line of north.txt and the last line of south.txt, and give me both."
    return Task(prompt, files, make_answer_check(*last_lines))


def create_file_counts_task(rng: Random) -> Task:
    source_count, docs_count = rng.sample(range(11, 20), 2)
    paths = [f"src/m{index}.py" for index in range(source_count)] + [f"docs/p{index}.md" for index in range(docs_count)]
    prompt = "Count the files in the folder src and in the folder docs, using a sub-agent for each. Report both counts."
    return Task(prompt, dict.fromkeys(paths, ""), make_answer_check(source_count, docs_count))


TASK_FACTORIES = {
    "total_lines": create_total_lines_task,
    "secret_words": create_secret_words_task,
    "versions": create_versions_task,
    "error_counts": create_error_counts_task,
    "script_outputs": create_script_outputs_task,
    "ports": create_ports_task,
    "write_files": create_write_files_task,
    "file_sizes": create_file_sizes_task,
    "last_lines": create_last_lines_task,
    "folder_counts": create_file_counts_task,
}
"""A task's name is part of its random seed, so renaming a task changes its files."""


@asynccontextmanager
async def open_model(model: str) -> AsyncIterator[dict[str, Any]]:
    """Yield the settings for `model`. An embedded model is started only once, so all tasks share its prompt cache."""
    provider, _, name = model.partition(":")
    if provider != "local":
        yield {"model": model}
        return
    name = name or model_defaults.DEFAULT_MODEL
    model_info = model_defaults.get_model_info(name)
    server_manager = LocalServerManager(get_ramet_home(os.environ))
    try:
        provider_settings = {
            "base_url": await server_manager.ensure_server(name, None),
            "headers": {"Authorization": f"Bearer {server_manager.api_key}"},
            "max_concurrent_requests": 1,
            "idle_timeout_ms": 0,
            "small": model_info.is_small,
        }
        yield {
            "model": f"embedded:{name}",
            "context_window": model_info.context_window,
            "providers": {"embedded": provider_settings},
        }
    finally:
        await server_manager.close()


async def run_task(task: Task, settings: dict[str, Any], verbose: bool) -> tuple[bool, str]:
    """Return whether the task passed, and a summary of the outcome."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "project")
        directory.mkdir()
        for name, text in task.files.items():
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_text(text)
        async with Team(directory=directory, settings=settings | {"agents": {"max_requests": 30}}) as team:
            if verbose:
                ProgressPrinter(as_json=False).subscribe_to_team(team)
            try:
                answer = await team.run(task.prompt)
            except RametError as error:
                return False, f"({error})"
            children = team.view.agents["/root"].children
            all_children_worked = all(child.tool_call_count and child.status == "completed" for child in children)
            has_delegated = 2 <= len(children) <= 3 and all_children_worked
            return has_delegated and task.is_correct(answer, directory), f"{len(children)} children: {answer}"


async def evaluate_model(model: str, seed: int, task_names: list[str], verbose: bool) -> None:
    pass_count = 0
    async with open_model(model) as settings:
        for name in task_names:
            started_at = time.monotonic()
            task = TASK_FACTORIES[name](Random(f"{seed} {name}"))
            has_passed, summary = await run_task(task, settings, verbose)
            pass_count += has_passed
            status = "PASS" if has_passed else "FAIL"
            print(f"{status} {name} {time.monotonic() - started_at:.0f} s {summary!r:.300}", flush=True)
    print(f"{pass_count} of {len(task_names)} passed on {model}, seed {seed}")


@click.command(help=__doc__)
@click.option("-m", "--model", default="local")
@click.option("--seed", default=1)
@click.option("--only", "selected_names", multiple=True, type=click.Choice(list(TASK_FACTORIES)))
@click.option("-v", "--verbose", is_flag=True, help="Print each agent's progress.")
def main(model: str, seed: int, selected_names: tuple[str, ...], verbose: bool) -> None:
    asyncio.run(evaluate_model(model, seed, list(selected_names or TASK_FACTORIES), verbose))


if __name__ == "__main__":
    main()
