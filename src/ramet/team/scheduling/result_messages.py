"""The mail and the event that report the end of a sub-agent's turn."""

from ramet.conversation.items import Mail, Note
from ramet.events.agent_spec import Status
from ramet.events.types import SubAgentActivity
from ramet.store.records import ToolSet
from ramet.team.state.agent import Agent
from ramet.text.encoding import encode_json_line
from ramet.tools.collaboration import format_agent_status


def build_result_message(sender: Agent, recipient: Agent, status: Status, text: str, tool_set: ToolSet) -> Mail | Note:
    """Return the item that carries the answer or the error `text`, in the format of `tool_set`."""
    if tool_set == "v1":
        payload = encode_json_line({"agent_path": sender.spec.thread_id, "status": format_agent_status(status, text)})
        payload = payload.replace("<", "\\u003c")  # Prevents an answer from closing the tag.
        return Note(f"<subagent_notification>\n{payload}\n</subagent_notification>", "notification")
    if status == "errored":
        text = f"Agent errored: {text}\n\nIts task is not done. followup_task can restart it."
    return Mail("FINAL_ANSWER", sender.path, recipient.path, text)


def build_result_event(agent: Agent) -> SubAgentActivity:
    """Return the `sub_agent_activity` event for the turn of `agent` that has just ended."""
    status = agent.state.status
    if status == "completed" or status == "interrupted":
        return SubAgentActivity(agent=agent.path, kind=status, thread_id=agent.spec.thread_id)
    return SubAgentActivity(agent=agent.path, kind="failed", thread_id=agent.spec.thread_id)
