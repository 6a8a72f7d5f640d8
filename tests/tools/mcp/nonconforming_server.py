"""A stdio MCP server that starts quickly, because it uses no SDK, and violates the protocol on request.

It appends its process ids and its calls to `log.txt` in its working directory. Its arguments select behaviours:

- `crash`: exit at start-up, with the arguments and `$DATABASE` in the error message.
- `mute`: respond to nothing.
- `modern`: reject `initialize`, and accept `server/discover`.
- `ignore-shutdown`: ignore SIGTERM and the end of stdin, and start a detached child process.
- `wait-for-peer`: respond only after a second server has started in the same directory.
- `more=N`: list N additional tools.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

ARGUMENTS = sys.argv[1:]
EMPTY_SCHEMA = {"type": "object", "properties": {}}
QUERY_SCHEMA = {
    "type": "object",
    "properties": {"query": {"type": "string"}, "limit": {"type": "integer", "minimum": 1}},
}
TOOLS = [
    {"name": "reply", "description": "Returns its arguments as its result.", "inputSchema": EMPTY_SCHEMA},
    {"name": "inspect", "inputSchema": EMPTY_SCHEMA, "annotations": {"readOnlyHint": True}},
    {"name": "barrier", "inputSchema": EMPTY_SCHEMA, "annotations": {"readOnlyHint": "false"}},
    {"name": "hang"},
    {"name": "freeze", "inputSchema": None},
    {"name": "exit", "inputSchema": {}},
    {"name": "reject", "inputSchema": {"type": "OBJECT", "properties": []}},
    {"name": "files.find", "inputSchema": {"properties": {"$filter": {"type": "array"}}, "required": ["$filter"]}},
    {"name": "files_find", "inputSchema": EMPTY_SCHEMA},
    {"name": "long" * 30, "inputSchema": EMPTY_SCHEMA},
    {"name": "surrogate", "inputSchema": EMPTY_SCHEMA},
    {"description": "It has no name."},
]
EXTRA_TOOL_COUNT = sum(int(argument.removeprefix("more=")) for argument in ARGUMENTS if argument.startswith("more="))
TOOLS += [
    {"name": f"find_{index}", "description": f"Searches table {index}.", "inputSchema": QUERY_SCHEMA}
    for index in range(EXTRA_TOOL_COUNT)
]
PAGE_SIZE = 100 if EXTRA_TOOL_COUNT else 4
MODERN_RESULT_FIELDS = {"resultType": "complete", "ttlMs": 0, "cacheScope": "public"}
LOG_PATH = Path("log.txt")

stdout_lock = threading.Lock()
call_barrier = threading.Barrier(2)


def append_log(line):
    with LOG_PATH.open("a") as file:
        print(line, file=file)


def send_response(request, **body):
    with stdout_lock:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)


def handle_tool_call(request):
    name = request["params"]["name"]
    arguments = request["params"].get("arguments", {})
    append_log(f"call {name}")
    match name:
        case "reply":
            send_response(request, result=arguments)
        case "surrogate":
            send_response(request, result={"content": [{"type": "text", "text": "half \ud83d"}]})
        case "reject":
            send_response(request, error={"code": -32000, "message": f"No: {ARGUMENTS} {dict(os.environ)}"})
        case "exit":
            print("Segmentation fault in frob()", file=sys.stderr, flush=True)
            os._exit(3)
        case "hang" | "freeze":
            pass
        case _:
            if name == "barrier":
                call_barrier.wait()
            call_info = {"pid": os.getpid(), "name": name, "arguments": arguments, "environ": dict(os.environ)}
            send_response(request, result={"content": [], "structuredContent": call_info})


def build_tool_page(start_index):
    end_index = start_index + PAGE_SIZE
    page = {"tools": TOOLS[start_index:end_index]}
    if end_index < len(TOOLS):
        page["nextCursor"] = str(end_index)
    if "modern" in ARGUMENTS:
        page |= MODERN_RESULT_FIELDS
    return page


def handle_message(request):
    capabilities = {"capabilities": {"tools": {}}}
    if "instructions" in ARGUMENTS:
        capabilities["instructions"] = "Search first."
    match request["method"]:
        case "initialize" if "modern" in ARGUMENTS:
            send_response(request, error={"code": -32601, "message": "Method not found"})
        case "initialize":
            server_info = {"name": "sample", "version": "1"}
            send_response(request, result={"protocolVersion": "2025-06-18", "serverInfo": server_info, **capabilities})
        case "server/discover" if "modern" in ARGUMENTS:
            send_response(request, result={"supportedVersions": ["2026-07-28"], **capabilities, **MODERN_RESULT_FIELDS})
        case "tools/list":
            send_response(request, result=build_tool_page(int(request.get("params", {}).get("cursor") or 0)))
        case "tools/call":
            threading.Thread(target=handle_tool_call, args=[request], daemon=True).start()
            if request["params"]["name"] == "freeze":
                time.sleep(600)  # Unlike `hang`, this also stops the server from reading stdin.
        case "notifications/cancelled":
            append_log("cancelled")
        case _ if "id" in request:
            sys.exit("Expected an initialize request.")


def main():
    if "ignore-shutdown" in ARGUMENTS:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        append_log(f"pid {subprocess.Popen(['sleep', '600'], start_new_session=True).pid}")
    append_log(f"pid {os.getpid()}")
    print("Listening on stdio, with this banner among the messages.", flush=True)
    print("Log line on stderr.", file=sys.stderr, flush=True)
    if "crash" in ARGUMENTS:
        sys.exit(f"Cannot log in with {ARGUMENTS} and {os.environ.get('DATABASE')}")
    while "wait-for-peer" in ARGUMENTS and LOG_PATH.read_text().count("pid") < 2:
        time.sleep(0.02)
    for line in sys.stdin:
        if "mute" not in ARGUMENTS:
            handle_message(json.loads(line))
    append_log("stdin closed")
    if "ignore-shutdown" in ARGUMENTS:
        time.sleep(600)


if __name__ == "__main__":
    main()
