"""Discovers skills: directories with a SKILL.md, which the prompt lists and the model reads on demand."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct

from ramet.settings.file_reading import InvalidFileError, read_text_prefix, resolve_path
from ramet.settings.front_matter import MAX_HEADER_CHARS, get_first_line, parse_front_matter
from ramet.settings.search_paths import SearchDirectory, SearchPaths
from ramet.text.encoding import escape_unprintable, replace_lone_surrogates
from ramet.text.name_matching import normalize_name
from ramet.text.truncation import format_entries_within_limit, take_labels_within_limit, truncate_to_line

MAX_LIST_BYTES = 8000
SYSTEM_SKILLS_DIRECTORY = Path("/etc/codex/skills")

_MAX_NAME_CHARS = 64
_MAX_DESCRIPTION_CHARS = 1024
_SUMMARY_LINE_OVERHEAD_BYTES = 50
_INTRODUCTION = (
    "Skills are instructions for particular jobs. When a task fits one, or the user names one (also as $name), read "
    "its file first and follow it. Paths in a skill are relative to its directory."
)
_SEARCH_HINT = "There are too many to describe. To find one, run: grep -Ri --include=SKILL.md '^description:.*WORD' DIR"
_KNOWN_KEYS = (
    "name",
    "description",
    "whentouse",
    "disablemodelinvocation",
    "license",
    "compatibility",
    "metadata",
    "allowedtools",
    "argumenthint",
    "version",
    "author",
    "model",
)
"""Front matter keys in normalized form. Only the first four have an effect."""


class Skill(Struct, frozen=True):
    name: str
    description: str
    path: Path
    """The path of its SKILL.md."""
    search_directory: Path
    """The `skills` directory under which it was found."""
    is_user_invoked_only: bool = False


def discover_skills(search_paths: SearchPaths) -> list[Skill]:
    """Return the effective skills. If two have the same name, the one nearer to the working directory is used."""
    config_directories = search_paths.find_config_directories(".ramet", ".agents", ".codex", ".claude")
    search_directories = [directory.get_subdirectory("skills") for directory in config_directories]
    search_directories.append(SearchDirectory(SYSTEM_SKILLS_DIRECTORY, is_user_level=True))
    add_notice = search_paths.diagnostics.add_notice
    skills: dict[str, Skill] = {}
    for directory in search_directories:
        for path in search_paths.walk_files(directory, is_leaf=lambda names: any(map(_is_skill_file_name, names))):
            if not _is_skill_file_name(path.name):
                continue
            try:
                skill = _read_skill(path, directory.path)
            except InvalidFileError as error:
                add_notice(f"The skill {error}")
                continue
            effective_skill = skills.setdefault(normalize_name(skill.name), skill)
            if _is_name_conflict(effective_skill, skill):
                add_notice(f"{path} is ignored, because {effective_skill.path} is also named {skill.name}.")
    return list(skills.values())


def format_skills_for_prompt(skills: Sequence[Skill]) -> str:
    """Format the skills within `MAX_LIST_BYTES`. If their descriptions do not fit, explain how to search them."""
    if not skills:
        return ""
    entries = []
    for skill in skills:
        label = escape_unprintable(f"{skill.name} ({skill.path})")
        entries.append((label, "only when the user names it" if skill.is_user_invoked_only else skill.description))
    lines = format_entries_within_limit(entries, MAX_LIST_BYTES) or _format_directory_summary(skills)
    return "\n".join(["<skills>", _INTRODUCTION, *lines, "</skills>"])


def find_skill_directories_under(home: Path, skills: Sequence[Skill]) -> tuple[Path, ...]:
    """Return the outermost skill directories that are strictly under `home` after symlinks are resolved."""
    resolve_cached = cache(resolve_path)
    directories = {resolve_cached(skill.search_directory) for skill in skills}
    for skill in skills:
        skill_directory = skill.path.parent
        if skill_directory.is_symlink():
            directories.add(resolve_path(skill_directory))
            continue
        parent = resolve_cached(skill_directory.parent)
        if parent not in directories or parent == home:
            directories.add(parent / skill_directory.name)
    directories_under_home = {path for path in directories if home in path.parents}
    return tuple(sorted(path for path in directories_under_home if directories_under_home.isdisjoint(path.parents)))


def _is_name_conflict(effective_skill: Skill, skill: Skill) -> bool:
    """Return whether two different files in one search directory have the same skill name."""
    if effective_skill is skill or effective_skill.search_directory != skill.search_directory:
        return False
    return resolve_path(effective_skill.path) != resolve_path(skill.path)


def _format_directory_summary(skills: Sequence[Skill]) -> list[str]:
    """List skill names by search directory. Each directory gets an equal part of the remaining bytes."""
    names_by_directory: dict[Path, list[str]] = {}
    for skill in skills:
        names_by_directory.setdefault(skill.search_directory, []).append(escape_unprintable(skill.path.parent.name))
    lines = [_SEARCH_HINT]
    remaining_bytes = MAX_LIST_BYTES
    for index, (directory, names) in enumerate(names_by_directory.items()):
        line_bytes = remaining_bytes // (len(names_by_directory) - index)
        labels = take_labels_within_limit(names, line_bytes - len(str(directory)) - _SUMMARY_LINE_OVERHEAD_BYTES)
        omitted_count = len(names) - len(labels)
        if omitted_count:
            labels.append(f"and {omitted_count:,} more")
        line = escape_unprintable(f"In {directory}, a directory each: {', '.join(labels)}")
        lines.append(line)
        remaining_bytes -= len(line.encode())
    return lines


def _is_skill_file_name(name: str) -> bool:
    return name.lower() == "skill.md"


def _read_skill(path: Path, search_directory: Path) -> Skill:
    text = read_text_prefix(path, MAX_HEADER_CHARS)
    try:
        raw_fields, body = parse_front_matter(text, lambda key: normalize_name(key) in _KNOWN_KEYS)
    except ValueError as error:
        raise InvalidFileError(path, str(error)) from None
    fields = {
        normalize_name(key): replace_lone_surrogates(value).strip()
        for key, value in raw_fields
        if isinstance(value, str)
    }
    summary = f"{fields.get('description', '')} {fields.get('whentouse', '')}".strip()
    description = truncate_to_line(summary or get_first_line(body), _MAX_DESCRIPTION_CHARS)
    if not description:
        raise InvalidFileError(path, "it is empty.")
    return Skill(
        name=escape_unprintable(truncate_to_line(fields.get("name") or path.parent.name, _MAX_NAME_CHARS)),
        description=description,
        path=path,
        search_directory=search_directory,
        is_user_invoked_only=fields.get("disablemodelinvocation", "").lower() in ("true", "yes", "on"),
    )
