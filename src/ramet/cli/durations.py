"""The type of command-line options such as `--timeout 90s`."""

import re

import click

_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_TERM = r"(\d{1,9}(?:\.\d+)?) ?([smhdw])"


class DurationType(click.ParamType[float]):
    """Converts a sum of terms, such as `1h30m`, to seconds."""

    name = "duration"

    def convert(self, value: str, parameter: click.Parameter | None, context: click.Context | None) -> float:
        text = value.strip().lower()
        if not re.fullmatch(f"(?:{_TERM} ?)+", text):
            self.fail(f"{value!r} is not a duration. Give a number and a unit, as in 90s, 10m, 1h30m or 7d.")
        return sum(float(number) * _SECONDS_BY_UNIT[unit] for number, unit in re.findall(_TERM, text))
