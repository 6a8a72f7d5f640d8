"""Handles a name that both sides define in the same scope, at the same position or at different ones."""

from collections.abc import Hashable, Sequence

from ramet.merging.structural.conflicts import Definition, MergeConflictError, find_definitions
from ramet.merging.structural.matching import Edit, Matching
from ramet.merging.structural.tokens import Syntax
from ramet.merging.structural.units import Unit, flatten_units, get_texts


def remove_duplicate_definitions(base: Sequence[Unit], ours: Matching, theirs: Matching, syntax: Syntax) -> Matching:
    """Return `theirs` without the definitions that `ours` also adds. Raise `MergeConflictError` if they differ."""
    if not (ours.edits and theirs.edits):
        return theirs
    our_scopes = _ScopeIndex(base, ours)
    their_scopes = _ScopeIndex(base, theirs)
    our_definitions: dict[Hashable, list[tuple[str, ...]]] = {}
    for edit in ours.edits:
        for definition in find_definitions(edit.units, syntax):
            key = our_scopes.build_key(definition, edit)
            our_definitions.setdefault(key, []).append(_get_definition_texts(definition.units))
    our_edits = {(edit.start, edit.stop, _get_definition_texts(edit.units)) for edit in ours.edits}

    def remove_duplicates(edit: Edit) -> Edit:
        if (edit.start, edit.stop, _get_definition_texts(edit.units)) in our_edits:
            return edit
        duplicate_tokens = set()
        for definition in find_definitions(edit.units, syntax):
            our_texts = our_definitions.get(their_scopes.build_key(definition, edit))
            if our_texts is None:
                continue
            if _get_definition_texts(definition.units) not in our_texts:
                raise MergeConflictError
            if not _is_decorated(definition):
                duplicate_tokens.update(flatten_units(definition.units))
        return edit._replace(units=[unit for unit in edit.units if unit[0] not in duplicate_tokens])

    return theirs._replace(edits=[remove_duplicates(edit) for edit in theirs.edits])


def _get_definition_texts(units: Sequence[Unit]) -> tuple[str, ...]:
    return get_texts(flatten_units(units))


def _is_decorated(definition: Definition) -> bool:
    """A decorator is a separate statement, which would apply to the next definition if this one were removed."""
    token = definition.units[0][0].previous
    while token and not token.starts_line:
        token = token.previous
    return token is not None and token.text == "@"


class _ScopeIndex:
    """Identifies the scopes of one side by base indexes, so that they can be compared with the other side's."""

    def __init__(self, base: Sequence[Unit], side: Matching) -> None:
        self._indents = [side.counterparts.get(index, unit)[0].indent for index, unit in enumerate(base)]
        self._indexes_by_bracket = {
            token: index for index, unit in side.counterparts.items() for token in unit if token.kind == "open"
        }

    def build_key(self, definition: Definition, edit: Edit) -> Hashable:
        """Return the name, and the index of the base unit that opens its scope."""
        first = definition.units[0][0]
        if first.bracket:
            return definition.name, self._indexes_by_bracket.get(first.bracket)
        outer_indexes = (index for index in reversed(range(edit.start)) if self._indents[index] < first.indent)
        return definition.name, next(outer_indexes, None)
