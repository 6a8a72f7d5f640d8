"""Finds the classes and constraints inside a type annotation, without importing the libraries that define them."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints, is_typeddict

import msgspec

_PYDANTIC_PACKAGES = ("pydantic", "pydantic_core", "annotated_types")


def iterate_components(annotation: Any, visited_ids: set[int] | None = None) -> Iterator[Any]:
    """Yield `annotation` and, at any depth, its arguments, its metadata, and its fields' types and defaults."""
    visited_ids = set() if visited_ids is None else visited_ids
    yield annotation
    origin = get_origin(annotation)
    if origin is Literal or id(annotation) in visited_ids:
        return
    children = [origin, *get_args(annotation)] if origin else []
    if is_record_type(annotation) or hasattr(annotation, "__value__"):
        visited_ids.add(id(annotation))
        children = _list_definition_components(annotation)
    elif hasattr(annotation, "__supertype__"):
        children = [annotation.__supertype__]
    for child in children:
        yield from iterate_components(child, visited_ids)


def is_record_type(annotation: Any) -> bool:
    """Return whether `annotation` is a class with annotated fields, other than a Pydantic model."""
    return isinstance(annotation, type) and (
        dataclasses.is_dataclass(annotation)
        or is_typeddict(annotation)
        or issubclass(annotation, msgspec.Struct)
        or any(hasattr(annotation, name) for name in ("__attrs_attrs__", "__required_keys__", "_fields"))
    )


def requires_pydantic(component: Any) -> bool:
    """Return whether only Pydantic can enforce `component`: a model, a `Field`, a validator or a constraint."""
    if get_origin(component):
        return False
    component_type = component if isinstance(component, type) else type(component)
    return any(base.__module__.partition(".")[0] in _PYDANTIC_PACKAGES for base in component_type.__mro__) or any(
        hasattr(component_type, name)
        for name in ("__get_pydantic_core_schema__", "__pydantic_validator__", "__pydantic_config__")
    )


def requires_msgspec(component: Any) -> bool:
    """Return whether only msgspec can enforce `component`."""
    return isinstance(component, msgspec.Meta | msgspec.StructMeta)


def has_constraints(annotation: Any) -> bool:
    """Return whether `annotation` or one of its arguments has `Annotated` metadata that restricts its values."""
    arguments = get_args(annotation)
    metadata = arguments[1:] if get_origin(annotation) is Annotated else ()
    if any(requires_pydantic(item) or requires_msgspec(item) for item in metadata):
        return True
    return any(map(has_constraints, arguments))


def _list_definition_components(definition: Any) -> list[Any]:
    """`definition` is a record type, or an alias from a `type` statement."""
    if not isinstance(definition, type):
        return [definition.__value__]
    components = [value for base in definition.__mro__ for value in vars(base).values() if requires_pydantic(value)]
    with suppress(NameError):  # The library that builds the schema reports an unresolved name.
        components += get_type_hints(definition, include_extras=True).values()
    return components
