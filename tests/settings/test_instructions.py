"""Instruction files and skills."""

import os
import re

import pytest

from ramet.text.truncation import estimate_tokens


def extract_instruction_texts(config):
    return re.findall(r"<instructions [^>]*>\n(.*?)\n</instructions>", config.load_instructions(), re.DOTALL)


def format_skill_file(description, extra_fields=""):
    return f"---\ndescription: {description}\n{extra_fields}\n---\nThe body."


def test_instructions_use_one_file_per_directory_from_root_down(files):
    contents = {
        "../AGENTS.md": "above the project",
        "~/.ramet/AGENTS.md": "user level",
        "~/.codex/AGENTS.md": "user level, for Codex",
        "AGENTS.md": "\ufefftop\r\nlevel\r\n".encode(),
        "CLAUDE.md": "beside AGENTS.md",
        "a/AGENTS.override.md": "override",
        "a/AGENTS.md": "overridden",
        "a/b/AGENTS.md": " \n",
        "a/b/CLAUDE.md": "claude",
        "a/b/c/TEAM.md": "fallback",
        "a/b/c/d/AGENTS.md": "deeper",
    }
    for name, content in contents.items():
        files.write_file(name, content)
    config = files.load_config({"project_doc_fallback_filenames": ["TEAM.md"]}, subdirectory="a/b/c")
    assert extract_instruction_texts(config) == ["user level", "top\nlevel", "override", "claude", "fallback"]
    assert extract_instruction_texts(files.load_config({"project_doc_max_bytes": 0})) == ["user level"]


def test_symlinked_instruction_file_is_read_once(files):
    files.write_file("AGENTS.md", "once")
    files.prepare_path("a/CLAUDE.md").symlink_to("../AGENTS.md")
    assert extract_instruction_texts(files.load_config(subdirectory="a")) == ["once"]


def test_imports_stop_at_depth_four_and_skip_code(files):
    files.write_file("CLAUDE.md", "See @docs/1.md. Ask @alice, not `see @no.md`.\n```\n@no.md\n```")
    files.write_file("no.md", "no")
    for depth in range(1, 6):
        files.write_file(f"docs/{depth}.md", f"{depth} @{depth + 1}.md @../CLAUDE.md")
    assert [text[0] for text in extract_instruction_texts(files.load_config())] == list("S1234")


def test_truncation_is_reported_to_user_and_model(files):
    with files.write_file("AGENTS.md", "é" * 40_000).open("ab") as file:
        file.truncate(2**31)
    files.write_file("a/AGENTS.md", "late")
    config = files.load_config(subdirectory="a")
    first, second = extract_instruction_texts(config)
    assert first.startswith("é" * 16_384 + "\n[Truncated")
    assert "late" not in second
    assert "[Truncated" in second
    config.load_instructions()
    assert ["project_doc_max_bytes" in notice for notice in config.notices] == [True, True]


def test_unreadable_special_files_add_notices(files):
    os.mkfifo(files.prepare_path("AGENTS.override.md"))
    files.prepare_path("AGENTS.md").symlink_to("AGENTS.md")
    files.write_file("CLAUDE.md", "still read")
    os.mkfifo(files.prepare_path(".agents/skills/pipe/SKILL.md"))
    files.prepare_path(".agents/skills/again").symlink_to(".")
    config = files.load_config()
    assert extract_instruction_texts(config) == ["still read"]
    assert config.skills == []
    assert len(config.notices) == 3


def test_skill_list_omits_bodies(files):
    pdf = files.write_file(".agents/skills/pdf/SKILL.md", format_skill_file("Use when: a form needs filling."))
    files.write_file(".agents/skills/pdf/examples/SKILL.md", format_skill_file("Part of another skill."))
    files.write_file("~/.claude/skills/pdf/SKILL.md", format_skill_file("Shadowed."))
    files.write_file(
        ".claude/skills/group/x/skill.md", format_skill_file("Deploys.", "name: ship\ndisable-model-invocation: true")
    )
    files.write_file("~/.codex/skills/plain/SKILL.md", "# Plain one\n\nThe body.")
    config = files.load_config()
    prompt_text = config.load_instructions()
    assert [skill.name for skill in config.skills] == ["pdf", "ship", "plain"]
    assert f"- pdf ({pdf}): Use when: a form needs filling." in prompt_text
    assert ": Plain one" in prompt_text
    assert "Deploys" not in prompt_text
    assert "The body" not in prompt_text
    assert config.readable_skill_directories == ()


def test_only_skill_directories_are_readable_in_ramet_home(files):
    files.write_file("~/.ramet/skills/a/SKILL.md", format_skill_file("A."))
    files.write_file("~/.ramet/SKILL.md", format_skill_file("Not a reason to show the whole home."))
    files.prepare_path("~/.agents/skills/home").symlink_to(files.ramet_home)
    assert files.load_config().readable_skill_directories == (files.ramet_home / "skills",)


@pytest.mark.slow
def test_skill_list_fits_limit_with_thousand_skills(files):
    for index in range(1000):
        files.write_file(f".agents/skills/skill-number-{index}/SKILL.md", format_skill_file("Does a job. " * 20))
    files.write_file("~/.agents/skills/mine/SKILL.md", format_skill_file("Mine."))
    prompt_text = files.load_config().load_instructions()
    assert estimate_tokens(prompt_text) < 2200
    assert "grep" in prompt_text
    assert re.search(r"and \d+ more", prompt_text)
    assert "each: mine" in prompt_text
