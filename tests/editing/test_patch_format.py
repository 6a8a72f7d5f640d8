"""The patch grammar, hunk matching and text decoding, without a file system."""

import codecs
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ramet.editing.document import TextDocument
from ramet.editing.file_editor import MAX_EDIT_CHARS
from ramet.editing.patch.hunk_matching import locate_hunks
from ramet.editing.patch.operations import AddFile, DeleteFile, Hunk, UpdateFile
from ramet.editing.patch.parser import parse_patch
from ramet.editing.patch.shell_command import parse_patch_command
from ramet.errors import Refused
from tests.support.project import wrap_patch

property_settings = settings(deadline=None, max_examples=80, database=None, derandomize=True)
LINE_TEXTS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\n\ufeff"), max_size=8)


def apply_hunks(data, hunks):
    document = TextDocument(data)
    return document.apply_replacements(
        locate_hunks(document, parse_patch(wrap_patch(f"*** Update File: f\n{hunks}"))[0].hunks, "f")
    )


def test_parser_reads_every_operation():
    body = "*** Add File: a\n+1\n\n+2\n*** Delete File: b\n*** Update File: c\n*** Move to: d"
    body += "\n@@ class A\n@@ def f\n x\n-y"
    assert parse_patch(wrap_patch(f"{body}\n*** End of File")) == [
        AddFile("a", ["1", "", "2"]),
        DeleteFile("b"),
        UpdateFile("c", [Hunk(["class A", "def f"], [" x", "-y"], is_at_end=True)], "d"),
    ]


@pytest.mark.parametrize(
    "template", ["{}", "\n  {}\n\n", "<<'EOF'\n{}\nEOF\n", "apply_patch <<EOF\n{}\nEOF", "```diff\n{}\n```"]
)
@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_parser_accepts_wrappers_and_crlf(template, line_ending):
    assert parse_patch(template.format(wrap_patch("*** Add File: a\n+x")).replace("\n", line_ending)) == [
        AddFile("a", ["x"])
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("--- a/f\n+++ b/f", "on three lines"),
        ("*** Begin Patch\n*** Add File: a\n+x", "last line"),
        (wrap_patch(""), "names no file"),
        (wrap_patch("hello"), "Line 2"),
        (wrap_patch("*** Add File: a\nx"), "Line 3.*'\\+'"),
        (wrap_patch("*** Add File: a\0b\n+x"), "path"),
        (wrap_patch("*** Update File: a"), "no hunk"),
        (wrap_patch("*** Update File: a\n@@\nx"), "Line 4"),
        (wrap_patch("*** Delete File: a\n-x"), "takes no lines"),
        pytest.param(wrap_patch("*** Delete File: a\n" * 2001), "limit", id="sections"),
        pytest.param("x" * (MAX_EDIT_CHARS + 1), "limit", id="size"),
    ],
)
def test_parser_reports_syntax_error(text, message):
    with pytest.raises(Refused, match=message):
        parse_patch(text)


