"""Attaches images to the messages of the user, and of a program that acts as the root."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from ramet.conversation.items import Attachment
from ramet.errors import Refused
from ramet.events.types import Notice
from ramet.images.image import Image, ImageSource, fits_in_request, get_media_type
from ramet.images.loading import REQUEST_LIMITS, load_image, load_images
from ramet.images.mentions import find_mentioned_files, has_image_suffix
from ramet.providers.router import ModelRouter
from ramet.store.team_store import TeamStore
from ramet.team.operations.spec_builder import AgentSpecBuilder
from ramet.team.state.agent import Agent
from ramet.team.state.agent_registry import AgentRegistry
from ramet.team.state.event_log import EventLog
from ramet.workspace.workspace import Workspace


class MessageImages:
    """A message can quote untrusted text, so a file that it mentions is attached only if the root may read it."""

    def __init__(
        self,
        store: TeamStore,
        event_log: EventLog,
        agents: AgentRegistry,
        workspace: Workspace,
        models: ModelRouter,
        spec_builder: AgentSpecBuilder,
    ) -> None:
        self._store = store
        self._event_log = event_log
        self._agents = agents
        self._workspace = workspace
        self._models = models
        self._spec_builder = spec_builder

    async def store_images(
        self, text: object, sources: Iterable[ImageSource], recipient: Agent | None = None, role_name: str | None = None
    ) -> tuple[Attachment, ...]:
        """Store `sources` and the image files that `text` mentions. It suspends only if there may be any.

        Without `recipient`, the message is the task of a new child of the root, with the role `role_name`.
        Mentions are ignored for an agent without a workspace, whose prompts can come from the users of a service.
        An invalid source raises `SettingsError`. A mentioned file that cannot be attached causes a notice.
        """
        images = await load_images(sources)
        if isinstance(text, str) and has_image_suffix(text) and self._has_workspace(recipient, role_name):
            await self._append_mentioned_images(text, images)
        if images and recipient and not self._models.get_model_info(recipient.spec.model).has_vision:
            self._emit_notice(f"{recipient.spec.model} does not accept images, so it receives only their names.")
        return tuple(self._store.save_attachment(image.data, get_media_type(image), image.name) for image in images)

    def _has_workspace(self, recipient: Agent | None, role_name: str | None) -> bool:
        if recipient:
            return recipient.spec.has_workspace
        root_spec = self._agents.root.spec
        grants = self._spec_builder.select_role(root_spec, role_name or None, is_full_fork=False).grants
        return root_spec.has_workspace and (grants is None or grants.has_workspace)

    async def _append_mentioned_images(self, text: str, images: list[Image]) -> None:
        root = self._agents.root.spec
        policy = self._workspace.get_agent_workspace(root.path, Path(root.directory), root.permissions).policy
        for path in await asyncio.to_thread(find_mentioned_files, text, policy.directory):
            try:
                image = await load_image(policy.check_read(path), str(path))
            except Refused as error:
                self._emit_notice(f"An image was not attached. {error}")
                continue
            if not fits_in_request([*images, image]):
                self._emit_notice(f"{image.name} was not attached: a message holds at most {REQUEST_LIMITS}.")
            elif all(image.data != other_image.data for other_image in images):
                images.append(image)

    def _emit_notice(self, text: str) -> None:
        self._event_log.emit_event(Notice(text=text))
