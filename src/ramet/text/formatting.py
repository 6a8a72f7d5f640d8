"""Compact display formats for durations, counts, costs, paths and name lists, shared by all front ends."""

from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

_MAX_CONJOINED_NAMES = 6


def format_duration(seconds: float) -> str:
    """Return, for example, `4.2s`, `3m07s` or `1h05m`."""
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, remaining_seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{remaining_seconds:02}s"
    return f"{minutes // 60}h{minutes % 60:02}m"


def format_count(count: int) -> str:
    """Return, for example, `999`, `1.2k` or `3.4M`. The thresholds prevent rounding to `1000.0k`."""
    if count < 1000:
        return str(count)
    if count < 999_950:
        return f"{count / 1e3:.1f}k"
    if count < 999_950_000:
        return f"{count / 1e6:.1f}M"
    return f"{count / 1e9:.1f}B"


def format_cache_hit_rate(cached_tokens: int, input_tokens: int) -> str:
    return f"{cached_tokens / input_tokens:.0%}" if input_tokens else "-"


def format_cost(cost_usd: float | None) -> str:
    if cost_usd is None:
        return "unknown"
    return f"${cost_usd:.4f}" if 0 < cost_usd < 0.1 else f"${cost_usd:.2f}"


def format_relative_path(path: Path, directory: Path) -> str:
    """Return `path` on one line, relative to `directory` if it is inside it."""
    name = "." if path == directory else str(path).removeprefix(f"{directory}/")
    return name if name.isprintable() else ascii(name)


def join_names(names: Collection[str], max_count: int = 12) -> str:
    """Return, for example, `a, b, c`, or `a, b and 5 more` beyond `max_count` names."""
    joined = ", ".join(islice(names, max_count))
    if len(names) > max_count:
        return f"{joined} and {len(names) - max_count} more"
    return joined


def join_with_conjunction(names: Sequence[str], conjunction: str) -> str:
    """Return, for example, `a, b or c`. A long list ends with a count of the omitted names."""
    if len(names) > _MAX_CONJOINED_NAMES:
        listed_count = _MAX_CONJOINED_NAMES - 1
        names = [*names[:listed_count], f"{len(names) - listed_count} others"]
    if len(names) <= 1:
        return "".join(names)
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}"
