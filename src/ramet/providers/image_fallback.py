"""Recovers from a provider's rejection of images, which would otherwise fail every later request of the agent."""

from msgspec.structs import replace

from ramet.conversation.attachments import list_attachments, omit_images
from ramet.providers.error_classification import ImageRejectedError
from ramet.providers.protocol import Completion, ProgressCallback, Provider, Request
from ramet.text.truncation import truncate_to_line

_MAX_REASON_CHARS = 200


class ImageFallbackProvider:
    """Wraps the provider of one model. After a rejection, it replaces the images with the provider's message."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._reason_by_digest: dict[str, str] = {}
        self._accepted_digests: set[str] = set()

    async def stream(self, request: Request, listener: ProgressCallback) -> Completion:
        """The error does not identify an image, so those that were never accepted are omitted first, and then all."""
        if not request.attachment_data:
            return await self._provider.stream(request, listener)
        while True:
            items = omit_images(request.items, lambda attachment: self._reason_by_digest.get(attachment.digest))
            digests = {attachment.digest for attachment in list_attachments(items)}
            try:
                completion = await self._provider.stream(replace(request, items=tuple(items)), listener)
            except ImageRejectedError as error:
                if not digests:
                    raise
                reason = f"the provider rejected it ({truncate_to_line(str(error), _MAX_REASON_CHARS)})"
                self._reason_by_digest |= dict.fromkeys(digests - self._accepted_digests or digests, reason)
            else:
                self._accepted_digests |= digests
                return completion