@pytest.mark.parametrize(
    ("before", "hunks", "after"),
    [
        (b"a\nb\n", "-a\n+A", b"A\nb\n"),
        (b"x \nx\n", "-x\n+y", b"x \ny\n"),
        (b" x\nx \n", "-x\n+y", b" x\ny\n"),
        (b"\tkeep  \nb\n", " keep\n-b\n+B", b"\tkeep  \nB\n"),
        ("a \u2013 \u201cb\u201d\nc\n".encode(), ' a - "b"\n-c', "a \u2013 \u201cb\u201d\n".encode()),
        (b"f:\nx\ng:\nx\n", "@@ g:\n-x\n+y", b"f:\nx\ng:\ny\n"),
        (b"f:\nx\ng(a):\nx\n", "@@ g(\n-x\n+y", b"f:\nx\ng(a):\ny\n"),
        (b"f:\nx\n", "@@ f:\n f:\n-x\n+y", b"f:\ny\n"),
        (b"a\nb\n", "@@ -1,2 +1,2 @@ junk\n-b\n+c", b"a\nc\n"),
        (b"x\nx\n", "-x\n+y\n*** End of File", b"x\ny\n"),
        (b"x\nx\n", "@@\n-x\n+1\n@@\n-x\n+2", b"1\n2\n"),
        (b"a\nb\n", "@@\n+z\n\n@@\n-a\n+A", b"A\nb\nz\n"),
        (b"a\nb\n", "@@ a\n+z", b"a\nz\nb\n"),
        (b"a\n\nb\n", " a\n\n-b\n+c", b"a\n\nc\n"),
        (b"a\n", "-a\n+b\n ", b"b\n"),
        (b"", "+a", b"a\n"),
        (b"a\r\nb\nc\r\n", " a\n+n\n-b\n+B\n c\n+d", b"a\r\nn\nB\nc\r\nd\r\n"),
        (b"a\rb\r", "-b\n+c", b"a\rc\r"),
        (b"a\r\nb", " b\n+c", b"a\r\nb\r\nc"),
        (b"a\nb", "-b", b"a"),
        (codecs.BOM_UTF8 + b"a\n", "-a\n+b", codecs.BOM_UTF8 + b"b\n"),
        ("a\r\n".encode("utf-16"), "-a\n+\xe9", "\xe9\r\n".encode("utf-16")),
        (b"caf\xe9\nb\n", " caf\ufffd\n-b\n+\xfc", b"caf\xe9\n\xfc\n"),
        (b"\xc3\xa9\xff\nb\n", " \xe9\ufffd\n-b\n+\xfc", b"\xc3\xa9\xff\n\xc3\xbc\n"),
        ("a\u2028b\x0c\nc\n".encode(), "-c\n+d", "a\u2028b\x0c\nd\n".encode()),
        (b"*** Add File: x\nb\n", " *** Add File: x\n-b", b"*** Add File: x\n"),
    ],
)
def test_hunks_produce_expected_bytes(before, hunks, after):
    assert apply_hunks(before, hunks) == after


@pytest.mark.parametrize("hunks", ["-zebra", "@@ zebra\n-a", "-b\n@@\n-a", "-a\n*** End of File"])
def test_unmatched_hunk_error_names_file_and_lines(hunks):
    with pytest.raises(Refused, match=r"(?s)in f.*\n(zebra|a\nThe file has them at line 1\.)$"):
        apply_hunks(b"a\nb\n", hunks)


def test_long_hunk_matches_in_file_of_repeated_lines():
    assert apply_hunks(b"x\n" * 300_000 + b"y\n", " x\n" * 5_000 + "-y").endswith(b"x\nx\n")


def test_patch_command_must_be_entire_command():
    assert parse_patch_command("cd 'a b' && apply_patch <<'EOF'\nbody\nEOF\n") == ("a b", "body")
    assert parse_patch_command("apply_patch <<END\nbody") == (".", "body")
    assert parse_patch_command("echo; apply_patch <<'EOF'\nbody\nEOF") is None


@pytest.mark.slow
@property_settings
@given(
    st.lists(
        st.sampled_from(
            [
                "*** Update File: f",
                "*** Add File: f",
                "*** End of File",
                "*** Move to:",
                "@@",
                "@@ a",
                " a",
                "-a",
                "+b",
                "-",
                " ",
                "",
            ]
        )
        | st.text(max_size=5)
    ),
    st.binary(max_size=30) | st.just(b"a\n\na"),
)
def test_arbitrary_patch_text_is_applied_or_refused(lines, data):
    with suppress(Refused, UnicodeEncodeError):
        assert isinstance(apply_hunks(data, "\n".join(lines)), bytes)


@property_settings
@given(st.lists(st.tuples(st.sampled_from(" -+"), LINE_TEXTS, st.sampled_from(["\n", "\r\n"])), min_size=1))
def test_patch_produces_its_lines_and_preserves_context_bytes(rows):
    rows = [(marker, f"{number}:{text}", line_ending) for number, (marker, text, line_ending) in enumerate(rows)]
    before = "".join(text + line_ending for marker, text, line_ending in rows if marker != "+").encode()
    after = apply_hunks(before, "\n".join(marker + text for marker, text, _ in rows))
    assert TextDocument(after).lines.to_list() == [text for marker, text, _ in rows if marker != "-"]
    assert all((text + line_ending).encode() in after for marker, text, line_ending in rows if marker == " ")
