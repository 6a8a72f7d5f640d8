"""Patches that deviate from the format in an unambiguous way, and the explanation of a mismatch."""

import shlex

import pytest

from ramet.editing.patch.shell_command import parse_patch_command
from ramet.editing.patch.unified_diff import parse_unified_diff
from ramet.errors import Refused
from tests.support.project import read_tree, wrap_patch

HUNK = " a\n-b\n+B"
UNIFIED_DIFF = f"--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n{HUNK}\n"
PATCH = wrap_patch('*** Add File: f\n+it\'s "$HOME" \\n')


@pytest.mark.parametrize(
    "patch",
    [
        f"*** Begin Patch ***\n*** Update File: f ***\n@@\n{HUNK}\n*** End of File ***\n*** End Patch ***",
        f"**begin patch**\n**Update file: `f`**\n{HUNK}\n**End Patch**",
        wrap_patch(f"*** Update File: f\n{HUNK}").replace("\n", "\r"),
        wrap_patch(f"*** Update File: f\n{UNIFIED_DIFF}"),
        wrap_patch(UNIFIED_DIFF),
        f"```diff\n{UNIFIED_DIFF}```",
        f"--- f.orig\t2026-01-01\n+++ f\t2026-01-02\n@@ -70,9 +70,9 @@\n{HUNK}",
    ],
)
async def test_patch_variant_is_applied(project, patch):
    project.write_files({"f": "a\nb\n"})
    await project.get_agent_workspace("a").apply_patch(patch)
    assert read_tree(project.path) == {"f": b"a\nB\n"}


@pytest.mark.slow
async def test_output_of_git_diff_is_applied(project):
    block = "".join(f"{index}\n" for index in range(9))
    project.commit_files({"same": block * 3, "é x": "-- a\n", "end": "a", "gone": "x\n", "old": "moved\n" * 9})
    project.write_files({"same": block * 2 + block.replace("4", "four"), "é x": "b", "end": "a\n", "d/new": "n"})
    project.write_files({"empty": ""})
    project.run_git("mv", "old", "renamed")
    project.run_git("rm", "-q", "gone")
    project.run_git("add", "-A")
    expected_tree = read_tree(project.path)
    diff = project.run_git("diff", "--cached")
    project.run_git("reset", "-q", "--hard")
    await project.get_agent_workspace("a").apply_patch(diff)
    assert read_tree(project.path) == expected_tree


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        (f"--- a/f\n+++ b/f\n@@ -2,2 +2,2 @@\n{HUNK}", "matches f at lines 1 and 3"),
        ("--- a/f\n+++ b/f\n@@ -1,0 +2 @@\n+x", "has no context"),
        (f"--- a/f\n+++ b/g\n@@\n{HUNK}", "the two paths differ"),
        ("diff --git a/f b/f\nold mode 100644\nnew mode 100755", "use a command for modes"),
        ("--- a/f\nnonsense", "expected '--- PATH'"),
    ],
)
async def test_ambiguous_unified_diff_is_refused(project, patch, message):
    project.write_files({"f": "a\nb\na\nb\n"})
    with pytest.raises(Refused, match=message):
        await project.get_agent_workspace("a").apply_patch(patch)


@pytest.mark.parametrize("hunk", [" a\n-b\n+B\n c", "-a\rb\n+a\rB"])
async def test_lone_cr_matches_as_line_break_or_as_character(project, hunk):
    project.write_files({"f": b"a\rb\nc\r\n"})
    await project.apply_patch("a", f"*** Update File: f\n{hunk}")
    assert read_tree(project.path) == {"f": b"a\rB\nc\r\n"}


@pytest.mark.parametrize(
    "command",
    [
        f"apply_patch {shlex.quote(PATCH)}",
        f"apply_patch <<< {shlex.quote(PATCH)}\n",
        'apply_patch "*** Begin Patch\n*** Add File: f\n+it\'s \\"\\$HOME\\" \\n\n*** End Patch"',
        r"""apply_patch $'*** Begin Patch\n*** Add File: f\n+it\'s "$HOME" \\n\n*** End Patch'""",
        f"apply_patch \"$(cat <<'EOF'\n{PATCH}\nEOF\n)\"",
        f"cat <<'EOF' | apply_patch\n{PATCH}\nEOF",
    ],
)
def test_patch_is_extracted_from_shell_command(command):
    assert parse_patch_command(f"cd d && {command}") == ("d", PATCH)


@pytest.mark.parametrize("command", ["apply_patch 'a' && ls", "apply_patch 'a", "apply_patch file", "rg apply_patch"])
def test_other_command_is_not_a_patch(command):
    assert parse_patch_command(command) is None


@pytest.mark.parametrize(
    ("hunk", "hint"),
    [
        (" line 4\n line five\n-line 6", "line 6 differs at column 6 from your line 'line five':\n  3| line 2\n"),
        (" line 4\n line five\n-line 6", "\n> 6| line 5\n  7| line 6\n"),
        ("-line 7\n@@\n-line 2", "The file has them at line 3."),
        (" line 8\n-end", "The file ends at line 9, before your line 'end'"),
    ],
)
async def test_mismatch_shows_nearest_lines(project, hunk, hint):
    project.write_files({"f": "".join(f"line {index}\n" for index in range(9))})
    with pytest.raises(Refused) as error:
        await project.apply_patch("a", f"*** Update File: f\n{hunk}")
    assert hint in str(error.value)


@pytest.mark.parametrize(
    "first_header",
    [
        "diff --git a/old b/new\nrename from old\nrename to new",
        "diff --git a/old b/old\ndeleted file mode 100644\n--- a/old\n+++ /dev/null",
        "diff --git a/new b/new\nnew file mode 100644",
    ],
)
def test_unified_diff_does_not_drop_a_file_without_hunks(first_header):
    diff = f"{first_header}\n--- a/f\n+++ b/f\n@@ -1 +1 @@\n-1\n+2"
    with pytest.raises(Refused, match="after a file without hunks"):
        parse_unified_diff(list(enumerate(diff.split("\n"), 1)))
