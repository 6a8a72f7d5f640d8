"""The transfer of model requests from `RemoteMethods` to `RemoteTurnService` as deltas."""

from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import msgspec
import pytest

pytest.importorskip("temporalio", reason="the cluster extra is not installed")

from ramet.agent.turn_service import PreparedRequest
from ramet.cluster.remote_methods import RemoteMethods
from ramet.cluster.remote_service import RemoteTurnService
from ramet.conversation.items import Attachment, PromptPrefix, UserMessage
from ramet.providers.protocol import Request
from ramet.workspace.command_result import ShellStatus


class DirectRpcClient:
    """Executes calls on `remote_methods` without Temporal, and records their results."""

    def __init__(self, remote_methods):
        self.results = []
        self._remote_methods = remote_methods

    async def send_calls(self, calls):
        results = await self._remote_methods.execute_calls(calls, is_retry=False)
        self.results += results
        return [msgspec.Raw(msgspec.json.encode(result)) for result in results]


def build_request(items):
    digests = [attachment.digest for item in items for attachment in item.attachments]
    return Request(
        agent="/root/a",
        model="custom:model",
        prompt_prefix=PromptPrefix("System prompt.", ()),
        items=tuple(items),
        attachment_data={digest: digest.encode() for digest in digests},
    )


async def test_items_prefix_and_attachments_are_sent_once_and_rebuilt_on_worker():
    items = [UserMessage(name, attachments=(Attachment(name, "image/png"),)) for name in ("first", "second")]
    requests = [build_request(items[:1]), build_request(items)]
    local_service = Mock()
    local_service.agent.state.running_commands = []
    local_service.prepare_request = AsyncMock(side_effect=[PreparedRequest(request, 1, False) for request in requests])
    runtime = SimpleNamespace(event_log=SimpleNamespace(wait_for_commit=AsyncMock()))
    rpc_client = DirectRpcClient(RemoteMethods(runtime, local_service))
    workspace = SimpleNamespace(get_shell_status=lambda agent_path: ShellStatus())
    remote_service = RemoteTurnService("/root/a", rpc_client, replica=None, workspace=workspace)

    for expected_request in requests:
        request = (await remote_service.prepare_request()).request
        assert msgspec.json.encode(request) == msgspec.json.encode(expected_request)

    transferred_request = rpc_client.results[1].prepared_request.request
    assert list(transferred_request.items) == items[1:]
    assert transferred_request.prompt_prefix == PromptPrefix("", ())
    assert transferred_request.attachment_data == {"second": b"second"}
