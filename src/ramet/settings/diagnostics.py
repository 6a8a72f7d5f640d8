"""Collects the notices that loading the configuration produces."""

from ramet.text.encoding import escape_unprintable


class Diagnostics:
    """Printable, single-line notices in order of first occurrence, without duplicates."""

    def __init__(self) -> None:
        self.notices: list[str] = []
        self.untrusted_items: dict[str, str] = {}
        """Maps each notice that trusting the project would resolve to a description of the ignored item."""
        self._seen_notices: set[str] = set()

    def add_notice(self, notice: str) -> None:
        notice = escape_unprintable(notice)
        if notice not in self._seen_notices:
            self._seen_notices.add(notice)
            self.notices.append(notice)

    def add_untrusted_item(self, description: str) -> None:
        """Report something that is ignored because the project is not trusted."""
        notice = escape_unprintable(f"Ignored until you run `ramet trust`: {description}.")
        self.add_notice(notice)
        self.untrusted_items[notice] = escape_unprintable(description)
