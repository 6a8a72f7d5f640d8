"""The `view_image` tool, and the conversion of the images that other tools return."""

from collections.abc import Iterable

from msgspec.structs import replace

from ramet.errors import Refused
from ramet.images.image import Image, fits_in_request
from ramet.images.loading import REQUEST_LIMITS, load_image
from ramet.tools.context import ToolContext
from ramet.tools.definition import ToolArguments, ToolOutput, define_tool


class ViewImageArguments(ToolArguments, frozen=True):
    """Look at an image file."""

    path: str


class ResultImages:
    """Collects the converted images of one tool result, and the reasons for those that it cannot hold."""

    def __init__(self) -> None:
        self._images: list[Image] = []
        self._excess_count = 0
        self._errors: list[str] = []

    def add_images(self, images: Iterable[Image]) -> None:
        for image in images:
            if fits_in_request([*self._images, image]):
                self._images.append(image)
            else:
                self._excess_count += 1

    async def convert_and_add_images(self, images: Iterable[Image], default_name: str) -> None:
        for image in images:
            try:
                self.add_images([await load_image(image.data, image.name or default_name)])
            except Refused as error:
                self._errors.append(f"[{error}]")

    def attach_to_output(self, output: ToolOutput) -> ToolOutput:
        lines = [output.text, *self._errors]
        if self._excess_count:
            lines.append(f"[Images left out: {self._excess_count}. A result holds at most {REQUEST_LIMITS}.]")
        return replace(output, text="\n".join(lines), images=tuple(self._images))


async def convert_output_images(output: ToolOutput, tool_name: str) -> ToolOutput:
    """Convert the images of a Python or MCP tool. The call has had its effect, so an invalid image does not fail it."""
    images = ResultImages()
    await images.convert_and_add_images(output.images, f"the result of {tool_name}")
    return images.attach_to_output(output)


async def _view_image(context: ToolContext, arguments: ViewImageArguments) -> ToolOutput:
    image = await load_image(await context.workspace.resolve_readable_path(arguments.path), arguments.path)
    return ToolOutput(f"Read {image.name}", images=(image,))


VIEW_IMAGE_TOOL = define_tool(
    "view_image",
    ViewImageArguments,
    location="workspace",
    capability="shell",  # Roles grant and deny reading files with the shell.
    is_allowed_when_read_only=True,
    is_idempotent=True,
).bind(_view_image)
