"""Return values of Python tools, as the model receives them."""

import json
import subprocess
import sys
from collections import deque
from dataclasses import dataclass
from datetime import date
from pathlib import PurePosixPath

import msgspec
import pydantic
import pydantic.v1
import pytest

from ramet.tools.python.function_tool import build_function_tool


class Account(pydantic.BaseModel):
    name: str = "ada"
    password: str = pydantic.Field("hunter2", exclude=True)


class AccountV1(pydantic.v1.BaseModel):
    name: str = "ada"
    password: str = pydantic.v1.Field("hunter2", exclude=True)


@pydantic.dataclasses.dataclass
class AccountDataclass:
    name: str = "ada"
    password: str = pydantic.Field("hunter2", exclude=True)


@dataclass(frozen=True, slots=True)
class Page:
    first: object


class Envelope(msgspec.Struct, frozen=True, rename="camel"):
    first_item: object


async def call_tool_returning(value):
    async def get_value():
        return value

    return await build_function_tool(get_value)(None, "{}")


@pytest.mark.parametrize("account", [Account(), AccountV1(), AccountDataclass()], ids=["model", "v1", "dataclass"])
async def test_pydantic_result_is_json_without_excluded_fields(account):
    expected = {"name": "ada"}
    output = await call_tool_returning(account)
    assert output.text == '{"name":"ada"}'
    assert output.value == expected

    page = Page(account)
    output = await call_tool_returning({"list": [(account,)], "page": page, "queue": deque([Envelope(account)])})
    assert json.loads(output.text) == {
        "list": [[expected]],
        "page": {"first": expected},
        "queue": [{"firstItem": expected}],
    }
    assert page.first is account


async def test_pydantic_result_uses_json_form_of_its_fields():
    class Login(pydantic.BaseModel):
        token: pydantic.SecretStr
        day: date

    output = await call_tool_returning(Login(token="hunter2", day=date(2026, 1, 2)))
    assert output.value == {"token": "**********", "day": "2026-01-02"}


async def test_value_without_json_form_becomes_string():
    assert (await call_tool_returning({"path": PurePosixPath("/a")})).text == '{"path":"/a"}'


def test_serialization_does_not_import_pydantic():
    code = (
        "import sys; from ramet.tools.result_serialization import serialize_result; "
        "serialize_result([object()], []); sys.exit('pydantic' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
