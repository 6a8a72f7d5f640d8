from ramet.diff.overlap import extract_overlapping_changes

BASE = "".join(f"line {number}\n" for number in range(30)).encode()


def test_overlap_excludes_distant_changes():
    own = BASE.replace(b"line 5\n", b"own\n")
    nearby = BASE.replace(b"line 7\n", b"nearby\n")
    assert extract_overlapping_changes(BASE, own, BASE, nearby.replace(b"line 20\n", b"distant\n")) == nearby


def test_overlap_is_found_across_different_bases():
    own = BASE.replace(b"line 5\n", b"own\n")
    other_base = b"header\n" * 20 + BASE
    other = other_base.replace(b"line 5\n", b"other\n")
    assert extract_overlapping_changes(BASE, own, other_base, other) == other
    assert extract_overlapping_changes(BASE, BASE.replace(b"line 25\n", b"own\n"), other_base, other) == other_base
