"""Malformed text, unbounded output, and input that exceeds the documented limits."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from ramet.testing import call
from tests.support import error_responses
from tests.support.cli_runner import RAMET_COMMAND
from tests.support.harness import parametrize_wire_formats
from tests.support.model_server import RawStreamResponse, ScriptHandler
from tests.support.script_steps import (
    apply_patch,
    exec_command,
    followup_task,
    make_raw_call,
    send_message,
    spawn_agent,
    wait_agent,
)

UNUSUAL_TEXT = "nul\0 lines\u2028\u2029\x85 escape\x1b[2J emoji\U0001f331 end"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="It needs /proc, or file names that are not UTF-8.")


def get_peak_megabytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


@parametrize_wire_formats
async def test_unusual_text_survives_prompts_mail_answers_and_resume(harness):
    async def root_script(view):
        assert f"{UNUSUAL_TEXT} bad\ufffd" in view.text
        yield [spawn_agent("a", f"{UNUSUAL_TEXT} half\ud800"), wait_agent()]
        assert view.answers == [f"{UNUSUAL_TEXT} half\ufffd bad\ufffd"]
        yield UNUSUAL_TEXT

    async def child_a_script(view):
        assert view.get_mail("NEW_TASK")[0].text == f"{UNUSUAL_TEXT} half\ufffd"
        yield error_responses.make_rewritten_stream(view.request, f"{UNUSUAL_TEXT} half~", rb"~", b"\\udc00 bad\xff")

    result = await harness.run_exec(
        {"/root": root_script, "/root/a": child_a_script}, f"{UNUSUAL_TEXT} bad\udcff", "--json"
    )
    assert result.exit_code == 0, result.stderr
    assert [event["text"] for event in result.events if event["type"] == "turn_ended"][-1] == UNUSUAL_TEXT
    assert not re.search("[\0\x1b\u2028\u2029\x85]", result.stderr + result.stdout)

    async def resumed_root_script(view):
        assert view.answers == [f"{UNUSUAL_TEXT} half\ufffd bad\ufffd"] and "argument\ufffd" in view.text
        yield UNUSUAL_TEXT

    harness.server.handler = ScriptHandler({"/root": resumed_root_script})
    resumed = await harness.cli.run("exec", "resume", "--last", "argument\udcff")
    assert (resumed.exit_code, resumed.stdout, harness.server.failures) == (0, f"{UNUSUAL_TEXT}\n", [])


@parametrize_wire_formats
async def test_malformed_arguments_do_not_end_turn(harness, require_sandbox):
    malformed_calls = [
        make_call(text)
        for text in ("a\0b", "a\ud800b", "a\u2028b", "x" * 5000)
        for make_call in (
            lambda text: exec_command(f"echo {text} > {text}; cat {text}"),
            lambda text: exec_command("true", workdir=text),
            lambda text: call("write_stdin", session_id=1, chars=text),
            lambda text: call(
                "apply_patch", input=f"*** Begin Patch\n*** Add File: {text}.txt\n+{text}\n*** End Patch"
            ),
            lambda text: call("apply_patch", input=f"*** Begin Patch\n*** Delete File: {text}\n*** End Patch"),
            lambda text: exec_command(
                f"cd {text} && apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: f\n+x\n*** End Patch\nEOF"
            ),
            lambda text: spawn_agent(text),
            lambda text: spawn_agent("a", fork_turns=text),
            lambda text: spawn_agent("a", agent_type=text),
            lambda text: send_message(text, text),
            lambda text: call("list_agents", path_prefix=text),
            lambda text: call("list_agents", **{text: text}),
            lambda text: call("exec", code=f"text({json.dumps(text)}); store({json.dumps(text)}, {json.dumps(text)})"),
        )
    ]
    numbers = ("1e999", "NaN", "-1", "9" * 30, "9" * 5000)
    malformed_calls += [
        make_raw_call("exec_command", f'{{"cmd": "true", "max_output_tokens": {number}}}') for number in numbers
    ]
    malformed_calls += [make_raw_call("write_stdin", f'{{"session_id": {number}}}') for number in numbers]
    malformed_calls += [make_raw_call("list_agents", text) for text in ("[" * 100_000, "\0", "null", "[]", '"text"')]
    malformed_calls += [call("a\0b"), call("a\u2028b"), call("x" * 5000), call("")]

    async def root_script(view):
        for tool_call in malformed_calls:
            yield tool_call
            assert view.output.strip()
        yield "done"

    await harness.run_and_assert_done({"/root": root_script})


@linux_only
async def test_unusual_file_names_are_written_reported_and_diffed(harness, require_sandbox):
    names = [os.fsdecode(b"bad\xff.txt"), "line\u2028.txt", "new\nline.txt", "escape\x1b[2J.txt"]
    for name in names:
        (harness.workspace / name).write_text("old\n")

    async def root_script(view):
        yield exec_command("cat *.txt; ls")
        yield [spawn_agent("a"), wait_agent()]
        assert view.answers == ["ok"] and "bad" in view.request.items[-1].text
        yield "done"

    result = await harness.run_and_assert_done(
        {"/root": root_script, "/root/a": [exec_command("sed -i s/old/new/ *.txt"), "ok"]}
    )
    assert {(harness.workspace / name).read_text() for name in names} == {"new\n"}
    diff = await harness.cli.run("diff", "--last")
    assert diff.exit_code == 0 and "\x1b" not in result.stderr + diff.stderr


@linux_only
async def test_non_utf8_directory_works_or_gives_one_line_error(harness):
    harness.cli.workspace = harness.workspace / os.fsdecode(b"caf\xe9")
    harness.cli.workspace.mkdir()
    result = await harness.run_exec({"/root": ["done"]})
    assert result.stdout == "done\n" or (result.exit_code == 2 and "UTF-8" in result.error_line), result.stderr


@linux_only
async def test_unbounded_and_binary_output_is_truncated_in_bounded_memory(harness, require_sandbox):
    async def root_script(view):
        yield exec_command("true")
        before = get_peak_megabytes(harness.process)
        yield [
            exec_command("echo first; head -c 300000000 /dev/zero; echo last", yield_time_ms=100_000),
            exec_command("head -c 1000000 /dev/urandom", yield_time_ms=100_000),
            exec_command("yes", yield_time_ms=250),
            exec_command("yes", yield_time_ms=250, tty=True),
        ]
        assert "first" in view.outputs[0] and "last" in view.outputs[0] and "session ID" in view.outputs[2]
        assert max(map(len, view.outputs)) < 41_000
        yield exec_command("head -c 1000000 /dev/zero | tr '\\0' x", max_output_tokens=10**9, yield_time_ms=100_000)
        assert 150_000 < len(view.output) < 201_000
        assert get_peak_megabytes(harness.process) < before + 50
        yield "done"

    await harness.run_and_assert_done({"/root": root_script})
    assert sum(file.stat().st_size for file in harness.cli.home.rglob("*") if file.is_file()) < 10_000_000


async def test_prompt_is_accepted_up_to_limit_and_refused_above(harness):
    endless_input_command = ("sh", "-c", 'yes | "$@"', "sh", *RAMET_COMMAND)
    refused = await (await harness.cli.start("exec", "-", command=endless_input_command)).wait_for_exit()
    assert refused.exit_code == 2 and "8,000,000" in refused.error_line and not harness.server.request_count

    async def root_script(view):
        assert "x" * 8_000_000 in view.text
        yield "done"

    await harness.run_and_assert_done({"/root": root_script}, "x" * 8_000_000)


async def test_oversized_argument_gives_error_that_names_limit(harness):
    long_text = "x" * 1_000_001
    large_patch = "\n".join(f"*** Add File: {index}\n+x" for index in range(2001))

    async def root_script(view):
        yield [spawn_agent("a", long_text[1:]), wait_agent()]
        assert view.answers == ["ok"]
        limits = [
            ("1,000,000", spawn_agent("b", long_text)),
            ("1,000,000", send_message("a", long_text)),
            ("1,000,000", followup_task("a", long_text)),
            ("1,000,000", call("exec", code=long_text)),
            ("10,000", spawn_agent("b", check="x" * 10_001)),
            ("100,000", spawn_agent("b", output_schema={"description": "x" * 100_001})),
            ("8,000,000", apply_patch(f"*** Add File: big\n+{long_text * 8}")),
            ("2,000", apply_patch(large_patch)),
        ]
        yield [tool_call for _, tool_call in limits]
        for (limit, tool_call), output in zip(limits, view.outputs, strict=True):
            assert output.startswith("Error: ") and limit in output and len(output) < 1000, (
                tool_call.name,
                output[:300],
            )
        yield "done"

    async def child_a_script(view):
        assert view.get_mail("NEW_TASK")[0].text == long_text[1:]
        yield "ok"

    await harness.run_and_assert_done({"/root": root_script, "/root/a": child_a_script})
    assert not list(harness.workspace.iterdir())


@linux_only
async def test_unbounded_reply_fails_only_its_agent_in_bounded_memory(harness):
    megabyte = b"x" * 2**20

    async def root_script(view):
        before = get_peak_megabytes(harness.process)
        yield [spawn_agent("event"), spawn_agent("reply"), wait_agent(until="all")]
        text_by_sender = {mail.sender: mail.text for mail in view.request.mail}
        assert (
            f"{32 << 20:,} bytes" in text_by_sender["/root/event"]
            and f"{256 << 20:,} bytes" in text_by_sender["/root/reply"]
        )
        assert get_peak_megabytes(harness.process) < before + 100
        yield "done"

    event = RawStreamResponse([b"data: ", *[megabyte] * 33], hangs=True)
    reply = RawStreamResponse([b": %b\n\n" % megabyte] * 257, hangs=True)
    await harness.run_and_assert_done({"/root": root_script, "/root/event": [event], "/root/reply": [reply]})
