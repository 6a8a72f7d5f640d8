"""Tool definitions, their binding to handlers, and tool output.

A `ToolDefinition` declares everything about a tool except its implementation. `ToolDefinition.bind` adds a handler, so
that the team and the MCP server implement the same definition, and a worker can read it without either.
"""

from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Struct

from ramet.conversation.items import ToolSpec
from ramet.errors import AgentFailed, Refused
from ramet.events.details import ToolDetails
from ramet.images.image import Image
from ramet.settings.roles.restrictions import Capability
from ramet.text.encoding import parse_json
from ramet.tools.argument_schemas import (
    build_usage_error,
    inline_root_reference,
    normalize_arguments,
    reject_unsupported_type,
    simplify_arguments_schema,
)

ToolLocation = Literal["workspace", "team"]
"""Where a call executes: in the process that runs the agent's turn, or in the process that owns the team."""

ResultVariation = Literal["stable", "volatile", "wait"]
"""What equal calls return while nothing happens, which tells whether an agent is repeating itself.

`"stable"`: the same result. `"volatile"`: results that differ anyway, such as by an elapsed time. `"wait"`: the same
result for as long as the awaited work takes, so that a successful call is not a repetition.
"""

_ContextT = TypeVar("_ContextT")
_ArgumentsT = TypeVar("_ArgumentsT")
_StructT = TypeVar("_StructT", bound=Struct)


class ToolArguments(Struct, frozen=True, forbid_unknown_fields=True):
    """Base class of argument types. The docstring of a subclass is the tool description that the model reads."""


class DetailedResult(Struct, frozen=True):
    """Base class of handler results that contribute `ToolOutput.details`."""

    def get_details(self) -> ToolDetails:
        raise NotImplementedError


class ToolOutput(Struct, frozen=True, omit_defaults=True):
    """The result of one call, in one form for each kind of consumer."""

    text: str
    """The text that the model reads."""
    is_error: bool = False
    diff: str = ""
    """The unified diff of the call's edits, for display."""
    value: Any = None
    """The JSON value that a script receives. If None, the script receives `text`."""
    details: ToolDetails | None = None
    """Stored in the `ToolFinished` event, so that front ends need not parse `text`."""
    images: tuple[Image, ...] = ()
    """The images that the model receives with `text`."""

    @classmethod
    def from_value(cls, value: object, *, details: ToolDetails | None = None) -> "ToolOutput":
        """Convert a handler's return value. A string is sent as it is, and any other value as JSON."""
        if isinstance(value, ToolOutput):
            return value
        if isinstance(value, str):
            return cls(value, details=details)
        if isinstance(value, DetailedResult):
            details = value.get_details()
        json_value = msgspec.to_builtins(value)
        return cls(msgspec.json.encode(json_value).decode(), value=json_value, details=details)

    @classmethod
    def from_error(cls, message: object) -> "ToolOutput":
        return cls(f"Error: {message}", is_error=True)


class ToolDefinition(Struct, Generic[_ArgumentsT], frozen=True, kw_only=True):
    """A tool's schema and properties. The properties that grant access have no default."""

    spec: ToolSpec
    parse_arguments: Callable[[dict[str, Any]], _ArgumentsT]
    """Converts the call's JSON object to the handler's argument. Raises `Refused` if it is invalid."""
    location: ToolLocation
    capability: Capability
    """The group by which roles allow or deny the tool."""
    is_allowed_when_read_only: bool
    """True if the tool changes nothing, or if it enforces the agent's permissions itself."""
    can_write_user_checkout: bool = False
    """True if the tool may write the user's files whoever calls it, so that an agent in a worktree must not."""
    is_atomic: bool = False
    """True if the effect and the result are committed in one transaction, so that a call is re-run after a crash."""
    is_idempotent: bool = False
    """True if a call whose outcome is unknown can be repeated safely."""
    spawns_agent: bool = False
    waits_for_agents: bool = False
    result_variation: ResultVariation = "stable"
    recovery_hint: str = ""
    """Advice for the model if a crash leaves the outcome of a call unknown."""
    short_description: str | None = None
    """If set, a small model gets this description and only the essential parameters."""
    full_name: str | None = None
    """The name that roles match, if `spec.name` was sanitized or shortened for providers."""
    required_tool: str | None = None
    """Set on a tool that only scripts can call: the name of the tool that the agent must have to use it."""
    is_role_only: bool = False
    """True for a Python tool that only the program's roles that list it get."""

    @property
    def is_python_function(self) -> bool:
        return self.capability == "external" and not self.name.startswith("mcp__")

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def is_collaboration(self) -> bool:
        """True if the tool only coordinates agents or other tools, and gives no access of its own."""
        return self.capability in ("delegate", "message", "script")

    def parse_call(self, arguments_json: str) -> _ArgumentsT:
        """Return the handler's argument. Raises `Refused` if `arguments_json` is invalid."""
        return self.parse_arguments(_parse_json_object(arguments_json))

    def bind(self, handler: Callable[[_ContextT, _ArgumentsT], Awaitable[object]]) -> "Tool[_ContextT]":
        """Return a callable tool. `handler` returns a value for `ToolOutput.from_value`, or raises `Refused`."""
        return Tool(**msgspec.structs.asdict(self), handler=handler)


