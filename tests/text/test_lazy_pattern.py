import re

import pytest

from ramet.text.lazy_pattern import compile_lazily


def test_lazy_pattern_applies_its_flags():
    pattern = compile_lazily("a+", re.IGNORECASE)
    assert pattern.findall("aA b A") == ["aA", "A"]
    assert pattern.sub("-", "bAab") == "b-b"


def test_lazy_pattern_is_not_compiled_before_first_use():
    pattern = compile_lazily("(")
    with pytest.raises(re.error):
        pattern.match("")
