"""Failed and malformed responses, as each wire format carries them."""

import re

from tests.support.model_server import HttpErrorResponse, RawStreamResponse
from tests.support.wire_formats import render_response

_CLOSING_EVENT_COUNTS = {"responses": 1, "chat": 3, "messages": 2}
_ERROR_EVENTS = {
    "responses": b'event: error\ndata: {"type":"error","code":"server_error","message":"Try again."}\n\n',
    "chat": b'data: {"error":{"type":"server_error","message":"Try again."}}\n\n',
    "messages": b'event: error\ndata: {"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}\n\n',
}
_OUTPUT_LIMIT_SUBSTITUTIONS = {
    "responses": (rb"response\.completed", b"response.incomplete"),
    "chat": (rb'"finish_reason":"\w+"', b'"finish_reason":"length"'),
    "messages": (rb'"stop_reason":"\w+"', b'"stop_reason":"max_tokens"'),
}


def make_unfinished_stream(request, reply, *, hangs=False):
    """Return a stream in which every item of `reply` is complete, but the closing events are missing."""
    return RawStreamResponse(render_response(request, reply)[: -_CLOSING_EVENT_COUNTS[request.wire]], hangs)


def make_error_stream(request, reply):
    return RawStreamResponse([*make_unfinished_stream(request, reply).chunks, _ERROR_EVENTS[request.wire]])


def make_output_limit_stream(request, reply):
    """Return a stream that reports that `reply` reached the model's output limit."""
    return make_rewritten_stream(request, reply, *_OUTPUT_LIMIT_SUBSTITUTIONS[request.wire])


def make_rewritten_stream(request, reply, pattern, replacement):
    chunks = render_response(request, reply)
    return RawStreamResponse([re.sub(pattern, lambda _: replacement, chunk) for chunk in chunks])


def make_context_overflow_error(request, window):
    """Return the vendor's error for a request that is too long. That of the Responses API omits `window`."""
    messages = {
        "responses": "Your input exceeds the context window of this model.",
        "chat": f"This model's maximum context length is {window} tokens. Your messages have {request.tokens} tokens.",
        "messages": f"prompt is too long: {request.tokens} tokens > {window} maximum",
    }
    code = {} if request.wire == "messages" else {"code": "context_length_exceeded"}
    return HttpErrorResponse(400, error={"message": messages[request.wire], **code})
