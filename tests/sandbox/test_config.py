"""`SandboxConfig`, and the environment that commands receive from it."""

from pathlib import Path

import pytest

from ramet.errors import Refused
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.environment import build_command_environment
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.config import load_config
from ramet.settings.permissions import Permissions
from tests.sandbox.fixtures import FAKE_API_KEY
from tests.support.files import write_file


def test_from_config_applies_settings(project, environ):
    overrides = {"sandbox_backend": "landlock", "cluster": {"api_key_env": "CLUSTER_AUTH"}}
    config = load_config(project, overrides, environ)
    shared_directory = config.home / "shared"
    sandbox_config = SandboxConfig.from_config(config, shared_directory, ["LLM_AUTH"])
    assert sandbox_config.home == config.home
    assert sandbox_config.backend == "landlock"
    assert sandbox_config.secret_variables == {"LLM_AUTH", "CLUSTER_AUTH"}
    assert build_command_environment(sandbox_config)["RAMET_SHARED"] == str(shared_directory)


def test_from_config_makes_skills_in_home_readable(project, environ):
    home = Path(environ["RAMET_HOME"]).resolve()
    skill_path = home / "skills/deploy/SKILL.md"
    write_file(skill_path, "---\nname: deploy\ndescription: Deploys the project.\n---\n")
    sandbox = Sandbox(SandboxConfig.from_config(load_config(project, {}, environ), home / "shared"))
    policy = sandbox.build_policy(project, Permissions())
    assert policy.check_read(skill_path) == skill_path
    with pytest.raises(Refused):
        policy.check_read(home / "config.toml")


def test_repr_omits_environment(tmp_path):
    config = SandboxConfig(home=tmp_path, shared_directory=tmp_path, environ={"LLM_AUTH": FAKE_API_KEY})
    assert FAKE_API_KEY not in repr(config)


def test_command_environment_omits_secrets_and_their_copies():
    retained_variables = {"PATH": "/bin", "GIT_CONFIG_KEY_0": "core.editor", "LEVEL": "none"}
    omitted_variables = {
        "AUTH": FAKE_API_KEY,
        "LOCAL": "none",
        "HEADER": f"Bearer {FAKE_API_KEY}",
        "my_api_key": "x",
        "GH_TOKEN": "x",
        "BASH_ENV": "x",
    }
    environ = retained_variables | omitted_variables
    environment = build_command_environment(
        SandboxConfig(
            home=Path("/nowhere"), shared_directory=Path(), environ=environ, secret_variables=["AUTH", "LOCAL"]
        )
    )
    assert retained_variables.items() <= environment.items()
    assert environment.keys().isdisjoint(omitted_variables)


@pytest.mark.parametrize(
    ("policy", "expected_names"),
    [
        ({}, {"PATH", "AWS_REGION"}),
        ({"ignore_default_excludes": True, "exclude": ["aws_*"]}, {"PATH", "GH_TOKEN"}),
        ({"inherit": "core", "set": {"ADDED": "1"}}, {"PATH", "ADDED"}),
        ({"filters": {"AWS_*": "include"}}, {"AWS_REGION"}),
    ],
)
def test_shell_environment_policy_selects_variables(project, environ, policy, expected_names):
    variables = {"PATH": "/bin", "AWS_REGION": "a", "GH_TOKEN": "b", "LLM_AUTH": "c"}
    config = load_config(project, {"shell_environment_policy": policy}, environ | variables)
    environment = build_command_environment(SandboxConfig.from_config(config, project, ["LLM_AUTH"]))
    assert environment.keys() & {*variables, "ADDED"} == expected_names
