"""Agent paths, ids and nicknames."""

import re
import uuid

from ramet.errors import Refused
from ramet.events.agent_spec import ROOT
from ramet.text.lazy_pattern import compile_lazily
from ramet.text.truncation import truncate_to_line

_TASK_NAME_PATTERN = compile_lazily(r"(?!root$)[a-z0-9_]{1,100}")
_DEFAULT_NICKNAMES = """
Aspen Bamboo Banyan Bracken Bramble Cattail Clover Coltsfoot Fern Ginger Hazel Heather Horsetail Iris Ivy
Juniper Larch Lilac Linden Lotus Mallow Mint Moss Myrtle Nettle Olive Papyrus Poplar Reed Rowan Saffron Sedge Sorrel
Sumac Tansy Thyme Violet Willow Yarrow Yucca""".split()  # noqa: SIM905


def build_child_path(parent_path: str, task_name: str) -> str:
    """Return the path of a new child. Raise `Refused`, with a valid example, if `task_name` is invalid."""
    if not _TASK_NAME_PATTERN.fullmatch(task_name):
        normalized_name = re.sub(r"[^a-z0-9]+", "_", task_name[:60].lower()).strip("_")
        example = normalized_name if _TASK_NAME_PATTERN.fullmatch(normalized_name) else "fix_tests"
        raise Refused(
            f"A task_name has 1 to 100 of a-z, 0-9 and _, and is not root. Call again with one like {example}."
        )
    return f"{parent_path}/{task_name}"


def resolve_agent_path(caller_path: str, target: str) -> str:
    """Return `target` as an absolute path. Raise `Refused` if it is malformed. The agent need not exist."""
    path = target if target.startswith("/") else f"{caller_path}/{target}"
    _, root_name, *task_names = path.split("/")
    if f"/{root_name}" != ROOT or not all(map(_TASK_NAME_PATTERN.fullmatch, task_names)):
        raise Refused(
            f"{truncate_to_line(target, 60)!r} is not a valid agent name. "
            f"Give your child's task_name, or a path from {ROOT}."
        )
    return path


def generate_id() -> str:
    return str(uuid.uuid4())


def choose_nickname(agent_id: int, role_nicknames: tuple[str, ...], used_nicknames: set[str]) -> str:
    """Return an unused nickname: one of `role_nicknames` if there are any, and otherwise a default one."""
    for nickname in role_nicknames:
        if nickname not in used_nicknames:
            return nickname
    if role_nicknames:
        nickname = role_nicknames[0]
    else:
        cycle, index = divmod(agent_id - 1, len(_DEFAULT_NICKNAMES))
        nickname = _DEFAULT_NICKNAMES[index]
        if cycle:
            nickname = f"{nickname} {cycle + 1}"
    return f"{nickname} #{agent_id}" if nickname in used_nicknames else nickname
