"""The progress bar of `map`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn


@contextmanager
def show_progress(input_count: int) -> Iterator[Callable[[bool], None]]:
    """Show a bar on stderr, and yield a function that counts one input, given whether it failed."""
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}")
    failure_count = 0

    def count_input(has_failed: bool) -> None:
        nonlocal failure_count
        failure_count += has_failed
        progress.update(task_id, advance=1, description=f"{failure_count} failed" if failure_count else "")

    # Rich prints redirected text above the bar, on stderr, so output to a file or a pipe must not be redirected.
    with Progress(*columns, console=_get_console(), redirect_stdout=sys.stdout.isatty()) as progress:
        task_id = progress.add_task("", total=input_count)
        yield count_input


@cache
def _get_console() -> Console:
    """Concurrent bars must share a console, or they overwrite each other."""
    return Console(stderr=True)
