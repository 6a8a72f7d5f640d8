"""No signature, help page or repr shows the values of environment variables."""

import ast
import pydoc
from pathlib import Path

import pytest

import ramet

SECRET = "sk-must-not-be-printed"


@pytest.mark.parametrize("name", ramet.__all__)
def test_help_omits_environment(name, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    is_exposed = SECRET in pydoc.render_doc(getattr(ramet, name))
    assert not is_exposed


def test_no_default_argument_is_the_environment():
    offenders = []
    for path in Path(ramet.__file__).parent.rglob("*.py"):
        source = path.read_text("utf-8")
        if "os.environ" not in source:
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.arguments):
                defaults = filter(None, [*node.defaults, *node.kw_defaults])
                offenders += [f"{path}:{value.lineno}" for value in defaults if "os.environ" in ast.unparse(value)]
    assert offenders == []


def test_repr_of_team_and_its_attributes_omits_environment():
    team = ramet.Team(environ={"OPENAI_API_KEY": SECRET})
    assert SECRET not in repr([team, vars(team)])
