"""The `Provider` for a model behind an HTTP API: joins a wire format to an `HttpClient`."""

import logging
from importlib import import_module

from msgspec.structs import replace

from ramet.providers.error_classification import ReasoningWithToolsError, StaleConnectionError, StaleReasoningError
from ramet.providers.http.client import HttpClient
from ramet.providers.presets import ProviderProfile
from ramet.providers.protocol import Completion, ProgressCallback, ProviderError, Request
from ramet.providers.wire_formats.request_encoder import RequestEncoder
from ramet.providers.wire_formats.response_decoder import ResponseDecoder
from ramet.settings.providers import Wire
from ramet.settings.schema import Effort

logger = logging.getLogger(__name__)


class HttpProvider:
    """Sends the requests for one `model` through `client`, in the wire format of `profile`."""

    def __init__(self, client: HttpClient, model: str, profile: ProviderProfile) -> None:
        encoder_class, decoder_class = _load_wire_format(profile.wire)
        self._client = client
        self._encoder = encoder_class(model, profile)
        self._decoder_class = decoder_class
        self._can_disable_reasoning = "none" in profile.efforts
        self._default_effort: Effort | None = None

    async def stream(self, request: Request, listener: ProgressCallback) -> Completion:
        """Make one attempt, which resends the request immediately after a recoverable error, once per error type.

        A change that recovery makes to the request also applies to later requests.
        """
        recovered_error_types: set[type[ProviderError]] = set()
        while True:
            try:
                return await self._send_request(request, listener)
            except (StaleConnectionError, StaleReasoningError, ReasoningWithToolsError) as error:
                if type(error) in recovered_error_types:
                    raise
                recovered_error_types.add(type(error))
                if isinstance(error, StaleReasoningError):
                    self._encoder.drop_reasoning(request.items)
                elif isinstance(error, ReasoningWithToolsError):
                    if request.effort or not self._can_disable_reasoning:
                        raise
                    self._default_effort = "none"
                logger.debug("Resending the request for %s after %s", request.agent, type(error).__name__)

    async def _send_request(self, request: Request, listener: ProgressCallback) -> Completion:
        body_chunks = self._encoder.encode_request(replace(request, effort=request.effort or self._default_effort))
        decoder = self._decoder_class(self._encoder, request, listener)
        return await self._client.send_request(request.agent, body_chunks, decoder, listener)


def _load_wire_format(wire: Wire) -> tuple[type[RequestEncoder], type[ResponseDecoder]]:
    """Import `wire_formats.<wire>` on demand, because most runs use only one wire format."""
    module = import_module(f"ramet.providers.wire_formats.{wire}")
    return getattr(module, f"{wire.title()}Encoder"), getattr(module, f"{wire.title()}Decoder")
