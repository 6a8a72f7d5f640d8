"""A database that cannot be trusted is rejected with a one-line error, and is not modified."""

import random

import pytest

from ramet import Team
from ramet.api.stored_team import load_team_summary
from ramet.errors import RametError, StoreError
from ramet.store.migrations import FORMAT_VERSION
from ramet.testing import ScriptedModel
from tests.store.sample_teams import execute_sql

PAGE_SIZE = 4096

CORRUPTIONS = {
    "empty file": lambda data: b"",
    "truncated header": lambda data: data[:50],
    "truncated to half": lambda data: data[: len(data) // 2],
    "last page missing": lambda data: data[:-PAGE_SIZE],
    "last bytes missing": lambda data: data[:-100],
    "all zeros": lambda data: bytes(len(data)),
    "one page zeroed": lambda data: data[: -2 * PAGE_SIZE] + bytes(PAGE_SIZE) + data[-PAGE_SIZE:],
    "random after first page": lambda data: data[:PAGE_SIZE] + random.Random(0).randbytes(len(data) - PAGE_SIZE),
    "text file": lambda data: b"Not a database.\n" * 1000,
    "other application id": lambda data: data[:68] + bytes(4) + data[72:],
    "format version 0": lambda data: data[:60] + bytes(4) + data[64:],
}


@pytest.fixture
def team_directory(install_sample):
    return install_sample("delegation", FORMAT_VERSION)


@pytest.fixture
def resume_team(project, environ):
    async def resume_last_team():
        model = ScriptedModel({"/root*": ["done"] * 3})
        async with Team(model, directory=project, environ=environ, resume="last") as team:
            return await team.run()

    return resume_last_team


async def assert_resume_is_rejected(team_directory, resume_team, expected_message):
    original_bytes = team_directory.database_path.read_bytes()
    with pytest.raises(StoreError, match=expected_message) as error_info:
        await resume_team()
    assert str(team_directory.database_path) in str(error_info.value)
    assert "\n" not in str(error_info.value)
    assert team_directory.database_path.read_bytes() == original_bytes


async def test_unmodified_sample_resumes(team_directory, resume_team):
    assert await resume_team() == "done"


async def test_newer_format_is_rejected(team_directory, resume_team):
    execute_sql(team_directory, f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    await assert_resume_is_rejected(team_directory, resume_team, "newer ramet")
    assert "newer ramet" in load_team_summary(team_directory).title


@pytest.mark.parametrize("corrupt_data", CORRUPTIONS.values(), ids=CORRUPTIONS)
async def test_corrupt_file_is_rejected_and_still_listed(team_directory, resume_team, corrupt_data):
    team_directory.database_path.write_bytes(corrupt_data(team_directory.database_path.read_bytes()))
    await assert_resume_is_rejected(team_directory, resume_team, "damaged")
    assert load_team_summary(team_directory).id == team_directory.id


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM team",
        "DROP TABLE mail",
        "UPDATE agents SET state = '{' WHERE id = 1",
        "DELETE FROM agents WHERE id = 0",
        "UPDATE mail SET recipient = 99",
        "DELETE FROM charters",
        "DELETE FROM events WHERE seq IN (SELECT event FROM mail)",
        "DELETE FROM events WHERE seq = (SELECT max(event) FROM histories WHERE agent = 0)",
        "DELETE FROM histories WHERE position = 3 + (SELECT position FROM histories WHERE is_checkpoint)",
    ],
)
async def test_inconsistent_rows_are_rejected(team_directory, resume_team, statement):
    execute_sql(team_directory, statement)
    await assert_resume_is_rejected(team_directory, resume_team, "damaged")


async def test_missing_file_is_not_recreated(team_directory, resume_team):
    team_directory.database_path.unlink()
    with pytest.raises(StoreError, match="Cannot open"):
        await resume_team()
    assert not team_directory.database_path.exists()


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
async def test_flipped_bit_is_harmless_or_raises_ramet_error(install_sample, version, resume_team):
    """SQLite has no checksums, so a flipped bit inside a string goes undetected. None may cause a traceback."""
    team_directory = install_sample("delegation", version)
    original_bytes = team_directory.database_path.read_bytes()
    generator = random.Random(0)
    nonzero_offsets = [offset for offset, byte in enumerate(original_bytes) if byte]
    rejected_count = 0
    for offset in generator.sample(nonzero_offsets, 60):
        for sidecar_path in team_directory.path.glob("team.db-*"):
            sidecar_path.unlink()
        corrupt_bytes = bytearray(original_bytes)
        corrupt_bytes[offset] ^= 1 << generator.randrange(8)
        team_directory.database_path.write_bytes(corrupt_bytes)
        try:
            await resume_team()
        except RametError as error:
            assert "Internal error" not in str(error)
            rejected_count += 1
    assert rejected_count
