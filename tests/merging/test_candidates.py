"""Resolutions of conflicts that git's line merge reports."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ramet.merging.candidates import generate_merge_candidates

# Each case is a path, the base, our version, their version and the best candidate.
RESOLVED_CASES = {
    "appended lines": ("CHANGES", "one\n", "one\ntwo\n", "one\nthree\n", "one\ntwo\nthree\n"),
    "similar appended lines": ("log.txt", "", "line 1\n", "line 2\n", "line 1\nline 2\n"),
    "appended after an earlier merge": ("log.txt", "a 0\n", "a 0\na 1\na 2\n", "a 0\na 3\n", "a 0\na 1\na 2\na 3\n"),
    "appended sentences": ("NEWS.txt", "x\n", "x\nfix: a\n", "x\nfix: b\n", "x\nfix: a\nfix: b\n"),
    "no final line ending": ("a.md", "- a", "- a\n- b", "- a\n- c", "- a\n- b\n- c"),
    "shared heading": (
        "a.md",
        "# Log\n",
        "# Log\n## Next\n- a\n",
        "# Log\n## Next\n- b\n",
        "# Log\n## Next\n- a\n- b\n",
    ),
    "CRLF and BOM": ("a.py", "\ufeffa\r\n", "\ufeffb\r\na\r\n", "\ufeffc\r\na\r\n", "\ufeffb\r\nc\r\na\r\n"),
    "imported names": (
        "a.py",
        "from m import b\n",
        "from m import a, b, x\n",
        "from m import b, a, y\n",
        "from m import a, b, x, y\n",
    ),
    "same import at two positions": (
        "a.ts",
        'import a from "a";\n',
        'import b from "b";\nimport a from "a";\n',
        'import a from "a";\nimport b from "b";\nimport c from "c";\n',
        'import b from "b";\nimport a from "a";\nimport c from "c";\n',
    ),
    "empty parameter list": ("a.py", "def f(): ...\n", "def f(a=1): ...\n", "def f(b): ...\n", "def f(b, a=1): ...\n"),
    "reformatted call": (
        "a.py",
        "f(a=a)\n",
        "f(\n    a=a,\n    b=b,\n)\n",
        "f(a=a, c=c)\n",
        "f(\n    a=a,\n    b=b,\n    c=c)\n",
    ),
    "removed and added item": ("a.py", "x = [a, b]\n", "x = [b]\n", "x = [a, c, b]\n", "x = [c, b]\n"),
    "nested wrappers": ("a.py", "f(x)\n", "f(g(x))\n", "f(h(x, y))\n", "f(g(h(x, y)))\n"),
    "conditions": ("a.js", "if (a) f();\n", "if (a && b) f();\n", "if (a && c) f();\n", "if (a && b && c) f();\n"),
    "JSON members": (
        "a.json",
        '{\n  "a": 1\n}\n',
        '{\n  "a": 1,\n  "b": {"x": 1}\n}\n',
        '{\n  "a": 2,\n  "c": {"x": 2}\n}\n',
        '{\n  "a": 2,\n  "b": {"x": 1},\n  "c": {"x": 2}\n}\n',
    ),
    "same key in two TOML tables": (
        "a.toml",
        "[a]\n",
        "[a]\n[b]\nx = 1\n",
        "[a]\nx = 2\n[c]\nx = 3\n",
        "[a]\nx = 2\n[b]\nx = 1\n[c]\nx = 3\n",
    ),
    "YAML items": (
        "a.yml",
        "s:\n- n: a\n",
        "s:\n- n: a\n- n: b\n",
        "s:\n- n: a\n- n: c\n",
        "s:\n- n: a\n- n: b\n- n: c\n",
    ),
    "statement and function": (
        "a.py",
        "def f():\n    a()\n",
        "def f():\n    a()\n\ndef g():\n    b()\n",
        "def f():\n    a()\n    c()\n",
        "def f():\n    a()\n    c()\n\ndef g():\n    b()\n",
    ),
    "decorated functions": (
        "a.py",
        "@d\ndef f(): ...\n",
        "@d\ndef g(): ...\n\n@d\ndef f(): ...\n",
        "@d\ndef h(): ...\n\n@d\ndef f(): ...\n",
        "@d\ndef g(): ...\n\n@d\ndef h(): ...\n\n@d\ndef f(): ...\n",
    ),
    "insertion into an indented block": (
        "a.py",
        "a()\nb()\n",
        "with lock:\n    a()\n    b()\n",
        "a()\nif x:\n    c()\nb(1)\n",
        "with lock:\n    a()\n    if x:\n        c()\n    b(1)\n",
    ),
    "two enclosing blocks": (
        "a.py",
        "f()\n",
        "with a:\n    f()\n",
        "if b:\n    f()\n",
        "with a:\n    if b:\n        f()\n",
    ),
    "two try statements": (
        "a.py",
        "",
        "try:\n    a()\nfinally:\n    b()\n",
        "try:\n    c()\nfinally:\n    b()\n",
        "try:\n    a()\nfinally:\n    b()\ntry:\n    c()\nfinally:\n    b()\n",
    ),
    "Go functions": (
        "a.go",
        "func a() {\n\treturn\n}\n",
        "func a() {\n\treturn\n}\n\nfunc b() {\n\treturn\n}\n",
        "func a() {\n\treturn\n}\n\nfunc c() {\n\treturn\n}\n",
        "func a() {\n\treturn\n}\n\nfunc b() {\n\treturn\n}\n\nfunc c() {\n\treturn\n}\n",
    ),
    "Rust parameters": (
        "a.rs",
        "fn f<'a>(x: &'a str) {}\n",
        "fn f<'a>(x: &'a str, y: &'a str) {}\n",
        "pub fn f<'a>(x: &'a str, z: u8) {}\n",
        "pub fn f<'a>(x: &'a str, y: &'a str, z: u8) {}\n",
    ),
    "post-processed results": (
        "a.py",
        "def f(x):\n    return load(x, 1)\n",
        "def f(x):\n    rows = load(x, 1)\n    rows.sort()\n    return rows\n",
        "def f(x):\n    items = load(x, 1)\n    items = items[:9]\n    return items\n",
        "def f(x):\n    rows = load(x, 1)\n    rows = rows[:9]\n    rows.sort()\n    return rows\n",
    ),
}

UNRESOLVED_CASES = {
    "two numbers": ("a.py", "timeout = 1\n", "timeout = 2\n", "timeout = 3\n"),
    "two names": ("a.py", "mode = A\n", "mode = B\n", "mode = C\n"),
    "two lines of text": ("a.txt", "original\n", "first\n", "second\n"),
    "number and factor": ("a.py", "timeout = 30\n", "timeout = 60\n", "timeout = 30 * 2\n"),
    "two factors": ("a.py", "timeout = 30\n", "timeout = 2 * 30\n", "timeout = 30 + 5\n"),
    "parts of a version": ("a.json", '{"v": "1.2.3"}', '{"v": "1.3.3"}', '{"v": "1.2.4"}'),
    "parts of a version tuple": ("a.py", "v = (1, 2, 3)\n", "v = (1, 4, 3)\n", "v = (1, 2, 5)\n"),
    "parts of an unquoted value": ("a.yml", "i: node-a\n", "i: deno-a\n", "i: node-b\n"),
    "number and unit": ("a.md", "Wait 30 seconds now\n", "Wait 60 seconds now\n", "Wait 30 minutes now\n"),
    "new constant": ("a.py", "a = 1\n", "a = 1\nb = 2\n", "a = 1\nb = 3\n"),
    "new constant at two positions": ("a.js", "f();\n", "const b = 2;\nf();\n", "f();\nconst b = 3;\n"),
    "new attribute": ("a.py", "if a:\n  f()\n", "if a:\n  f()\n  self.b = 2\n", "if a:\n  f()\n  self.b = 3\n"),
    "new function": ("a.py", "", "def f():\n    return 1\n", "def f():\n    return 2\n"),
    "new object member": ("a.js", "x = {a: 1};\n", "x = {a: 1, b: 2};\n", "x = {b: 3, a: 1};\n"),
    "new dictionary key": ("a.py", "x = {}\n", "x = {'b': 2}\n", 'x = {"b": 3}\n'),
    "new argument": ("a.py", "sleep()\n", "sleep(1)\n", "sleep(2)\n"),
    "new default": ("a.py", "def f(a): ...\n", "def f(a=1): ...\n", "def f(a=2): ...\n"),
    "new requirement": ("requirements.txt", "a==1\n", "a==1\nb==2\n", "a==1\nb>=3\n"),
    "new variable": (".env", "", "PORT=1\n", "PORT=2\n"),
    "new CSS property": ("a.css", "a {\n}\n", "a {\n  font-size: 1px;\n}\n", "a {\n  font-size: 2px;\n}\n"),
    "new attribute in markup": ("a.html", "<a>\n", '<a id="x">\n', '<a id="y">\n'),
    "removed and modified": ("a.py", "a()\nf(x)\n", "a()\n", "a()\nf(x, y)\n"),
    "insertion in a removed block": ("a.py", "a()\nb()\nc()\n", "c()\n", "a()\nx()\nb()\nc()\n"),
    "invalid syntax": ("a.py", "def f(a): ...\n", "def f(a, *b): ...\n", "def f(a, *c): ...\n"),
    "binary": ("a.bin", "\0\n", "\0\na\n", "\0\nb\n"),
}


def list_candidates(path, *versions):
    return [data.decode() for data in generate_merge_candidates(path, *(text.encode() for text in versions))]


@pytest.mark.parametrize("name", RESOLVED_CASES)
def test_best_candidate_contains_both_edits(name):
    *arguments, expected = RESOLVED_CASES[name]
    assert list_candidates(*arguments)[:1] == [expected]


@pytest.mark.parametrize("name", UNRESOLVED_CASES)
def test_real_conflict_has_no_candidate(name):
    path, base, ours, theirs = UNRESOLVED_CASES[name]
    assert list_candidates(path, base, ours, theirs) == []
    assert list_candidates(path, base, theirs, ours) == []


def test_candidates_offer_both_orders_once():
    assert list_candidates("a.py", "", "a()\n", "b()\n") == ["a()\nb()\n", "b()\na()\n"]


FRAGMENTS = [b"a", b"b", b"1", b" ", b"\t", b"\n", b"\r\n", b",", b"(", b")", b"{", b"}", b"=", b'"', b"#", b"\xff"]
contents = st.lists(st.sampled_from([*FRAGMENTS, b"return ", b"import ", b"'''"]), max_size=25).map(b"".join)
paths = st.sampled_from(["a.js", "a.rb", "a.md", "a.txt"])


@pytest.mark.slow
@given(paths, contents, contents)
def test_edit_of_one_side_is_reproduced_exactly(path, base, edited):
    assert next(generate_merge_candidates(path, base, edited, base)) == edited
    assert next(generate_merge_candidates(path, base, base, edited)) == edited


@pytest.mark.slow
@given(paths, contents, contents, contents)
def test_candidates_retain_the_additions_of_both_sides(path, base, ours, theirs):
    for candidate in generate_merge_candidates(path, base, ours + b" ours", theirs + b" theirs"):
        assert b"ours" in candidate
        assert b"theirs" in candidate
