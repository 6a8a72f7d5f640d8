"""Sandbox policies, and their translation to Seatbelt profiles. These tests start no process."""

from pathlib import Path

import pytest

from ramet.errors import Refused
from ramet.sandbox.backends import seatbelt
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.permissions import Permissions


@pytest.fixture
def root(tmp_path):
    for name in ("work", "home", "outside"):
        (tmp_path / name).mkdir()
    return tmp_path.resolve()


def create_sandbox(home, **variables):
    return Sandbox(SandboxConfig(home=home, shared_directory=home / "shared", environ=variables))


def build_policy(root, directory="work", home="home", **permissions):
    return create_sandbox(root / home).build_policy(root / directory, Permissions(**permissions))


def test_check_write_allows_directory_writable_roots_and_temporary_directory(root):
    policy = build_policy(root, writable_roots=(str(root / "extra"),))
    assert policy.check_write(Path("new/file")) == root / "work/new/file"
    paths = [
        root / "extra/file",
        policy.temporary_directory / "file",
        root / "work/.gitignore",
        root / "work/.github/x",
    ]
    for path in paths:
        assert policy.check_write(path) == path
    assert not policy.temporary_directory.exists()


@pytest.mark.parametrize(
    ("path", "expected_message"),
    [
        ("../outside/file", "outside the writable"),
        ("../work2/file", "outside the writable"),
        ("out/file", "resolves to"),
        ("dangling", "resolves to"),
        ("../home/config.toml", "ramet's home directory"),
        ("../home/shared/file", "ramet's home directory"),
        (".git/hooks/pre-commit", "read-only"),
        (".GIT/config", "read-only"),
        ("a/b/.git", "read-only"),
        ("a/.ramet/config.toml", "read-only"),
        ("to-git/config", "read-only"),
        ("HEAD", "read-only"),
        ("a\0b", "not a usable path"),
    ],
)
def test_check_write_refuses_other_paths(root, path, expected_message):
    (root / "work/out").symlink_to(root / "outside")
    (root / "work/dangling").symlink_to(root / "outside/new")
    (root / "work/to-git").symlink_to(".git")
    with pytest.raises(Refused, match=expected_message):
        build_policy(root).check_write(Path(path))


def test_check_write_refuses_target_of_gitdir_file(root):
    (root / "work/.git").write_text("gitdir: .bare\n")
    with pytest.raises(Refused, match="read-only"):
        build_policy(root).check_write(Path(".bare/config"))


def test_check_write_refuses_workspace_when_read_only(root):
    with pytest.raises(Refused, match="read-only"):
        build_policy(root, mode="read-only").check_write(Path("file"))


def test_check_write_allows_outside_path_when_unconfined(root):
    assert build_policy(root, mode="danger-full-access").check_write(Path("../outside/x")) == root / "outside/x"


@pytest.mark.parametrize("home", ["home", "work/state"])
def test_policy_hides_home_except_shared_directory(root, home):
    policy = build_policy(root, home=home, writable_roots=(str(root / home),))
    assert policy.check_read(root / home / "shared/answer") == root / home / "shared/answer"
    assert policy.check_read(root / "outside") == root / "outside"
    for check_access in (policy.check_read, policy.check_write):
        with pytest.raises(Refused, match="ramet's home directory"):
            check_access(root / home / "team.db")


def test_policy_exposes_only_own_worktree_in_home(root):
    policy = build_policy(root, directory=".ramet/trees/a", home=".ramet")
    assert policy.check_write(Path("file")) == root / ".ramet/trees/a/file"
    with pytest.raises(Refused):
        policy.check_read(Path("../b/file"))


@pytest.mark.parametrize("target", ["home", "home/worktrees/x"])
def test_forged_gitdir_file_does_not_expose_home(root, target):
    (root / "home/worktrees/x").mkdir(parents=True)
    (root / "work/.git").write_text(f"gitdir: {root / target}\n")
    with pytest.raises(Refused):
        build_policy(root).check_read(root / target / "file")


def test_writable_root_is_not_resolved_again_when_replaced_by_symlink(root):
    sandbox = create_sandbox(root / "home")
    permissions = Permissions(writable_roots=(str(root / "work/build"),))
    sandbox.build_policy(root / "work", permissions)
    (root / "work/build").symlink_to(root / "outside")
    with pytest.raises(Refused):
        sandbox.build_policy(root / "work", permissions).check_write(root / "outside/file")


async def test_sandbox_creates_no_file_when_no_command_runs(root):
    sandbox = create_sandbox(root / "new", TMPDIR=str(root))
    sandbox.build_policy(root / "work", Permissions())
    await sandbox.close()
    assert sorted(path.name for path in root.iterdir()) == ["home", "outside", "work"]


def test_seatbelt_profile_orders_ancestors_before_descendants(root):
    rules = seatbelt.build_profile(build_policy(root, home="work/state")).splitlines()
    expected_rules = [
        "(deny default)",
        "(allow file-read*)",
        f'(allow file-read* file-write* (subpath "{root}/work"))',
        f'(deny file-write* (require-all (subpath "{root}/work") {seatbelt.PROTECTED_NAMES_FILTER}))',
        f'(deny file-read* file-write* (subpath "{root}/work/state"))',
        f'(allow file-read* (subpath "{root}/work/state/shared"))',
    ]
    assert [rule for rule in rules if rule in expected_rules] == expected_rules


def test_seatbelt_profile_reflects_permissions(root):
    assert "(remote ip)" not in seatbelt.build_profile(build_policy(root))
    assert "(remote ip)" in seatbelt.build_profile(build_policy(root, network=True))
    assert f'file-write* (subpath "{root}/work")' not in seatbelt.build_profile(build_policy(root, mode="read-only"))


def test_seatbelt_profile_escapes_paths(root):
    profile = seatbelt.build_profile(build_policy(root, directory='a\\")) (allow default'))
    assert f'(subpath "{root}/a\\\\\\")) (allow default")' in profile


def test_seatbelt_profile_allows_git_directory_except_hooks_and_config(root):
    (root / "work/.git").mkdir()
    (root / "work/.git/HEAD").write_text("ref: refs/heads/main\n")
    rules = seatbelt.build_profile(build_policy(root)).splitlines()
    allow_index = rules.index(f'(allow file-read* file-write* (subpath "{root}/work/.git"))')
    assert rules.index(f'(deny file-write* (subpath "{root}/work/.git"))') < allow_index
    assert rules[allow_index + 1].startswith("(deny file-write*")
    assert all(f'(subpath "{root}/work/.git/{name}")' in rules[allow_index + 1] for name in ("hooks", "config"))


def test_seatbelt_profile_allows_only_proxy_port(root):
    profile = seatbelt.build_profile(build_policy(root), proxy_port=4000)
    assert '(remote tcp "localhost:4000")' in profile
    assert "(remote ip)" not in profile