class Tool(ToolDefinition[Any], Generic[_ContextT], frozen=True, kw_only=True):
    """A definition with the handler that implements it."""

    handler: Callable[[_ContextT, Any], Awaitable[object]]

    async def __call__(self, context: _ContextT, arguments_json: str) -> ToolOutput:
        """Execute one call. An error that the model can fix is returned as output; any other exception propagates."""
        try:
            arguments = self.parse_call(arguments_json)
            return ToolOutput.from_value(await self.handler(context, arguments))
        except (Refused, AgentFailed) as error:
            return ToolOutput.from_error(error)


def define_tool(
    name: str,
    arguments_type: type[_StructT],
    *,
    location: ToolLocation,
    capability: Capability,
    is_allowed_when_read_only: bool,
    is_atomic: bool = False,
    is_idempotent: bool = False,
    spawns_agent: bool = False,
    waits_for_agents: bool = False,
    result_variation: ResultVariation = "stable",
    recovery_hint: str = "",
    short_description: str | None = None,
) -> ToolDefinition[_StructT]:
    """Define a tool whose description, schema and validation are derived from `arguments_type`."""
    schema = dict(_build_arguments_schema(arguments_type))
    description = " ".join(schema.pop("description", "").split())
    return ToolDefinition(
        spec=ToolSpec(name, description, schema),
        parse_arguments=partial(validate_arguments, arguments_type=arguments_type),
        location=location,
        capability=capability,
        is_allowed_when_read_only=is_allowed_when_read_only,
        is_atomic=is_atomic,
        is_idempotent=is_idempotent,
        spawns_agent=spawns_agent,
        waits_for_agents=waits_for_agents,
        result_variation=result_variation,
        recovery_hint=recovery_hint,
        short_description=short_description,
    )


def validate_arguments(raw_arguments: dict[str, Any], arguments_type: type[_StructT]) -> _StructT:
    """Convert `raw_arguments` to `arguments_type`, or raise `Refused` with a list of the parameters.

    Accepts the deviations that models commonly make: null for an absent value, a number for a numeric string and the
    reverse, and 5.0 for 5.
    """
    schema = _build_arguments_schema(arguments_type)
    try:
        return msgspec.convert(normalize_arguments(raw_arguments, schema), arguments_type, strict=False)
    except msgspec.ValidationError as error:
        raise build_usage_error(str(error), schema) from None


def accept_raw_arguments(raw_arguments: dict[str, Any]) -> dict[str, Any]:
    """The `parse_arguments` of a tool whose handler, or whose server, validates the arguments."""
    return raw_arguments


@lru_cache(maxsize=256)
def _build_arguments_schema(arguments_type: type[Struct]) -> dict[str, Any]:
    (schema,), definitions = msgspec.json.schema_components([arguments_type], schema_hook=reject_unsupported_type)
    return simplify_arguments_schema(inline_root_reference(schema, definitions))


def _parse_json_object(arguments_json: str) -> dict[str, Any]:
    """Parse a call's arguments. Blank text and `null` are equivalent to `{}`."""
    if not arguments_json.strip():
        return {}
    try:
        arguments = parse_json(arguments_json)
    except ValueError as error:
        raise Refused(f"The arguments are not valid JSON: {error}. Send one JSON object.") from None
    if arguments is None:
        return {}
    if not isinstance(arguments, dict):
        raise Refused("The arguments must be one JSON object.")
    return arguments
