"""Installs, configures and starts each program that is measured."""

import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from tests.support.cli_runner import CliProcess, CliRunner

CODEX_VERSION = "0.177.4"
FRAMEWORKS = ("openai-agents", "pydantic-ai", "langgraph")
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "ramet-benchmarks")

# Every feature that would contact another host is disabled.
CODEX_CONFIG_TEMPLATE = """\
model = "scripted"
model_provider = "scripted"
model_catalog_json = "{home}/models.json"
sandbox_mode = "workspace-write"
approval_policy = "never"
allow_login_shell = false
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
features.apps = false
features.plugins = false
features.remote_plugin = false
features.daemon_auto_start = false
features.daemon_updates = false
[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"""


def format_ramet_limits(max_concurrent: int) -> str:
    """Return an `[agents]` table whose other limits are too high for any benchmark to reach."""
    return f"[agents]\nmax_concurrent = {max_concurrent}\nmax_total = 100000\nmax_depth = 64\nmax_requests = 1000000"


@cache
def build_codex_model_entry(codex_path: str) -> dict[str, object]:
    """Return Codex's first bundled multi-agent v2 model, renamed to "scripted" and with plain function tools."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as codex_home:
        environ = {"CODEX_HOME": codex_home, "PATH": os.environ["PATH"]}
        catalog_json = subprocess.check_output([codex_path, "debug", "models", "--bundled"], env=environ)
    entry = next(entry for entry in json.loads(catalog_json)["models"] if entry.get("multi_agent_version") == "v2")
    return entry | {
        "slug": "scripted",
        "tool_mode": "direct",
        "use_responses_lite": False,
        "apply_patch_tool_type": None,
        "supports_search_tool": False,
        "experimental_supported_tools": [],
    }


def configure_codex(codex_path: str, cli: CliRunner, settings: str, **model_fields: object) -> None:
    """Configure Codex to use the model server of `cli`. `settings` is prepended to its config.toml."""
    codex_home = cli.home / "codex"
    codex_home.mkdir(exist_ok=True)
    model_entry = build_codex_model_entry(codex_path) | model_fields
    (codex_home / "models.json").write_text(json.dumps({"models": [model_entry]}))
    (codex_home / "config.toml").write_text(f"{settings}\n{CODEX_CONFIG_TEMPLATE.format(home=codex_home, url=cli.url)}")
    cli.environ["CODEX_HOME"] = str(codex_home)


@cache
def install_codex() -> str:
    """Install Codex if necessary, and return the path of its native executable."""
    directory = CACHE_DIRECTORY / f"codex-{CODEX_VERSION}"
    if not directory.exists():
        package = f"@openai/codex@{CODEX_VERSION}"
        subprocess.run(["npm", "install", "--silent", "--prefix", directory, package], check=True)
    return str(next(path for path in directory.rglob("codex") if path.is_file() and path.stat().st_size > 2**20))


@cache
def install_frameworks() -> str:
    """Install the latest release of each framework in a virtual environment if necessary, and return its Python."""
    directory = CACHE_DIRECTORY / "frameworks"
    marker_path = directory / "installed"
    if not marker_path.exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        packages = ["openai-agents", "pydantic-ai-slim[openai]", "langchain", "langchain-openai"]
        subprocess.run([directory / "bin/pip", "install", "--quiet", *packages], check=True)
        marker_path.touch()
    return str(directory / "bin/python")


async def start_program(name: str, cli: CliRunner, prompt: str, max_concurrent: int) -> CliProcess:
    """Start the program `name` on `prompt`. ramet and Codex both run with their sandbox and persistence enabled."""
    if name == "ramet":
        cli.settings = format_ramet_limits(max_concurrent)
        command = (str(Path(sys.executable).with_name("ramet")), "exec", "-")
    elif name == "codex":
        feature_table = f"{{ enabled = true, max_concurrent_threads_per_session = {max_concurrent} }}"
        configure_codex(install_codex(), cli, f"features.multi_agent_v2 = {feature_table}")
        command = (install_codex(), "exec", "--skip-git-repo-check", "-")
    else:
        # Without -P, the frameworks would import mcp.py from this directory instead of the MCP SDK.
        command = (install_frameworks(), "-P", str(Path(__file__).with_name("frameworks.py")), name)
    return await cli.start(stdin=prompt, command=command)
