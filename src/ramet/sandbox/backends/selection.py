"""Selects a sandbox backend that works on this machine."""

import logging
import os
import shutil
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from ramet.errors import Refused
from ramet.sandbox.backends.base import BackendUnavailableError, SandboxBackend
from ramet.sandbox.backends.seatbelt import SeatbeltBackend
from ramet.sandbox.config import SandboxConfig
from ramet.system.paths import find_deepest_ancestor

_logger = logging.getLogger(__name__)


async def select_backend(
    config: SandboxConfig, environment: Mapping[str, str], agent_roots: Collection[Path]
) -> SandboxBackend:
    """Return the backend `config.backend`, or for "auto" the platform's first working backend.

    Raises `Refused`, with the reasons and the fix, if none works.
    """
    if config.backend == "auto":
        candidate_names = ["seatbelt"] if sys.platform == "darwin" else ["bubblewrap", "landlock"]
        fix = "Install bubblewrap and allow it to create user namespaces"
    else:
        candidate_names = [config.backend]
        fix = 'Set sandbox_backend = "auto"'
    reasons = []
    for name in candidate_names:
        try:
            backend = await _create_backend(name, environment, agent_roots)
        except BackendUnavailableError as error:
            _logger.debug("Sandbox backend %s is unavailable: %s", name, error)
            reasons.append(f"{name}: {error}")
        else:
            _logger.debug("Selected sandbox backend %s", name)
            return backend
    raise Refused(
        f"Commands cannot run, because no sandbox works here ({'; '.join(reasons)}). {fix}, "
        "or run ramet with `-s danger-full-access` in a disposable container or machine."
    )


def find_trusted_program(name: str, environment: Mapping[str, str], agent_roots: Collection[Path]) -> str | None:
    """Search `PATH` for `name`, skipping directories in `agent_roots`, where a command could create that program."""
    system_directories = os.defpath.split(os.pathsep)

    def is_trusted(directory: str) -> bool:
        if directory in system_directories:
            return True
        return directory.startswith("/") and not find_deepest_ancestor(Path(os.path.realpath(directory)), agent_roots)

    directories = environment.get("PATH", os.defpath).split(os.pathsep)
    return shutil.which(name, path=os.pathsep.join(filter(is_trusted, directories)))


async def _create_backend(name: str, environment: Mapping[str, str], agent_roots: Collection[Path]) -> SandboxBackend:
    if name == "seatbelt":
        return SeatbeltBackend()
    if sys.platform != "linux":
        raise BackendUnavailableError("it requires Linux")
    # These modules import landlockpy, which is installed only on Linux.
    from ramet.sandbox.backends.bubblewrap import BubblewrapBackend
    from ramet.sandbox.backends.landlock import LandlockBackend, get_kernel_abi

    if name == "landlock":
        return LandlockBackend(get_kernel_abi())
    bwrap_path = find_trusted_program("bwrap", environment, agent_roots)
    if not bwrap_path:
        raise BackendUnavailableError("bwrap is not on the PATH")
    backend = BubblewrapBackend(bwrap_path, get_kernel_abi())
    await backend.check_availability(environment)
    return backend
