import pytest

from ramet.merging.syntax_check import select_syntax_check


@pytest.mark.parametrize(
    ("path", "valid_text", "invalid_text"),
    [
        ("a.py", "f(a=1)", "f(a=1, a=2)"),
        ("a.json", '{"a": 1}', '{"a": 1, "a": 2}'),
        ("a.yaml", "a: &x [*x]", "b:\n  a: 1\n  a: 2"),
        ("a.toml", "a = 1", "a = 1\na = 2"),
        ("a.xml", "<a/>", "<a><b></a>"),
        ("a.ts", "let a = <T>b;", "if (a) {} else else {}"),
        ("a.jsx", "f(<a/>);", "f(<a/> b);"),
        ("a.go", "package a\n", "package a\nfunc func() {}\n"),
        ("a.rs", "fn f() {}", "fn f() { let = ; }"),
        ("a.java", "class A {}", "class A { int int; ; = }"),
        ("a.c", "int a;", "int a = = 1;"),
        ("a.swift", 'f("(")', "f([)]"),
        ("comments.json", '{"a": 1} // b', '{"a": [1} // b'),
    ],
)
def test_syntax_check_rejects_invalid_text(path, valid_text, invalid_text):
    is_valid = select_syntax_check(path, valid_text)
    assert is_valid(valid_text)
    assert not is_valid(invalid_text)
