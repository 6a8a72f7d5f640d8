import asyncio
import json
import subprocess
import sys
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, NotRequired, TypedDict

import jsonschema_rs
import msgspec
import pydantic
import pytest
from pydantic import Field

from ramet import RunContext, SettingsError, Team, read_only, tool
from ramet.conversation.items import ToolCall
from ramet.testing import ScriptedModel, call
from ramet.tools.python.function_tool import build_function_tool


class Refund(pydantic.BaseModel):
    amount: int

    @pydantic.field_validator("amount")
    @classmethod
    def check_amount(cls, amount):
        if amount % 2:
            raise ValueError("amount must be even")
        return amount


@dataclass
class Cat:
    name: str


@dataclass
class Dog:
    name: str
    breed: str


@dataclass(frozen=True)
class Owner:
    """A person with pets."""

    favorite: Cat | Dog
    friends: "list[Owner | Cat]" = field(default_factory=list)
    age: Annotated[int, msgspec.Meta(le=150)] = 30


class Household(TypedDict):
    owner: Owner | None
    visitor: NotRequired[Cat | Dog]


async def test_pydantic_parameters_are_validated_and_defaults_apply():
    async def issue_refunds(refunds: list[Refund], limit: int = Field(10, le=100)):
        return [refunds[0].amount, limit]

    function_tool = build_function_tool(issue_refunds)
    assert function_tool.spec.parameters["properties"]["limit"]["maximum"] == 100
    assert (await function_tool(None, '{"refunds": [{"amount": 2}]}')).text == "[2,10]"
    output = await function_tool(None, '{"refunds": [{"amount": 3}], "limit": 101}')
    assert "amount must be even" in output.text
    assert "less than or equal to 100" in output.text


async def test_bound_argument_is_hidden_and_cannot_be_set():
    async def search(query: str, tenant: str):
        """Search the index.

        Args:
            query: The words
                to find.
            tenant: The customer.
        """
        return f"{tenant} {query}"

    function_tool = build_function_tool(tool(partial(search, tenant="acme"), timeout=600))
    assert (function_tool.name, function_tool.spec.description) == ("search", "Search the index.")
    assert function_tool.spec.parameters["properties"] == {
        "query": {"type": "string", "description": "The words to find."}
    }
    assert (await function_tool(None, '{"query": "x"}')).text == "acme x"
    assert (await function_tool(None, '{"query": "x", "tenant": "other"}')).is_error


async def test_dataclass_union_selects_the_matching_member():
    async def list_types(pets: list[Cat | Dog]):
        return [type(pet).__name__ for pet in pets]

    output = await build_function_tool(list_types)(None, '{"pets": [{"name": "a", "breed": "b"}, {"name": "c"}]}')
    assert output.value == ["Dog", "Cat"]


async def test_dataclass_union_inside_a_record_field_is_decoded():
    households = []

    async def register_household(household: Household):
        households.append(household)

    function_tool = build_function_tool(register_household)
    schema = function_tool.spec.parameters
    assert schema["$defs"]["Owner"]["description"] == "A person with pets."
    friend = {"favorite": {"name": "c"}}
    owner = {"favorite": {"name": "a", "breed": "b"}, "friends": [friend, {"name": "d"}]}
    for value, is_valid in [(owner, True), (None, True), (owner | {"age": 151}, False), ({"favorite": 1}, False)]:
        arguments = {"household": {"owner": value}}
        assert jsonschema_rs.is_valid(schema, arguments) == is_valid
        assert (await function_tool(None, json.dumps(arguments))).is_error != is_valid
    assert households == [{"owner": Owner(Dog("a", "b"), [Owner(Cat("c")), Cat("d")])}, {"owner": None}]


async def test_output_type_can_have_a_dataclass_union_field(open_team):
    async with open_team({"/root": ['{"favorite": {"name": "a", "breed": "b"}}']}) as team:
        assert await team.run("Go.", output_type=Owner) == Owner(Dog("a", "b"))


def test_constraint_that_would_be_dropped_is_refused():
    def issue_refund(refund: Refund, count: Annotated[int, msgspec.Meta(le=3)]): ...

    with pytest.raises(SettingsError, match="needs msgspec"):
        build_function_tool(issue_refund)


