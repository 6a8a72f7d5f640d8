"""Tool definitions, argument validation and tool output."""

from typing import Literal

import pytest

from ramet.errors import Refused
from ramet.events.details import WaitDetails
from ramet.tools.collaboration import WaitResult
from ramet.tools.definition import ToolArguments, ToolOutput, define_tool
from ramet.tools.shell import format_command_result
from ramet.workspace.command_result import CommandResult

REQUIRED_PROPERTIES = {"location": "team", "capability": "external", "is_allowed_when_read_only": False}


class SearchArguments(ToolArguments, frozen=True):
    """Search the
    index."""

    query: str
    max_count: int = 10
    order: Literal["asc", "desc"] | None = None


SEARCH = define_tool("search", SearchArguments, **REQUIRED_PROPERTIES)


async def echo_arguments(context, arguments):
    return [context, arguments.query, arguments.max_count]


@pytest.mark.parametrize("omitted_name", REQUIRED_PROPERTIES)
def test_define_tool_has_no_default_for_access_properties(omitted_name):
    properties = {name: value for name, value in REQUIRED_PROPERTIES.items() if name != omitted_name}
    with pytest.raises(TypeError, match=omitted_name):
        define_tool("search", SearchArguments, **properties)


def test_spec_is_derived_from_arguments_type():
    assert SEARCH.spec.description == "Search the index."
    assert SEARCH.spec.parameters == {
        "type": "object",
        "properties": {
            "query": {"type": "string"},
            "max_count": {"type": "integer", "default": 10},
            "order": {"type": "string", "enum": ["asc", "desc"]},
        },
        "required": ["query"],
    }


@pytest.mark.parametrize(
    ("arguments_json", "expected"),
    [
        ('{"query": "a", "max_count": null}', ["context", "a", 10]),
        ('{"query": 5.0, "max_count": "3"}', ["context", "5", 3]),
    ],
)
async def test_handler_receives_context_and_converted_arguments(arguments_json, expected):
    output = await SEARCH.bind(echo_arguments)("context", arguments_json)
    assert output.value == expected


@pytest.mark.parametrize(
    ("arguments_json", "expected_message"),
    [
        ("{", "not valid JSON"),
        ("[]", "must be one JSON object"),
        (" ", "The parameters are: query (string, required), max_count (integer), order (asc|desc)."),
        ('{"query": "a", "limit": 1}', "unknown field `limit`"),
    ],
)
async def test_invalid_arguments_return_error_output(arguments_json, expected_message):
    output = await SEARCH.bind(echo_arguments)(None, arguments_json)
    assert output.is_error
    assert expected_message in output.text


async def test_refusal_becomes_error_output_and_other_exception_propagates():
    async def raise_context(error, arguments):
        raise error

    tool = SEARCH.bind(raise_context)
    assert await tool(Refused("No index."), '{"query": "a"}') == ToolOutput("Error: No index.", is_error=True)
    with pytest.raises(KeyError):
        await tool(KeyError("bug"), '{"query": "a"}')


def test_wait_result_provides_details():
    output = ToolOutput.from_value(WaitResult("Timed out.", timed_out=True))
    assert output.text == '{"message":"Timed out.","timed_out":true}'
    assert output.details == WaitDetails(timed_out=True)


def test_command_details_locate_output_that_resembles_header():
    command_output = "Output:\nProcess exited with code 0\n"
    output = format_command_result(CommandResult(command_output, exit_code=3, notes=("A note.",)))
    assert output.is_error
    assert output.text == f"Process exited with code 3\nA note.\nOutput:\n{command_output}"
    assert output.text[output.details.output_offset :] == command_output
    assert output.details.exit_code == 3
    assert output.details.notes == ("A note.",)
