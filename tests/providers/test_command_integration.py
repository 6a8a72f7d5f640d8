"""The provider settings that take effect only through the `ramet` command and a running team."""

import re

from ramet.testing import call
from tests.providers.fake_http_provider import PROVIDER_BY_WIRE, FakeHttpProvider
from tests.support.script_steps import make_reply_script, spawn_agent, wait_agent
from tests.support.tls import create_tls_context


async def test_exec_trusts_private_certificate_only_with_ssl_cert_file(tmp_path, harness):
    ssl_context, trust_environ = create_tls_context(tmp_path)
    async with FakeHttpProvider(tmp_path, ssl_context) as server:
        harness.cli.environ |= {"OPENAI_BASE_URL": f"{server.url}/v1", "ANTHROPIC_BASE_URL": server.url}
        assert "not trusted" in (await harness.cli.run("exec", "Hi")).stderr
        harness.cli.environ |= trust_environ
        assert (await harness.cli.run("exec", "Hi")).stdout == "Hello\n"


async def test_small_model_reply_ends_at_duplicate_call(harness, wire):
    async def root_script(view):
        yield [call("list_agents") for _ in range(4)]
        assert len(view.request.results) == 1
        yield "done"

    harness.cli.settings = f"providers.{PROVIDER_BY_WIRE[wire]}.small = true"
    await harness.run_and_assert_done({"/root": root_script})


async def test_small_model_task_name_pattern_allows_only_short_valid_names(harness, wire):
    valid_names = ["a", "fix_2", "x" * 40]
    invalid_names = ["x" * 41, "", "Fix", "a/b", "a b"]

    async def root_script(view):
        pattern = view.request.tools["spawn_agent"]["parameters"]["task_name"]["pattern"]
        assert [name for name in valid_names + invalid_names if re.search(pattern, name)] == valid_names
        yield [*map(spawn_agent, valid_names), wait_agent(until="all")]
        yield "done"

    harness.cli.settings = f"providers.{PROVIDER_BY_WIRE[wire]}.small = true"
    child_scripts = {f"/root/{name}": make_reply_script("ok") for name in valid_names}
    await harness.run_and_assert_done({"/root": root_script} | child_scripts)
