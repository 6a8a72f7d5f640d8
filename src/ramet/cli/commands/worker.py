"""`ramet worker`: runs the turns of teams on other machines."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

import click
import uvloop

from ramet.cli import options
from ramet.settings.config import Config, load_config
from ramet.settings.permissions import SANDBOX_MODES
from ramet.system.signals import add_shutdown_handler
from ramet.text.encoding import escape_control_characters


@click.command("worker")
@click.option("--temporal", metavar="HOST:PORT", help="The address of the Temporal server.")
@click.option("--namespace", help="The Temporal namespace.  [default: default]")
@click.option("--task-queue", help="The task queue to serve.  [default: ramet]")
@click.option(
    "-s",
    "--sandbox",
    type=click.Choice(SANDBOX_MODES),
    help="The most permissive sandbox mode of any agent on this worker.  [default: workspace-write]",
)
@click.option(
    "--max-turns",
    type=click.IntRange(1),
    default=1000,
    show_default=True,
    help="The maximum number of concurrent turns, including waiting turns.",
)
@options.config_option
@options.log_http_option
def run_worker(
    temporal: str | None,
    namespace: str | None,
    task_queue: str | None,
    sandbox: str | None,
    max_turns: int,
    assignments: tuple[str, ...],
    log_http: str | None,
) -> None:
    """Run a cluster's turns on this machine, with its API keys."""
    option_values = {
        "cluster.temporal": temporal,
        "cluster.namespace": namespace,
        "cluster.task_queue": task_queue,
        "sandbox_mode": sandbox,
        "log_http": log_http,
    }
    # No project's settings apply to a worker, whatever its working directory.
    config = load_config(Path("/"), options.merge_overrides(assignments, option_values))
    if not config.settings.cluster.temporal:
        raise click.UsageError("Specify the Temporal server: --temporal HOST:PORT.")
    uvloop.run(_serve_until_shutdown(config, max_turns))


async def _serve_until_shutdown(config: Config, max_turns: int) -> None:
    from ramet.cluster.worker import serve_turns  # It imports the optional Temporal SDK.

    for notice in config.take_new_notices():
        _print_status(notice)
    worker_task = asyncio.create_task(serve_turns(config, max_turns, _print_status))
    add_shutdown_handler(lambda _: worker_task.cancel())
    with suppress(asyncio.CancelledError):
        await worker_task


def _print_status(line: str) -> None:
    print(escape_control_characters(line), file=sys.stderr, flush=True)
