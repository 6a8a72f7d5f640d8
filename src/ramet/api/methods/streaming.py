"""The method of `Team` that runs it and observes it at the same time."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from ramet.api.methods.events import EventMethods
from ramet.api.methods.user import UserMethods
from ramet.api.run_stream import RunStream
from ramet.images.image import ImageSource

if TYPE_CHECKING:
    from typing_extensions import TypeForm

_Output = TypeVar("_Output")


class StreamingMethods(UserMethods, EventMethods):
    """`stream`."""

    @overload
    def stream(
        self, prompt: str | None = None, *, images: Iterable[ImageSource] = (), check: str | None = None
    ) -> RunStream[str]: ...
    @overload
    def stream(
        self,
        prompt: str | None = None,
        *,
        images: Iterable[ImageSource] = (),
        output_type: "TypeForm[_Output]",
        check: str | None = None,
    ) -> RunStream[_Output]: ...
    def stream(self, prompt: str | None = None, **options: Any) -> RunStream[Any]:
        """As `run`, but yield each `Delta` and each new `Event` of every agent, in order.

        The run starts with the iteration, and its errors are raised after the last item. Leaving the loop early does
        not stop the team: call `stop` for that, or `stream` without a prompt to follow it again.

        Example:
            ```python
            stream = team.stream("Explain the bug.")
            async for item in stream:
                if isinstance(item, Delta) and item.kind == "text":
                    print(item.text, end="")
            answer = stream.output
            ```
        """
        return RunStream(partial(self.run, prompt, **options), self.subscribe)
