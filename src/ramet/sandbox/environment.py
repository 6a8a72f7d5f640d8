"""Builds the environment of commands: the user's variables without secrets, plus non-interactive defaults."""

from pathlib import Path

from ramet.sandbox.config import SandboxConfig
from ramet.text.redaction import SECRET_VARIABLE_PATTERN

SHARED_VARIABLE = "RAMET_SHARED"
"""The variable that gives commands the path of the team's shared directory."""

_MIN_SECRET_CHARS = 16
"""A shorter value is a placeholder such as "none", which can also occur in an unrelated variable."""

_NON_INTERACTIVE_VARIABLES = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
    # Otherwise `git status` locks the index, and concurrent git commands of other agents fail.
    "GIT_OPTIONAL_LOCKS": "0",
}


def build_command_environment(config: SandboxConfig, *, is_approved: bool = False) -> dict[str, str]:
    """Return the variables that `shell_environment_policy` selects, without provider keys and copies of them.

    Variables whose names imply a secret are also omitted, unless the policy passes them or the command `is_approved`.
    """
    environ = config.environ
    policy = config.environment_policy
    provider_keys = [
        environ[name] for name in config.secret_variables if len(environ.get(name, "")) >= _MIN_SECRET_CHARS
    ]
    passes_secrets = is_approved or policy.ignore_default_excludes

    def is_withheld(name: str, value: str) -> bool:
        if name in config.secret_variables or any(key in value for key in provider_keys):
            return True
        if name == "BASH_ENV":  # The file that it names could export the provider keys again.
            return True
        return not passes_secrets and bool(SECRET_VARIABLE_PATTERN.match(name))

    environment = policy.select_variables(
        {name: value for name, value in environ.items() if not is_withheld(name, value)}
    )
    if "HOME" in environment and Path(environment["HOME"]).resolve() == config.home:
        # git fails if `~/.gitconfig` exists and is unreadable, as it is inside ramet's home.
        environment.setdefault("GIT_CONFIG_GLOBAL", "/dev/null")
    environment |= {name: value for name, value in _NON_INTERACTIVE_VARIABLES.items() if name not in policy.set}
    return environment | {SHARED_VARIABLE: str(config.shared_directory)}
