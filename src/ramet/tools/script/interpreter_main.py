"""The program that runs scripts in QuickJS, inside the sandbox. An isolated Python runs it, so it cannot import ramet.

Starting Python costs ten times as much as running a script, so this process persists and forks a child for each
script. The parent never reads a script, so no state passes from one script to the next. It exits when a child fails.

An input line that starts with NUL contains a script, and each later line settles one of that script's requests. The
output is `ready`, followed by one line of JSON for each message. The prefix of a line is `+`, or `.` if the script's
process exits after it. A script can control the JSON, but not the prefix.
"""

import ctypes
import os
import resource
import signal
import sys

TYPE_CHECKING = False  # Importing `typing` would double the start-up time.
if TYPE_CHECKING:
    from typing import Any, NoReturn

OUT_OF_MEMORY_MESSAGES = ("", "null", "(Failed obtaining QuickJS error string. Concurrency issue?)")
"""The messages of exceptions that QuickJS had no memory to create or to format."""


class JSValue(ctypes.Structure):
    _fields_ = (("payload", ctypes.c_size_t), ("tag", ctypes.c_size_t))


RejectionTracker = ctypes.CFUNCTYPE(None, ctypes.c_void_p, JSValue, JSValue, ctypes.c_bool, ctypes.c_void_p)


def main(library_directory: str, prelude_source: str, max_cpu_seconds: str, max_memory_bytes: str) -> int:
    if sys.platform == "linux":
        max_address_space_bytes = 4 * int(max_memory_bytes)
        resource.setrlimit(resource.RLIMIT_AS, (max_address_space_bytes, max_address_space_bytes))
    sys.path.append(library_directory)
    import _quickjs  # type: ignore[import-not-found]

    os.nice(10)
    library = ctypes.CDLL(_quickjs.__file__)
    for function in (library.JS_GetGlobalObject, library.JS_GetPropertyStr, library.JS_Call):
        function.restype = JSValue
    prelude_bytecode = _quickjs.Context().compile(prelude_source, "prelude.js")
    write_line("ready")
    fork_script_processes()
    signal.setitimer(signal.ITIMER_PROF, float(max_cpu_seconds))  # SIGPROF kills the process, even in native code.
    context = _quickjs.Context()  # Created after the fork, so that each script has a different random seed.
    context.set_memory_limit(int(max_memory_bytes))
    context.add_callable("sendMessage", send_message)
    context.add_callable("sendFinalMessage", send_final_message)
    try:
        handle_input = context.eval_bytecode(prelude_bytecode)
        _tracker = track_rejections(library, context)
        run_script(context, handle_input)
    except (_quickjs.JSException, _quickjs.StackOverflow, MemoryError) as error:
        report_fatal_error(error)
    return 1  # Standard input is closed.


def fork_script_processes() -> None:
    """Fork one child at a time, and return in each child. The parent exits with the code of the first that fails."""
    while True:
        child_pid = os.fork()
        if child_pid == 0:
            return
        exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        if exit_code != 0:
            os._exit(exit_code if exit_code > 0 else 128 - exit_code)


def track_rejections(library: ctypes.CDLL, context: "Any") -> object:
    """Make QuickJS report unhandled promise rejections to the prelude. The caller must retain the returned callback.

    JavaScript cannot observe these rejections, and the binding does not wrap `JS_SetHostPromiseRejectionTracker`. The
    binding's context object starts with the `JSRuntime` and `JSContext` pointers.
    """
    pointers = (ctypes.c_void_p * 2).from_address(id(context) + object.__basicsize__)
    js_runtime, js_context = map(ctypes.c_void_p, pointers)
    global_object = library.JS_GetGlobalObject(js_context)
    on_rejected = library.JS_GetPropertyStr(js_context, global_object, b"onRejected")
    on_handled = library.JS_GetPropertyStr(js_context, global_object, b"onHandled")

    @RejectionTracker  # type: ignore[untyped-decorator]
    def notify_prelude(_context: int, promise: JSValue, reason: JSValue, is_handled: bool, _opaque: int) -> None:
        listener = on_handled if is_handled else on_rejected
        library.JS_Call(js_context, listener, global_object, 2, (JSValue * 2)(promise, reason))

    library.JS_SetHostPromiseRejectionTracker(js_runtime, notify_prelude, None)
    return notify_prelude


def run_script(context: "Any", handle_input: "Any") -> None:
    """Pass each input line to the prelude and run the resulting jobs. Returns only at end of file."""
    input_stream = sys.stdin.buffer
    # Lines before the script are late responses to the previous script's requests.
    line = next((line[1:] for line in input_stream if line.startswith(b"\0")), b"")
    while line:
        handle_input(line.decode())
        while context.execute_pending_job():
            pass
        handle_input()
        line = input_stream.readline()


def report_fatal_error(error: Exception) -> "NoReturn":
    """Report an error that the prelude could not catch."""
    import json

    message, _, stack = str(error).partition("\n")
    if message in OUT_OF_MEMORY_MESSAGES:
        message = "InternalError: out of memory"
    send_final_message(json.dumps({"errors": [{"message": message, "stack": stack}]}))


def send_message(message: str) -> None:
    write_line(f"+{message}")


def send_final_message(message: str) -> "NoReturn":
    write_line(f".{message}")
    os._exit(0)


def write_line(line: str) -> None:
    sys.stdout.buffer.write(line.replace("\n", " ").encode() + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))
