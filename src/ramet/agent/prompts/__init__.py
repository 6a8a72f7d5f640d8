"""Prompt templates. Each Markdown file in this directory can be overridden by the `[prompts]` setting of its name."""

from functools import cache
from pathlib import Path
from string import Template

from ramet.settings.schema import PromptSettings


def render_prompt(name: str, settings: PromptSettings, /, variant: str | None = None, **values: object) -> str:
    """Return the prompt `name`, with each `$variable` replaced from `values`.

    The template is the setting `name` if it is set, otherwise `NAME_VARIANT.md` if it exists, otherwise `NAME.md`.
    """
    template: str | None = getattr(settings, name)
    if template is None:
        template = _load_template(name, variant)
    return Template(template).safe_substitute(values).strip()


@cache
def _load_template(name: str, variant: str | None) -> str:
    path = Path(__file__).with_name(f"{name}_{variant}.md")
    if variant is None or not path.exists():
        path = path.with_name(f"{name}.md")
    return path.read_text("utf-8")
