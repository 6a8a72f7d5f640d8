"""The `ramet` command."""

import gc
import sys


def main() -> None:
    # Objects allocated at start-up live until exit, and a running team creates few reference cycles.
    gc.set_threshold(150_000, 10, 10)
    from ramet.cli.app import run_command_line  # Imported here so that the thresholds apply to the imports.

    exit_code = run_command_line(sys.argv[1:])
    gc.freeze()  # Skip the full garbage collection at interpreter exit.
    sys.exit(exit_code)
