"""Writes configuration files into a temporary home directory and project."""

from textwrap import dedent

from ramet.settings.config import load_config
from ramet.settings.trust import trust_project


class ConfigFiles:
    """A file name that starts with `~/` is relative to `user_home`. Any other name is relative to `project`."""

    def __init__(self, root_directory):
        self.user_home = root_directory / "user"
        self.ramet_home = self.user_home / ".ramet"
        self.project = root_directory / "project"
        self.user_home.mkdir(exist_ok=True)
        self.write_file(".git/HEAD", "ref: refs/heads/main\n")

    def prepare_path(self, name):
        """Return the path for `name`, and create its parent directories."""
        path = self.user_home / name[2:] if name.startswith("~/") else self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write_file(self, name, content):
        path = self.prepare_path(name)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return path

    def trust_project(self):
        trust_project(self.ramet_home, self.project)

    def load_config(self, overrides=None, subdirectory=".", **environ):
        return load_config(self.project / subdirectory, overrides or {}, {"HOME": str(self.user_home), **environ})

    def load_role_file(self, content, suffix="md", **options):
        """Write the project's only role file and return its `RoleLoadResult`."""
        self.write_file(f".claude/agents/sample.{suffix}", content)
        (result,) = self.load_config(**options).roles.load_results
        return result
