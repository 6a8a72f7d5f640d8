"""`edit_file` and `write_file` on a real project."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet.editing.document import TextDocument
from ramet.editing.string_edit import _StringEdit
from ramet.errors import Refused
from ramet.settings.permissions import Permissions
from tests.support.project import read_tree

TEXTS = st.text("ab \n", max_size=14)


@given(TEXTS, TEXTS.filter(bool), TEXTS, TEXTS, st.sampled_from(["\n", "\r\n"]))
def test_replace_all_equals_str_replace(prefix, old_string, suffix, new_string, line_ending):
    text = f"first\n{prefix}{old_string}{suffix}"
    document = TextDocument(text.replace("\n", line_ending).encode())
    replacements = _StringEdit("f", old_string, new_string, replace_all=True).locate_replacements(document)
    expected_text = text.replace(old_string, new_string).replace("\n", line_ending)
    assert document.apply_replacements(replacements) == expected_text.encode()


@pytest.mark.parametrize(
    ("data", "old_string", "new_string", "expected_data"),
    [
        (b"x = f(1)\n", "1", "2", b"x = f(2)\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "A\nb\nC", b"A\r\nb\nC\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "a\r\nx\r\nb", b"a\r\nx\r\nb\r\n"),
        (b"a  \nb\n", "a\nb\n", "a\nc\n", b"a  \nc\n"),
        (b"caf\xe9\nb\n", "caf\ufffd\nb", "caf\ufffd\nc", b"caf\xe9\nc\n"),
        ("a\nb\n".encode("utf-16"), "b", "é", "a\né\n".encode("utf-16")),
        (b"a\rb\nc\n", "a\nb", "A\nB", b"A\rB\nc\n"),
        (b"a\rb\nc\n", "a\rb", "ab", b"ab\nc\n"),
        (b"", "", "new", b"new"),
    ],
)
async def test_edit_file_preserves_other_bytes(project, data, old_string, new_string, expected_data):
    project.write_files({"f": data})
    await project.get_agent_workspace("a").edit_file("f", old_string, new_string)
    assert read_tree(project.path) == {"f": expected_data}
    assert project.workspace.list_changed_files("/root/a") == ["f"]


@pytest.mark.parametrize(
    ("name", "old_string", "message"),
    [
        ("f", "x = 1", "more than once in f, as at lines 2, 3"),
        ("f", "def f():\nx = 1", r"line 2 differs at column 1 from your line 'x = 1':\n  1\| def f\(\):\n> 2\|     x"),
        ("f", "def g():", r"> 1\| def f\(\):"),
        ("f", "", "old_string is empty, but f is not"),
        ("f", "new", "are the same"),
        ("missing", "x", "missing does not exist"),
        ("f/below", "x", "f/below"),
        ("", "x", "file_path must be"),
        ("a\0b", "x", "file_path must be"),
    ],
)
async def test_edit_file_refuses_invalid_edit(project, name, old_string, message):
    files = {"f": b"def f():\n    x = 1\n    x = 1\n"}
    project.write_files(files)
    with pytest.raises(Refused, match=message):
        await project.get_agent_workspace("a").edit_file(name, old_string, "new")
    assert read_tree(project.path) == files


@pytest.mark.parametrize(
    ("data", "content", "expected_data"),
    [(None, "a\n\nb", b"a\n\nb"), (b"x\r\n", "a\nb\n", b"a\r\nb\r\n"), (b"x", "a\n", b"a\n"), (b"x\n", "", b"")],
)
async def test_write_file_writes_content_with_line_endings_of_file(project, data, content, expected_data):
    project.write_files({} if data is None else {"d/f": data})
    await project.get_agent_workspace("a").write_file(str(project.path / "d/f"), content)
    assert read_tree(project.path) == {"d/f": expected_data}


async def test_string_edits_do_not_overwrite_unread_changes(project):
    project.write_files({"f": "a = old\nb = 1\nc = 1\n"})
    workspace = project.get_agent_workspace("a")
    await workspace.edit_file("f", "c = 1", "c = 2")
    await project.get_agent_workspace("b").edit_file("f", "b = 1", "b = old")
    with pytest.raises(Refused, match="changed by /root/b"):
        await workspace.write_file("f", "mine\n")
    with pytest.raises(Refused, match="changed by /root/b"):
        await workspace.edit_file("f", "old", "new", replace_all=True)
    await workspace.edit_file("f", "c = 2", "c = 3")
    assert project.read_text("f") == "a = old\nb = old\nc = 3\n"


async def test_string_edits_obey_sandbox_policy(project):
    with pytest.raises(Refused, match="read-only"):
        await project.get_agent_workspace("a", Permissions("read-only")).write_file("f", "x")
    assert read_tree(project.path) == {}


async def test_mismatch_redacts_secret_and_its_mark_can_be_edited(project):
    secret = "sk-9f8e7d6c5b4a39281706f5e4d3c2b1a0"
    project.write_files({".env": f"API_KEY={secret}\n", "f": f"key = '{secret}'\nretries = 1\n"})
    workspace = project.get_agent_workspace("a")
    with pytest.raises(Refused, match=r"> 2\| retries = 1") as error:
        await workspace.edit_file("f", "retries = 2", "retries = 3")
    assert secret not in str(error.value)
    mark = project.sandbox.secrets.redactor.redact(secret)
    await workspace.edit_file("f", f"key = '{mark}'", f"token = '{mark}'")
    assert project.read_text("f") == f"token = '{secret}'\nretries = 1\n"
    with pytest.raises(Refused, match="stands for a secret"):
        await workspace.write_file("copy", mark)