async def test_timeout_fails_the_call_and_logs_its_traceback(caplog):
    @tool(timeout=0.001)
    async def block_forever():
        await asyncio.Event().wait()

    assert "timed out" in (await build_function_tool(block_forever)(None, "{}")).text
    assert "Traceback" in caplog.text


async def test_only_approved_calls_run_and_each_has_its_own_context(project, environ):
    contexts = []

    @tool(requires_approval=True)
    async def issue_refund(context: RunContext[str], amount: int):
        contexts.append((context, amount))

    def approve_request(request):
        return "2" in request.subject.arguments

    options = {"directory": project, "environ": environ, "approve": approve_request, "dependencies": "payments"}
    for _ in range(2):
        steps = [call("issue_refund", amount=1), ToolCall("call_x", "issue_refund", '{"amount": 2}'), "done"]
        async with ScriptedModel({"/root": steps}) as model, Team(model, tools=[issue_refund], **options) as team:
            await team.run("Go.")
    summaries = [(context.dependencies, context.agent_path, amount) for context, amount in contexts]
    assert summaries == [("payments", "/root", 2)] * 2
    assert len({context.call_id for context, _ in contexts}) == 2


async def test_invalid_arguments_are_refused_before_approval_is_requested(run_team):
    requests = []

    @tool(requires_approval=True)
    async def issue_refund(refund: Refund): ...

    async def root_script(view):
        yield call("issue_refund", refund={"amount": 3})
        assert "amount must be even" in view.output
        yield "done"

    await run_team({"/root": root_script}, tools=[issue_refund], approve=requests.append)
    assert requests == []


async def test_call_id_is_the_same_after_a_restart(open_team):
    call_ids = []
    is_blocked = asyncio.Event()

    @read_only
    async def get_order(context: RunContext[None], should_block: bool):
        call_ids.append(context.call_id)
        if should_block and not is_blocked.is_set():
            is_blocked.set()
            await asyncio.Event().wait()

    # The second call starts early, and is then unrecorded when the team closes.
    steps = [[call("get_order", should_block=True), call("get_order", should_block=False)]]
    async with open_team({"/root": steps}, tools=[get_order]) as team:
        await team.start("Go.")
        await is_blocked.wait()
    async with open_team({"/root": ["done"]}, tools=[get_order], resume=team.id) as team:
        await team.run()
    assert call_ids[0] != call_ids[1]
    assert call_ids[2:] == [call_ids[1]]


@pytest.mark.slow
async def test_calls_of_scripts_have_distinct_call_ids(run_team):
    call_ids = set()

    async def get_order(context: RunContext[None]):
        call_ids.add(context.call_id)

    script_calls = [call("exec", code="await tools.get_order({}); await tools.get_order({})") for _ in range(2)]
    await run_team({"/root": [script_calls, "done"]}, tools=[get_order])
    assert len(call_ids) == 4


PLAIN_PROGRAM = """
import sys
from dataclasses import dataclass
from ramet import Role, Team
from ramet.testing import ScriptedModel, call

@dataclass
class Order:
    id: int

def get_order(order: Order) -> Order:
    return order

model = ScriptedModel({"/root": [call("get_order", order={"id": 1}), '{"id": 1}']})
print(Team(model, root=Role("clerk", tools=[get_order])).run_sync("Go.", output_type=Order))
print(model.requests[-1].items[-1].text, "pydantic" in sys.modules)
"""


@pytest.mark.slow
def test_plain_tools_do_not_import_pydantic(environ):
    output = subprocess.check_output([sys.executable, "-c", PLAIN_PROGRAM], env=environ, text=True)
    assert output == 'Order(id=1)\n{"id":1} False\n'


async def test_output_validator_error_goes_back_to_the_model(open_team):
    async def repairing_script(view):
        yield '[{"amount": 3}]'
        assert "amount must be even" in view.text
        yield '[{"amount": 4}]'

    async with open_team({"/root": repairing_script, "/root/*": repairing_script}) as team:
        assert await team.run("Go.", output_type=list[Refund]) == [Refund(amount=4)]
        assert await team.ask("Go.", output_type=list[Refund | Cat]) == [Refund(amount=4)]
