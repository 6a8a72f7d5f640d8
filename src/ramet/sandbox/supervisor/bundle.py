"""Packs the supervisor's modules for its interpreter, because their files may be hidden from the sandbox."""

import marshal
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path

_MODULE_NAMES = ("linux", "process_table", "descendants", "event_poller", "subreaper", "fork_server", "main")
"""Each module follows those that it imports."""

LOADER_SCRIPT = """
import marshal, sys
for name, code in marshal.load(sys.stdin.buffer):
    module = sys.modules[name] = type(sys)(name)
    exec(code, vars(module))
module.main(*sys.argv[1:])
"""
"""Reads the result of `build_bundle` from standard input, and runs the supervisor."""


@cache
def build_bundle() -> bytes:
    """Return the name and the bytecode of each module, so that a supervisor compiles nothing when it starts."""
    modules = []
    for name in _MODULE_NAMES:
        loader = SourceFileLoader(f"{__package__}.{name}", str(Path(__file__).with_name(f"{name}.py")))
        modules.append((loader.name, loader.get_code(loader.name)))
    return marshal.dumps(modules)
