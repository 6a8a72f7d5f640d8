"""Proposes resolutions for a file that git's line merge cannot merge."""

from codecs import BOM_UTF8
from collections.abc import Iterator

from ramet.merging.structural.conflicts import MergeConflictError
from ramet.merging.structural.matching import MatchOptions
from ramet.merging.structural.rendering import render_tokens
from ramet.merging.structural.result_variables import unify_result_variables
from ramet.merging.structural.three_way import StructuralMerger
from ramet.merging.structural.tokens import detect_syntax, tokenize
from ramet.merging.syntax_check import select_syntax_check

_MAX_FILE_BYTES = 1024 * 1024
_MATCH_OPTIONS = (
    MatchOptions(min_similarity=0.5, compares_indent=False),
    MatchOptions(min_similarity=0.5, compares_indent=True),
    MatchOptions(min_similarity=0.3, compares_indent=False),
    MatchOptions(min_similarity=0.8, compares_indent=True),
)


def generate_merge_candidates(path: str, base: bytes, ours: bytes, theirs: bytes) -> Iterator[bytes]:
    """Yield distinct merges that contain the edits of both sides and that parse, best first.

    Yields nothing for a binary or very large file, or if the sides give different values to the same thing. A
    candidate can still be wrong, so the caller must test it. This is CPU-bound: iterate in a thread.
    """
    versions = (base, ours, theirs)
    if any(len(data) > _MAX_FILE_BYTES or b"\0" in data for data in versions):
        return
    base_has_bom, ours_has_bom, theirs_has_bom = (data.startswith(BOM_UTF8) for data in versions)
    has_bom = theirs_has_bom if ours_has_bom == base_has_bom else ours_has_bom
    texts = [data.decode("utf-8-sig", "surrogateescape") for data in versions]
    is_valid = select_syntax_check(path, *texts[1:])
    seen_texts: set[str] = set()
    for text in _generate_merged_texts(path, *texts):
        if text not in seen_texts and is_valid(text):
            yield text.encode("utf-8-sig" if has_bom else "utf-8", "surrogateescape")
        seen_texts.add(text)


def _generate_merged_texts(path: str, base: str, ours: str, theirs: str) -> Iterator[str]:
    syntax = detect_syntax(path)
    base_tokens, our_tokens, their_tokens = (tokenize(text, syntax) for text in (base, ours, theirs))
    if syntax.category == "code":
        unify_result_variables(base_tokens, our_tokens, their_tokens, _MATCH_OPTIONS[0])
    for options in _MATCH_OPTIONS:
        merger = StructuralMerger(syntax, options)
        try:
            yield render_tokens(merger.merge_tokens(base_tokens, our_tokens, their_tokens))
            yield render_tokens(merger.merge_tokens(base_tokens, their_tokens, our_tokens))
        except MergeConflictError:
            continue
