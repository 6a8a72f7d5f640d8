"""Recognizes a tool call that a model wrote as text, because its server did not parse the model's call syntax."""

import re

_TAGGED_CALL_START_PATTERN = r"(?m)^[ \t]*(<tool_call>|<function=[\w.-]+>|<(\w+:)?invoke name=)"
_TAGGED_CALL_END_PATTERN = r"(</(\w+:)?(tool_call|function|function_calls|invoke)>|\})\Z"
_TOKEN_CALL_PATTERN = r"(?m)^[ \t]*(\[TOOL_CALLS\]|<\|(python_tag|tool_calls?_(section_)?begin)\|>)"


def is_text_tool_call(text: str) -> bool:
    """Return whether `text` ends with a call. An example in a code fence, or one that prose follows, is not a call."""
    final_section = text.rpartition("```")[2].rstrip()
    if "<" not in final_section and "[TOOL_CALLS]" not in final_section:
        return False
    if re.search(_TOKEN_CALL_PATTERN, final_section):
        return True
    has_start = re.search(_TAGGED_CALL_START_PATTERN, final_section)
    return bool(has_start and re.search(_TAGGED_CALL_END_PATTERN, final_section))
